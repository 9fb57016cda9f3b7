// Matches the tensors of a request to the inputs of a graph, and checks their shapes.

#ifndef GRUVE_GRAPH_INPUTS_H_
#define GRUVE_GRAPH_INPUTS_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"

namespace gruve {

inline constexpr int kNoTimeAxis = -1;

// The shape of each input of a graph, or nothing where the input is left out.
using InputShapes = std::vector<std::optional<Shape>>;

// Returns the index of the input called `name`. An empty name stands for the only required one.
absl::StatusOr<size_t> FindPort(std::span<const Port> ports, const std::string& name);

// Returns packed tensors in the order of `ports`, undefined for optional inputs that are left out.
// It checks names and types, but not shapes.
absl::StatusOr<std::vector<Tensor>> MatchInputs(std::span<const Port> ports,
                                                std::span<const NamedTensor> given);

// Returns views of `tensors` that have an outermost axis of one row.
absl::StatusOr<NamedTensors> AsOneRow(std::span<const NamedTensor> tensors);

// Checks `shape` against the axes that `port` declares, except for the size of `any_size_axis`.
absl::Status CheckShape(const Port& port, const Shape& shape, int any_size_axis = kNoTimeAxis);

// Returns the declared shape of `port`, which must have one, with `free_size` on each free axis.
Shape ShapeWithFreeSize(const Port& port, int64_t free_size);

// Returns guesses at the shapes of omitted state inputs, likeliest first. Files name their axes
// carelessly, so the caller should take the first guess that can be planned.
std::vector<InputShapes> GuessOmittedShapes(std::span<const Port> ports, const InputShapes& shapes,
                                            std::span<const int> time_axes);

// Returns a cache key that identifies `shapes`.
std::string ShapesKey(const InputShapes& shapes);

}  // namespace gruve

#endif  // GRUVE_GRAPH_INPUTS_H_
