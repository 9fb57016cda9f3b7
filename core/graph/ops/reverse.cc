#include <algorithm>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// Reverses the first `length` frames of a sequence whose outermost axis is time.
absl::Status ReverseFrames(const Tensor& from, const Tensor& to, int64_t length) {
  const int64_t rest = from.size(0) - std::clamp<int64_t>(length, 0, from.size(0));
  if (length < 0 || length > from.size(0)) {
    return Invalid("a length is ", length, ", expected 0 to ", from.size(0));
  }
  if (rest > 0) GRUVE_RETURN_IF_ERROR(Copy(from.Slice(0, length, rest), to.Slice(0, length, rest)));
  if (length == 0) return absl::OkStatus();
  const int64_t stride = from.dims().stride(0);
  return Copy(from.View(from.dims().With(0, length, -stride), (length - 1) * stride),
              to.Slice(0, 0, length));
}

absl::Status PlanReverseSequence(OpContext& context) {
  const Value& x = context.input(0);
  const int64_t given = context.attributes().Int("batch_axis", 1);
  if ((given != 0 && given != 1) || context.attributes().Int("time_axis", 0) != 1 - given) {
    return Malformed("its batch_axis and time_axis must be 0 and 1, in either order");
  }
  const auto batch = static_cast<int>(given);
  if (x.rank() < 2) return Invalid("its input is ", x.Describe(), ", expected at least 2 axes");
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(1, {x.size(batch)}, "its list of lengths"));
  GRUVE_ASSIGN_OR_RETURN(const Value lengths, context.PackedIndices(1));
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(0, x.type, x.shape()));
  context.DeclareAxis({.axis = 1 - batch,
                       .kind = AxisUse::Kind::kMixed,
                       .output_axis = 1 - batch,
                       .reason = "runs backward in time"});
  context.KeepAxes(0, batch, batch + 1);
  context.KeepAxes(0, 2, x.rank());
  context.KeepAxes(1, 0, 1, batch);
  if (y.element_count() == 0) return absl::OkStatus();
  return context.Emit([=](const Rows& rows) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      for (int64_t index = 0; index < lengths.size(0); ++index) {
        GRUVE_RETURN_IF_ERROR(ReverseFrames(rows[x].At(row).At(index, batch),
                                            rows[y].At(row).At(index, batch),
                                            rows.Data<int64_t>(lengths, row)[index]));
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace

constexpr std::initializer_list<Operator> kReverseOperators = {
    {"ReverseSequence", PlanReverseSequence, 2, 2, "batch_axis:i time_axis:i"}};

}  // namespace gruve
