#include "gruve/graph/inputs.h"

#include <algorithm>
#include <map>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

bool IsRequired(const Port& port) { return port.if_omitted == Port::IfOmitted::kRefuse; }

}  // namespace

absl::StatusOr<size_t> FindPort(std::span<const Port> ports, const std::string& name) {
  auto found = std::ranges::find(ports, name, &Port::name);
  if (name.empty() && std::ranges::count_if(ports, IsRequired) == 1) {
    found = std::ranges::find_if(ports, IsRequired);
  }
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const Port& port : ports)
    absl::StrAppend(&names, names.empty() ? "" : ", ", Quoted(port.name));
  return Invalid("there is no input ", Quoted(name), "; the inputs are ", names);
}

absl::StatusOr<std::vector<Tensor>> MatchInputs(std::span<const Port> ports,
                                                std::span<const NamedTensor> given) {
  std::vector<Tensor> matched(ports.size());
  for (const auto& [name, tensor] : given) {
    GRUVE_ASSIGN_OR_RETURN(const size_t index, FindPort(ports, name));
    const Port& port = ports[index];
    if (matched[index].IsDefined()) return Invalid("input ", Quoted(port.name), " is given twice");
    if (tensor.type() != port.type) {
      return Invalid("input ", Quoted(port.name), " has type ", TypeName(tensor.type()),
                     ", expected ", TypeName(port.type));
    }
    GRUVE_ASSIGN_OR_RETURN(matched[index], Packed(tensor, port.type));
  }
  for (size_t index = 0; index < ports.size(); ++index) {
    const Port& port = ports[index];
    if (!matched[index].IsDefined() && IsRequired(port)) {
      return Invalid("input ", Quoted(port.name), " is missing, expected ", TypeName(port.type),
                     " ", port.DescribeAxes());
    }
  }
  return matched;
}

absl::StatusOr<NamedTensors> AsOneRow(std::span<const NamedTensor> tensors) {
  NamedTensors rows;
  rows.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.IsDefined() || tensor.rank() >= Dims::kMaxRank) {
      return Invalid("input ", Quoted(name), " is undefined, or has too many axes");
    }
    rows.push_back({name, tensor.View(tensor.dims().By(1))});
  }
  return rows;
}

absl::Status CheckShape(const Port& port, const Shape& shape, int any_size_axis) {
  if (!port.axes) return absl::OkStatus();
  bool fits = shape.size() == port.axes->size();
  for (int axis = 0; fits && axis < std::ssize(shape); ++axis) {
    const Axis& declared = (*port.axes)[axis];
    fits = declared.is_free() || declared.size == shape[axis] || axis == any_size_axis;
  }
  if (fits) return absl::OkStatus();
  return Invalid("input ", Quoted(port.name), " has shape ", ShapeToString(shape), ", expected ",
                 port.DescribeAxes());
}

Shape ShapeWithFreeSize(const Port& port, int64_t free_size) {
  Shape shape;
  for (const Axis& axis : *port.axes) shape.push_back(axis.is_free() ? free_size : axis.size);
  return shape;
}

std::vector<InputShapes> GuessOmittedShapes(std::span<const Port> ports, const InputShapes& shapes,
                                            std::span<const int> time_axes) {
  std::map<std::string, int64_t> named;
  Shape sizes;
  for (size_t index = 0; index < ports.size(); ++index) {
    if (!shapes[index] || !ports[index].axes) continue;
    for (int axis = 0; axis < std::ssize(*shapes[index]); ++axis) {
      const Axis& declared = (*ports[index].axes)[axis];
      if (!declared.is_free() || axis == time_axes[index]) continue;
      sizes.push_back((*shapes[index])[axis]);
      if (!declared.name.empty()) named.emplace(declared.name, sizes.back());
    }
  }
  sizes.push_back(1);

  std::vector<InputShapes> guesses;
  for (const int64_t size : sizes) {
    InputShapes guess = shapes;
    for (size_t index = 0; index < ports.size(); ++index) {
      const Port& port = ports[index];
      if (shapes[index] || port.if_omitted != Port::IfOmitted::kZeros) continue;
      Shape& shape = guess[index].emplace(ShapeWithFreeSize(port, size));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const Axis& declared = (*port.axes)[axis];
        if (declared.is_free() && named.contains(declared.name)) shape[axis] = named[declared.name];
      }
    }
    if (std::ranges::count(guesses, guess) == 0) guesses.push_back(std::move(guess));
  }
  return guesses;
}

std::string ShapesKey(const InputShapes& shapes) {
  std::string key;
  for (const std::optional<Shape>& shape : shapes) {
    key += static_cast<char>(shape ? shape->size() + 1 : 0);
    if (shape) key.append(reinterpret_cast<const char*>(shape->data()), shape->size() * 8);
  }
  return key;
}

}  // namespace gruve
