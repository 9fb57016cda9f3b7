// Traces of a graph at chosen lengths, from which its behaviour in time is worked out.

#ifndef GRUVE_GRAPH_STREAM_PROBE_H_
#define GRUVE_GRAPH_STREAM_PROBE_H_

#include <span>
#include <string>

#include "gruve/graph/inputs.h"
#include "gruve/graph/trace.h"

namespace gruve {

// The traces of one graph at two lengths. Whatever differs between them depends on the length.
struct Probe {
  int64_t short_frames = 0;
  int64_t long_frames = 0;
  Trace short_trace;
  Trace long_trace;
};

// The lengths of the streaming proof are primes, so that no other axis can be mistaken for time.
inline constexpr int64_t kShortProof = 211;
inline constexpr int64_t kLongProof = 10007;
// A third length reveals a cap or a segment length that the first two stay below. It cannot be much
// larger, or a file's 32-bit arithmetic on shapes could overflow.
inline constexpr int64_t kFarProof = 1'000'003;

// Returns why the graph cannot be traced from its declared inputs, or an empty string if it can.
std::string WhyNotProbed(const Graph& graph);

// Returns each input's declared shape, with `free_size` on free axes. Optional inputs are absent.
InputShapes DeclaredShapes(const Graph& graph, int64_t free_size);

// Returns `shapes` with `frames` on each time axis.
InputShapes WithFrames(InputShapes shapes, std::span<const int> time_axes, int64_t frames);

std::vector<PlanInput> AsPlanInputs(const InputShapes& shapes);

absl::StatusOr<Probe> MakeProbe(const Graph& graph, const InputShapes& shapes,
                                std::span<const int> time_axes, int64_t short_frames,
                                int64_t long_frames, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_PROBE_H_
