#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/conv.h"
#include "gruve/kernels/onednn_conv.h"

namespace gruve {

absl::StatusOr<bool> EmitOnOneDnn(OpContext& context, const Convolution& conv,
                                  const PackedFilter& packed) {
  const WindowAxis& down = conv.window[0];
  const WindowAxis& across = conv.window[1];
  // A window that lies wholly in the padding is beyond what oneDNN's fast code handles.
  const auto suits = [](const WindowAxis& axis) {
    return !axis.transposed && std::max(axis.before, axis.after) <= axis.reach();
  };
  if (context.engine_options().engine != Engine::kOneDnn || !context.will_run() || !suits(down) ||
      !suits(across) || context.input(0).element_count() == 0) {
    return false;
  }
  GRUVE_ASSIGN_OR_RETURN(const PackedFilter::Plain plain, packed.Unpack(conv));
  const auto primitive = OneDnnConv::Create({.input = conv.input.shape(),
                                             .output = conv.output.shape(),
                                             .strides = {down.stride, across.stride},
                                             .dilations = {down.dilation, across.dilation},
                                             .before = {down.before, across.before},
                                             .after = {down.after, across.after}},
                                            plain.filter, plain.bias);
  if (!primitive.ok()) return false;
  GRUVE_RETURN_IF_ERROR(context.AddHeldBytes(plain.filter.byte_count()));
  GRUVE_ASSIGN_OR_RETURN(const Value input, context.Packed(conv.input));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [primitive = *primitive, input, output = conv.output](const Rows& rows) -> absl::Status {
        GRUVE_ASSIGN_OR_RETURN(const auto memory,
                               rows.scratch().Reserve(primitive->scratch_bytes()));
        for (int64_t row = 0; row < rows.count(); ++row) {
          GRUVE_RETURN_IF_ERROR(primitive->Run(rows.Data<const float>(input, row),
                                               rows.Data<float>(output, row), memory.data()));
        }
        return absl::OkStatus();
      },
      conv.work()));
  GRUVE_RETURN_IF_ERROR(EmitFusedActivation(context, conv.output));
  return true;
}

}  // namespace gruve
