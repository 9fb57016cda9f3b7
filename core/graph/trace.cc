#include "gruve/graph/trace.h"

#include "gruve/graph/simplify.h"
#include "gruve/tensor/copy.h"

namespace gruve {

Tensor DistinctElements(const Value& constant) {
  Tensor tensor = constant.constant();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims().stride(axis) == 0 && tensor.size(axis) > 1) tensor = tensor.Slice(axis, 0, 1);
  }
  return tensor;
}

bool AreSameConstants(const Value& a, const Value& b) {
  const auto left = Packed(DistinctElements(a), a.type);
  const auto right = Packed(DistinctElements(b), b.type);
  return left.ok() && right.ok() && left->bytes() == right->bytes();
}

std::string WhyNotTraceable(const Graph& graph) {
  const std::vector<bool> decides_shape = FindShapeInputs(graph);
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const Port& input = graph.inputs[index];
    if (!input.axes) return absl::StrCat("input ", Quoted(input.name), " has no declared shape");
    if (decides_shape[index] && input.if_omitted != Port::IfOmitted::kAbsent) {
      return absl::StrCat("the values of input ", Quoted(input.name), " decide a shape");
    }
  }
  return "";
}

InputShapes DeclaredShapes(const Graph& graph, int64_t free_size) {
  InputShapes shapes;
  for (const Port& port : graph.inputs) {
    shapes.emplace_back();
    if (port.if_omitted != Port::IfOmitted::kAbsent)
      shapes.back() = ShapeWithFreeSize(port, free_size);
  }
  return shapes;
}

InputShapes WithFrames(InputShapes shapes, std::span<const int> time_axes, int64_t frames) {
  for (size_t index = 0; index < time_axes.size(); ++index) {
    if (shapes[index] && time_axes[index] != kNoTimeAxis)
      (*shapes[index])[time_axes[index]] = frames;
  }
  return shapes;
}

std::vector<PlanInput> AsPlanInputs(const InputShapes& shapes) {
  std::vector<PlanInput> inputs;
  for (const std::optional<Shape>& shape : shapes) inputs.push_back({shape});
  return inputs;
}

absl::StatusOr<TracePair> MakeTracePair(const Graph& graph, const InputShapes& shapes,
                                        std::span<const int> time_axes, int64_t short_frames,
                                        int64_t long_frames, PackedWeights& weights) {
  const auto trace = [&](int64_t frames) {
    return MakeTrace(graph, AsPlanInputs(WithFrames(shapes, time_axes, frames)), weights);
  };
  TracePair traces = {short_frames, long_frames};
  GRUVE_ASSIGN_OR_RETURN(traces.short_trace, trace(short_frames));
  GRUVE_ASSIGN_OR_RETURN(traces.long_trace,
                         long_frames == short_frames ? traces.short_trace : trace(long_frames));
  return traces;
}

}  // namespace gruve
