// DFT and STFT, on the FFT of core/kernels.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/kernels/fft.h"

namespace gruve {
namespace {

struct FourierSpec {
  int64_t length = 0;
  bool inverse = false;
  bool onesided = false;
};

absl::Status ExpectSignal(const Value& x) {
  if (x.rank() >= 2 && (x.size(x.rank() - 1) == 1 || x.size(x.rank() - 1) == 2)) {
    return absl::OkStatus();
  }
  return Invalid("its input has shape ", ShapeToString(x.shape()),
                 ", expected a last axis of 1 (real) or 2 (complex) after the signal's");
}

// Returns the transforms of `signals`, which is [...,count,parts]. `window` is absent or [count].
absl::StatusOr<Value> EmitTransforms(OpContext& context, const FourierSpec& spec,
                                     const Value& signals, const Value& window) {
  const int axis = signals.rank() - 2;
  const bool is_real = signals.size(axis + 1) == 1;
  const bool real_output = spec.onesided && spec.inverse;
  if (spec.onesided && is_real == spec.inverse) {
    return Unsupported(spec.inverse ? "a one-sided inverse of a real input is unsupported"
                                    : "a one-sided transform of a complex input is unsupported");
  }
  if (signals.size(axis) == 0) return Invalid("its signal is empty");
  if (spec.length < 1) return Invalid("its length is ", spec.length, ", expected at least 1");
  Shape shape = signals.shape();
  shape[axis] = spec.onesided && !spec.inverse ? spec.length / 2 + 1 : spec.length;
  shape[axis + 1] = real_output ? 1 : 2;
  GRUVE_ASSIGN_OR_RETURN(Value y, context.NewTemporary(DataType::kFloat32, shape));
  if (context.only_traced() || y.element_count() == 0) return y;

  Fft::Kind kind = is_real ? Fft::Kind::kRealInput : Fft::Kind::kComplex;
  if (real_output) kind = Fft::Kind::kRealOutput;
  GRUVE_ASSIGN_OR_RETURN(const Fft fft, Fft::Make(spec.length, kind, spec.inverse));
  GRUVE_RETURN_IF_ERROR(context.AddHeldBytes(fft.byte_count()));
  // A folded node is also charged for making its tables, which bounds the time that loading takes.
  const auto length = static_cast<double>(spec.length);
  const auto count = static_cast<double>(signals.dims.CountBetween(0, axis));
  const double work = count * 4 * length * std::log2(length + 1) +
                      (context.will_run() ? 0 : 8 * static_cast<double>(fft.byte_count()));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [fft, signals, window = OpContext::WithRank(window, axis + 1), y](const Rows& rows) {
        return fft.Run(rows[signals], rows[window], rows[y], rows.scratch());
      },
      work));
  return y;
}

absl::Status PlanDft(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  const Value& x = context.input(0);
  GRUVE_RETURN_IF_ERROR(ExpectSignal(x));
  const Attributes& attributes = context.attributes();
  // In opset 20 the axis became an input, with another default.
  GRUVE_ASSIGN_OR_RETURN(
      const int64_t given_axis,
      context.IntOr(2, attributes.Int("axis", context.node().opset < 20 ? 1 : -2)));
  GRUVE_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given_axis, x.rank()));
  const int last = x.rank() - 1;
  if (axis == last) return Invalid("its axis is the last, which holds real and imaginary parts");
  FourierSpec spec = {.inverse = attributes.Int("inverse", 0) != 0,
                      .onesided = attributes.Int("onesided", 0) != 0};
  GRUVE_ASSIGN_OR_RETURN(
      spec.length,
      context.IntOr(1, spec.inverse && spec.onesided ? 2 * (x.size(axis) - 1) : x.size(axis)));
  context.KeepAxes(0, 0, axis);
  context.KeepAxes(0, axis + 1, last);

  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[last - 1]);
  GRUVE_ASSIGN_OR_RETURN(const Value y, EmitTransforms(context, spec, x.Transposed(order), {}));
  return context.SetOutput(0, y.Transposed(order));
}

absl::Status PlanStft(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectRank(2, 1));
  Value x = context.input(0);
  // PyTorch's exporter leaves out the last axis of a real signal, and ONNX Runtime accepts that.
  if (x.rank() == 2) {
    x.dims = x.dims.Inserted(2, 1, 1);
  } else {
    GRUVE_RETURN_IF_ERROR(context.ExpectRank(0, 3));
  }
  GRUVE_RETURN_IF_ERROR(ExpectSignal(x));
  const Value& window = context.input(2);
  const int64_t samples = x.size(1);
  GRUVE_ASSIGN_OR_RETURN(const int64_t hop, context.IntOr(1, 0));
  GRUVE_ASSIGN_OR_RETURN(const int64_t length,
                         context.IntOr(3, window.is_present() ? window.size(0) : samples));
  if (hop < 1 || length < 1) {
    return Invalid("its frame_step is ", hop, " and its frame_length is ", length,
                   ", expected at least 1");
  }
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(2, {length}, "its window"));
  if (samples < length) {
    return Invalid("its signal has ", samples, " samples, expected at least a frame of ", length);
  }
  context.KeepAxes(0, 0, 1);
  context.DeclareAxis({.axis = 1,
                       .kind = AxisUse::Kind::kStrided,
                       .output_axis = 1,
                       .reach = length - 1,
                       .stride = hop,
                       .reason = "cuts its input into windows along time"});

  const int64_t stride = x.dims.stride(1);
  const Value frames =
      x.View(x.dims.With(1, length, stride)
                 .Inserted(1, (samples - length) / hop + 1, std::min(hop, samples) * stride));
  const FourierSpec spec = {.length = length,
                            .onesided = context.attributes().Int("onesided", 1) != 0};
  GRUVE_ASSIGN_OR_RETURN(const Value y, EmitTransforms(context, spec, frames, window));
  return context.SetOutput(0, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kFourierOperators = {
    {"DFT", PlanDft, 1, 3, "axis:i inverse:i onesided:i", /*shape_inputs=*/{1, 2}},
    {"STFT", PlanStft, 2, 4, "onesided:i", /*shape_inputs=*/{1, 3}},
};

}  // namespace gruve
