// Traces of a graph at chosen lengths, from which its behaviour in time is worked out.

#ifndef GRUVE_GRAPH_STREAM_PROBE_H_
#define GRUVE_GRAPH_STREAM_PROBE_H_

#include <span>
#include <string>

#include "gruve/graph/inputs.h"
#include "gruve/graph/trace.h"

namespace gruve {

// One graph at two lengths. Whatever differs between the traces depends on the length.
struct Probe {
  int64_t short_frames = 0;
  int64_t long_frames = 0;
  Trace short_trace;
  Trace long_trace;
};

// Primes, so that no other axis or reshape can be mistaken for time.
inline constexpr int64_t kShortProof = 211;
inline constexpr int64_t kLongProof = 10007;
// For a cap or a segment length that the first two stay below. A file's 32-bit arithmetic on shapes
// could overflow at a much larger one.
inline constexpr int64_t kFarProof = 1'000'003;

// Why the graph cannot be planned before a request comes, or empty.
std::string WhyNotProbed(const Graph& graph);

// Every input's declared shape, with free axes of `free_size`. Inputs that may be absent are.
InputShapes DeclaredShapes(const Graph& graph, int64_t free_size);

// `shapes` with each time axis of size `frames`.
InputShapes WithFrames(InputShapes shapes, std::span<const int> time_axes, int64_t frames);

std::vector<PlanInput> AsPlanInputs(const InputShapes& shapes);

absl::StatusOr<Probe> MakeProbe(const Graph& graph, const InputShapes& shapes,
                                std::span<const int> time_axes, int64_t short_frames,
                                int64_t long_frames, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_PROBE_H_
