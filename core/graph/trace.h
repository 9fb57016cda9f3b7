// Traces: the shapes and axis uses that planning finds, without a plan. The streaming analysis
// reasons about a graph by comparing its traces at different lengths.

#ifndef GRUVE_GRAPH_TRACE_H_
#define GRUVE_GRAPH_TRACE_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gruve/graph/axis_use.h"
#include "gruve/graph/graph.h"
#include "gruve/graph/inputs.h"
#include "gruve/graph/packed_weights.h"
#include "gruve/graph/value.h"
#include "gruve/tensor/status.h"

namespace gruve {

// What the planner is told about one input.
struct PlanInput {
  // This is nullopt if the input is absent.
  std::optional<Shape> shape;
  // The elements, if they are fixed, as for an input that decides a shape or for omitted state.
  Tensor constant;
};

struct Trace {
  // Indexed by ValueId.
  std::vector<Value> values;
  // Indexed as Graph::nodes is.
  std::vector<std::vector<AxisUse>> uses;
};

// Nothing is allocated for values that are not constant, so their sizes have no limit here.
absl::StatusOr<Trace> MakeTrace(const Graph& graph, std::span<const PlanInput> inputs,
                                PackedWeights& weights);

// The traces of one graph at two lengths. Whatever differs between them depends on the length.
struct TracePair {
  int64_t short_frames = 0;
  int64_t long_frames = 0;
  Trace short_trace;
  Trace long_trace;
};

// The lengths of the streaming proof are primes, so that no other axis can be mistaken for time.
inline constexpr int64_t kShortProofFrames = 211;
inline constexpr int64_t kLongProofFrames = 10007;
// A third length reveals a cap or a segment length that the first two stay below. It cannot be much
// larger, or a file's 32-bit arithmetic on shapes could overflow.
inline constexpr int64_t kMaxProofFrames = 1'000'003;

// Returns a constant's elements without the repeats of a broadcast.
Tensor DistinctElements(const Value& constant);
// Compares the elements of two constants, apart from the sizes of axes that they are broadcast
// along.
bool AreSameConstants(const Value& a, const Value& b);

// Returns why the graph cannot be traced from its declared inputs, or an empty string if it can.
std::string WhyNotTraceable(const Graph& graph);

// Returns each input's declared shape, with `free_size` on free axes. Optional inputs are absent.
InputShapes DeclaredShapes(const Graph& graph, int64_t free_size);

// Returns `shapes` with `frames` on each time axis.
InputShapes WithFrames(InputShapes shapes, std::span<const int> time_axes, int64_t frames);

std::vector<PlanInput> AsPlanInputs(const InputShapes& shapes);

absl::StatusOr<TracePair> MakeTracePair(const Graph& graph, const InputShapes& shapes,
                                        std::span<const int> time_axes, int64_t short_frames,
                                        int64_t long_frames, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_TRACE_H_
