#include "gruve/graph/port_rewrites.h"

#include <algorithm>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

Shape FreeAxesIn(const Shape& shape) {
  Shape axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == Axis::kFree) axes.push_back(axis);
  }
  return axes;
}

// Takes each free axis to have size 1.
absl::StatusOr<Dims> FixedDimsOf(Shape shape) {
  std::ranges::replace(shape, Axis::kFree, 1);
  return Dims::Packed(shape);
}

absl::Status CheckReshapes(const Shape& from, const Shape& to) {
  const std::string both = absl::StrCat(ShapeToString(from), " and ", ShapeToString(to));
  if (FreeAxesIn(from).size() != FreeAxesIn(to).size()) {
    return Invalid(both, " have different numbers of free axes");
  }
  GRUVE_ASSIGN_OR_RETURN(const Dims from_dims, FixedDimsOf(from));
  GRUVE_ASSIGN_OR_RETURN(const Dims to_dims, FixedDimsOf(to));
  if (from_dims.element_count() != to_dims.element_count()) {
    return Invalid(both, " have different numbers of elements");
  }
  return absl::OkStatus();
}

// Appends nodes that compute `result` from `value`.
void AddReshapeNodes(Graph& graph, ValueId value, const Shape& from, const Shape& to,
                     ValueId result) {
  const Shape free_axes = FreeAxesIn(from);
  auto free_axis = free_axes.begin();
  const ValueId shape = graph.Apply("Shape", {value});
  std::vector<ValueId> sizes;
  for (const int64_t size : to) {
    sizes.push_back(size == Axis::kFree
                        ? graph.Apply("Gather", {shape, graph.AddInts({*free_axis++})})
                        : graph.AddInts({size}));
  }
  const ValueId target =
      sizes.empty() ? graph.AddInts({}) : graph.Apply("Concat", sizes, {{"axis", int64_t{0}}});
  graph.AddNode({.op = "Reshape",
                 .inputs = {value, target},
                 .outputs = {result},
                 .attributes = {{"allowzero", int64_t{1}}}});
}

// A free axis keeps the name, or the fixed size, that the file gives its counterpart.
std::vector<Axis> OuterAxes(const Port& port, const Shape& outer, const Shape& inner) {
  const bool is_declared = port.axes && port.axes->size() == inner.size();
  const Shape free_axes = FreeAxesIn(inner);
  auto free_axis = free_axes.begin();
  std::vector<Axis> axes;
  for (const int64_t size : outer) {
    axes.push_back(size == Axis::kFree && is_declared ? (*port.axes)[*free_axis++] : Axis{size});
  }
  return axes;
}

}  // namespace

absl::Status ReshapeInput(Graph& graph, Port& port, const Shape& outer, const Shape& inner) {
  GRUVE_RETURN_IF_ERROR(CheckReshapes(outer, inner));
  const auto old_nodes = std::ssize(graph.nodes);
  const ValueId given = graph.AddValue();
  AddReshapeNodes(graph, given, outer, inner, port.value);
  std::rotate(graph.nodes.begin(), graph.nodes.begin() + old_nodes, graph.nodes.end());
  port.axes = OuterAxes(port, outer, inner);
  port.value = given;
  return absl::OkStatus();
}

absl::Status ReshapeOutput(Graph& graph, Port& port, const Shape& outer, const Shape& inner) {
  GRUVE_RETURN_IF_ERROR(CheckReshapes(outer, inner));
  const ValueId result = graph.AddValue();
  AddReshapeNodes(graph, port.value, inner, outer, result);
  port.axes = OuterAxes(port, outer, inner);
  port.value = result;
  return absl::OkStatus();
}

void FixInput(Graph& graph, const Port& port, Tensor value) {
  graph.constants[port.value] = std::move(value);
  graph.inputs.erase(graph.inputs.begin() + (&port - graph.inputs.data()));
}

std::string AddFilledOutput(Graph& graph, std::string name, ValueId input, const Tensor& value) {
  while (std::ranges::count(graph.outputs, name, &Port::name) > 0) name += '_';
  const ValueId filled =
      graph.Apply("Expand", {graph.AddConstant(value), graph.Apply("Shape", {input})});
  graph.outputs.push_back({.name = name, .value = filled, .type = value.type()});
  return name;
}

}  // namespace gruve
