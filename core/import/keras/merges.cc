// Layers that join several inputs. What becomes of their masks depends on the version.

#include <algorithm>

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

// Outputs `value`, with the merged masks of the inputs.
absl::Status ReturnMerged(Call& call, ValueId value, int rank) {
  const Version::MergedMask rule = call.version().merged_mask();
  const bool keeps_any = rule == Version::MergedMask::kKeptByAny;
  KerasTensor y = {value, rank};
  if (rule == Version::MergedMask::kNoMask) return call.Return(y);
  for (const KerasTensor& input : call.inputs) {
    // An input without a mask keeps every frame.
    if (!input.has_mask() && keeps_any) return call.Return({value, rank});
    if (!input.has_mask()) continue;
    if (y.has_mask() && y.mask_rank != input.mask_rank) {
      return Unsupported("the masks of its inputs have different ranks");
    }
    const bool is_new = y.has_mask() && y.mask != input.mask;
    y.mask = is_new ? call.Op(keeps_any ? "Or" : "And", {y.mask, input.mask}) : input.mask;
    y.mask_rank = input.mask_rank;
  }
  return call.Return(y);
}

// Multiplies the inputs, leaving out masked frames. Where all are masked, the result is zero.
ValueId MaskedProduct(Call& call) {
  ValueId product = kNoValue;
  ValueId any_kept = kNoValue;
  for (const KerasTensor& input : call.inputs) {
    ValueId factor = input.value;
    if (input.has_mask()) {
      const ValueId mask = call.BroadcastableMask(input);
      factor = call.Op("Where", {mask, factor, call.Scalar(1)});
      any_kept = any_kept == kNoValue ? mask : call.Op("Or", {any_kept, mask});
    }
    product = product == kNoValue ? factor : call.Op("Mul", {product, factor});
  }
  if (!std::ranges::all_of(call.inputs, &KerasTensor::has_mask)) return product;
  return call.Op("Where", {any_kept, product, call.Scalar(0)});
}

// Takes the maximum or minimum. A masked frame is replaced by the other operand's values.
ValueId MaskedExtreme(Call& call, const char* op) {
  ValueId result = call.inputs[0].value;
  ValueId kept = call.inputs[0].has_mask() ? call.BroadcastableMask(call.inputs[0]) : kNoValue;
  for (const KerasTensor& input : std::span(call.inputs).subspan(1)) {
    const ValueId mask = input.has_mask() ? call.BroadcastableMask(input) : kNoValue;
    const ValueId x =
        mask != kNoValue ? call.Op("Where", {mask, input.value, result}) : input.value;
    if (kept != kNoValue) result = call.Op("Where", {kept, result, x});
    kept = kept != kNoValue && mask != kNoValue ? call.Op("Or", {kept, mask}) : kNoValue;
    result = call.Op(op, {result, x});
  }
  return result;
}

ValueId MergeValues(Call& call) {
  const std::string& type = call.layer.type;
  const char* op = "Add";
  if (type == "Subtract") op = "Sub";
  if (type == "Multiply") op = "Mul";
  const bool is_extreme = type == "Maximum" || type == "Minimum";
  if (is_extreme) op = type == "Maximum" ? "Max" : "Min";
  const bool skips_masked = call.version().merges_skip_masked_frames();
  if (skips_masked && type == "Multiply") return MaskedProduct(call);
  if (skips_masked && is_extreme) return MaskedExtreme(call, op);

  ValueId result = call.inputs[0].value;
  for (const KerasTensor& input : std::span(call.inputs).subspan(1)) {
    result = call.Op(op, {result, input.value});
  }
  if (type != "Average") return result;
  return call.Op("Div", {result, call.Scalar(static_cast<double>(call.inputs.size()))});
}

}  // namespace

absl::Status BuildMerge(Call& call) {
  if (call.inputs.empty()) return Invalid("it has no inputs");
  const int rank = std::ranges::max(call.inputs, {}, &KerasTensor::rank).rank;
  for (KerasTensor& input : call.inputs) {
    if (input.rank < rank && input.has_mask()) {
      return Unsupported("a masked input has fewer axes than another");
    }
    // Keras adds axes after the batch, not before it.
    for (; input.rank < rank; ++input.rank) input.value = call.Unsqueeze(input.value, 1);
  }
  return ReturnMerged(call, MergeValues(call), rank);
}

absl::Status BuildConcatenate(Call& call) {
  if (call.inputs.empty()) return Invalid("it has no inputs");
  const int rank = call.inputs[0].rank;
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, SortedAxes({call.layer.Int("axis", -1)}, rank));
  const Attributes along = {{"axis", axes[0]}};
  std::vector<ValueId> parts;
  for (const KerasTensor& input : call.inputs) parts.push_back(input.value);
  const ValueId joined = call.Op("Concat", parts, along);
  if (axes[0] == rank - 1 || call.version().merged_mask() == Version::MergedMask::kNoMask ||
      std::ranges::none_of(call.inputs, &KerasTensor::has_mask)) {
    return ReturnMerged(call, joined, rank);
  }

  // Sequences that are joined end to end have their masks joined too.
  parts.clear();
  for (const KerasTensor& input : call.inputs) {
    const ValueId sizes = call.Op("Shape", {input.value}, {{"end", int64_t{-1}}});
    parts.push_back(input.has_mask() ? input.mask
                                     : call.Op("Expand", {call.Scalar(1, DataType::kBool), sizes}));
  }
  return call.Return({joined, rank, DataType::kFloat32, call.Op("Concat", parts, along), rank - 1});
}

absl::Status BuildDot(Call& call) {
  Shape given = call.layer.Ints("axes");
  if (given.size() == 1) given = Shape(2, given[0]);
  if (call.inputs.size() != 2 || given.size() != 2) return Invalid("expected 2 inputs and axes");
  call.build.needs_declared_length = true;
  // The sides become [B,M,K] and [B,K,N].
  std::vector<ValueId> sides;
  for (int side = 0; side < 2; ++side) {
    const KerasTensor& x = call.inputs[side];
    GRUVE_ASSIGN_OR_RETURN(const Shape axes, SortedAxes({given[side]}, x.rank));
    if (x.rank > 3 || axes[0] == 0) {
      return Unsupported("only inputs of 2 or 3 axes are supported, and never along the batch");
    }
    ValueId value = x.value;
    if (call.layer.Bool("normalize", false)) {
      value = UnitLength(call, value, axes, call.version().dot_min_square());
    }
    if (x.rank == 2) value = call.Unsqueeze(value, 2);
    sides.push_back(axes[0] == 2 - side ? value : call.Transpose(value, {0, 2, 1}));
  }
  const ValueId product = call.Op("MatMul", sides);
  if (call.inputs[0].rank == 3 && call.inputs[1].rank == 3) return call.Return({product, 3});
  return call.Return({call.Reshape(product, {0, -1}), 2});
}

}  // namespace gruve::keras
