// Normalising layers. Those with stored statistics become one product and one sum.

#include <algorithm>

#include "gruve/import/keras/layers.h"
#include "gruve/tensor/make.h"

namespace gruve::keras {
namespace {

absl::StatusOr<Shape> NormAxes(Call& call, const KerasTensor& x) {
  GRUVE_ASSIGN_OR_RETURN(Shape axes, SortedAxes(call.layer.Ints("axis", {-1}), x.rank));
  call.build.needs_declared_length |= axes[0] < x.rank - 1;
  return axes;
}

// Adds `tensor`, which has a size for each of `axes`, in a shape that broadcasts along the others.
absl::StatusOr<ValueId> AlongAxes(Call& call, const Tensor& tensor, const Shape& axes, int rank) {
  if (tensor.rank() == rank || tensor.rank() == 0) return call.build.graph.AddConstant(tensor);
  if (tensor.rank() != std::ssize(axes)) {
    return Invalid("a weight has shape ", ShapeToString(tensor.shape()), ", expected ", axes.size(),
                   " axes");
  }
  Shape shape(rank - axes[0], 1);
  for (int index = 0; index < tensor.rank(); ++index) {
    shape[axes[index] - axes[0]] = tensor.size(index);
  }
  return call.Reshape(call.build.graph.AddConstant(tensor), shape);
}

absl::StatusOr<std::vector<ValueId>> WeightsAlongAxes(Call& call, const Shape& axes, int rank) {
  std::vector<ValueId> weights;
  for (const Tensor& weight : call.layer.weights) {
    GRUVE_ASSIGN_OR_RETURN(weights.emplace_back(), AlongAxes(call, weight, axes, rank));
  }
  return weights;
}

// Reads a setting that is a number or a list of numbers.
absl::StatusOr<Tensor> StatisticIn(const Layer& layer, const char* key) {
  const Json& json = layer.Setting(key);
  std::vector<float> values;
  for (const Json& item : json) {
    if (!item.is_number()) return Unsupported("its ", key, " is not a number or a flat list");
    values.push_back(item.get<float>());
  }
  return Create(json.is_array() ? Shape{std::ssize(values)} : Shape(), values);
}

ValueId Deviation(Call& call, ValueId variance) {
  const ValueId epsilon = call.Scalar(call.layer.Float("epsilon", 1e-3F));
  return call.Op("Sqrt", {call.Op("Add", {variance, epsilon})});
}

}  // namespace

absl::Status BuildBatchNorm(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(2));
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, NormAxes(call, x));
  GRUVE_ASSIGN_OR_RETURN(const std::vector<ValueId> weights, WeightsAlongAxes(call, axes, x.rank));
  auto next = weights.begin();
  const ValueId scale = call.layer.Bool("scale", true) ? *next++ : call.Scalar(1);
  const ValueId center = call.layer.Bool("center", true) ? *next++ : call.Scalar(0);
  const ValueId factor = call.Op("Div", {scale, Deviation(call, next[1])});
  const ValueId shift = call.Op("Sub", {center, call.Op("Mul", {next[0], factor})});
  return call.Return(x.With(call.Op("Add", {call.Op("Mul", {x.value, factor}), shift})));
}

absl::Status BuildLayerNorm(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(2));
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, NormAxes(call, x));
  GRUVE_ASSIGN_OR_RETURN(std::vector<ValueId> weights, WeightsAlongAxes(call, axes, x.rank));
  const bool has_scale = call.layer.Bool("scale", true);
  if (has_scale && axes[0] + std::ssize(axes) == x.rank) {
    weights.insert(weights.begin(), x.value);
    const Attributes attributes = {{"axis", axes[0]},
                                   {"epsilon", call.layer.Float("epsilon", 1e-3F)}};
    return call.Return(x.With(call.Op("LayerNormalization", weights, attributes)));
  }
  ValueId y = call.Op("Sub", {x.value, call.Reduce("ReduceMean", x.value, axes, true)});
  const ValueId variance = call.Reduce("ReduceMean", call.Op("Mul", {y, y}), axes, true);
  y = call.Op("Div", {y, Deviation(call, variance)});
  if (has_scale) y = call.Op("Mul", {y, weights.front()});
  if (call.layer.Bool("center", true)) y = call.Op("Add", {y, weights.back()});
  return call.Return(x.With(y));
}

ValueId UnitLength(Call& call, ValueId x, const Shape& axes, double min_square) {
  const ValueId square = call.Reduce("ReduceSum", call.Op("Mul", {x, x}), axes, true);
  return call.Op("Div", {x, call.Op("Sqrt", {call.Op("Max", {square, call.Scalar(min_square)})})});
}

absl::Status BuildUnitNorm(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(2));
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, NormAxes(call, x));
  return call.Return(
      x.With(UnitLength(call, x.value, axes, call.version().unit_norm_min_square())));
}

absl::Status BuildNormalization(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  const Layer& layer = call.layer;
  // Without axes, one mean serves all elements.
  GRUVE_ASSIGN_OR_RETURN(const Shape axes,
                         layer.Ints("axis").empty() ? Shape() : NormAxes(call, x));
  std::vector<ValueId> statistics;
  for (const char* key : {"mean", "variance"}) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor tensor, layer.weights.empty()
                                                    ? StatisticIn(layer, key)
                                                    : layer.weights[statistics.size()]);
    GRUVE_ASSIGN_OR_RETURN(statistics.emplace_back(), AlongAxes(call, tensor, axes, x.rank));
  }
  const ValueId deviation = call.Op("Max", {call.Op("Sqrt", {statistics[1]}), call.Scalar(1e-7)});
  const ValueId y = layer.Bool("invert", false)
                        ? call.Op("Add", {call.Op("Mul", {x.value, deviation}), statistics[0]})
                        : call.Op("Div", {call.Op("Sub", {x.value, statistics[0]}), deviation});
  return call.Return(call.IsKeras3() ? x.With(y) : KerasTensor{y, x.rank});
}

absl::Status BuildRescaling(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  const ValueId scaled = call.Op("Mul", {x.value, call.Scalar(call.layer.Float("scale", 1))});
  const ValueId y = call.Op("Add", {scaled, call.Scalar(call.layer.Float("offset", 0))});
  return call.Return(call.IsKeras3() ? x.With(y) : KerasTensor{y, x.rank});
}

}  // namespace gruve::keras
