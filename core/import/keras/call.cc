#include "gruve/import/keras/call.h"

#include <algorithm>
#include <numeric>

#include "gruve/import/keras/layers.h"
#include "gruve/tensor/copy.h"

namespace gruve::keras {

absl::Status BuildContext::CountCall() {
  if (++call_count <= kMaxCalls) return absl::OkStatus();
  return TooLarge("the model calls layers over ", kMaxCalls, " times");
}

void EndMasksAfter(BuildContext& build, const Layer& layer, KerasTensors& outputs) {
  using Rule = Version::MaskAfterSequenceLayer;
  const Rule rule = build.version.mask_after_sequence_layer();
  if (rule == Rule::kPassedOn || (!IsRecurrent(layer) && layer.type != "TimeDistributed") ||
      std::ranges::none_of(outputs, &KerasTensor::has_mask)) {
    return;
  }
  if (rule == Rule::kDropped) {
    for (KerasTensor& output : outputs) output = output.WithoutMask();
    build.graph.warnings.push_back(absl::StrCat("the mask ends at ", layer.Describe(),
                                                ", as in Keras 3.16.0, which saved the file"));
    return;
  }
  for (KerasTensor& output : outputs) {
    if (!output.has_mask()) continue;
    // The Identity node gives the mask a new value, whose readers can be counted later.
    output.mask = build.graph.Apply("Identity", {output.mask});
    build.unknown_masks.emplace_back(output.mask, &layer);
  }
}

absl::StatusOr<KerasTensors> CallLayer(BuildContext& build, const Layer& layer, KerasTensors inputs,
                                       const Json& arguments, Keywords keywords) {
  GRUVE_RETURN_IF_ERROR(build.CountCall());
  constexpr size_t kMaxValues = 1 << 17;
  if (build.graph.constants.size() + inputs.size() > kMaxValues) {
    return TooLarge("the model needs over ", kMaxValues, " tensors");
  }
  Call call = {build, layer, std::move(inputs), arguments, std::move(keywords)};
  for (KerasTensor& input : call.inputs) {
    if (layer.kind->takes_integers || input.type == DataType::kFloat32) continue;
    input.value = call.Cast(input.value, DataType::kFloat32);
    input.type = DataType::kFloat32;
  }
  GRUVE_RETURN_IF_ERROR(Within(layer.Describe(), layer.kind->build(call)));
  EndMasksAfter(build, layer, call.outputs);
  return std::move(call.outputs);
}

absl::StatusOr<KerasTensor> Call::Input(int min_rank, int max_rank) const {
  if (inputs.size() != 1) return Invalid("it has ", inputs.size(), " inputs, expected 1");
  const int rank = inputs[0].rank;
  if (rank >= min_rank && rank <= max_rank) return inputs[0];
  return Invalid("its input has ", rank, " axes, expected ",
                 min_rank == max_rank ? "" : absl::StrCat(min_rank, " to "), max_rank);
}

absl::StatusOr<ValueId> Call::Weight(int index, const Shape& shape) {
  const Tensor& weight = layer.weights[index];
  const auto fits = [](int64_t size, int64_t wanted) {
    return size > 0 && (wanted == Axis::kFree || size == wanted);
  };
  if (!std::ranges::equal(weight.shape(), shape, fits)) {
    return Invalid("its weight ", index, " has shape ", ShapeToString(weight.shape()),
                   ", expected ", ShapeToString(shape));
  }
  return build.graph.AddConstant(weight);
}

absl::Status Call::Return(const KerasTensor& output) {
  if (output.rank > Dims::kMaxRank)
    return TooLarge("its output has over ", Dims::kMaxRank, " axes");
  outputs.push_back(output);
  return absl::OkStatus();
}

ValueId Call::Op(const char* op, std::vector<ValueId> operands, Attributes attributes) {
  const ValueId result = build.graph.Apply(op, std::move(operands), std::move(attributes));
  build.graph.nodes.back().name = layer.name;
  return result;
}

ValueId Call::Scalar(double value, DataType type) {
  const Tensor wide = Tensor::Borrow(DataType::kFloat64, Dims::Scalar(), &value);
  return build.graph.AddConstant(*CopyOf(wide, type));
}

ValueId Call::Cast(ValueId value, DataType type) {
  // ONNX's codes, in the order of DataType.
  constexpr int64_t kCodes[] = {1, 7, 6, 9};
  return Op("Cast", {value}, {{"to", kCodes[static_cast<int>(type)]}});
}

ValueId Call::Transpose(ValueId value, const Shape& order) {
  return Op("Transpose", {value}, {{"perm", order}});
}

ValueId Call::SwapLastAxes(const KerasTensor& tensor) {
  Shape order(tensor.rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[tensor.rank - 2], order[tensor.rank - 1]);
  return Transpose(tensor.value, order);
}

ValueId Call::Size(ValueId value, int64_t axis) {
  return Op("Gather", {Op("Shape", {value}), Scalar(static_cast<double>(axis), DataType::kInt64)});
}

ValueId Call::Reduce(const char* op, ValueId value, const Shape& axes, bool keep_axes) {
  return Op(op, {value, Ints(axes)}, {{"keepdims", int64_t{keep_axes}}});
}

ValueId Call::ReduceBools(bool any, ValueId value, const Shape& axes, bool keep_axes) {
  const ValueId numbers = Cast(value, DataType::kFloat32);
  return Cast(Reduce(any ? "ReduceMax" : "ReduceMin", numbers, axes, keep_axes), DataType::kBool);
}

ValueId Call::BroadcastableMask(const KerasTensor& tensor) {
  ValueId mask = tensor.mask;
  for (int axis = tensor.mask_rank; axis < tensor.rank; ++axis) mask = Unsqueeze(mask, axis);
  return mask;
}

absl::StatusOr<Shape> SortedAxes(const Shape& axes, int rank) {
  Shape sorted;
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      return Invalid("axis ", axis, " is out of range for ", rank, " axes");
    }
    sorted.push_back(axis < 0 ? axis + rank : axis);
  }
  std::ranges::sort(sorted);
  if (sorted.empty() || std::ranges::adjacent_find(sorted) != sorted.end()) {
    return Invalid("its axes are ", ShapeToString(axes), ", expected one or more, each once");
  }
  return sorted;
}

}  // namespace gruve::keras
