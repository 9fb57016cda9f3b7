// Checks that run a model on random input while it loads.

#ifndef GRUVE_GRAPH_SAMPLE_CHECKS_H_
#define GRUVE_GRAPH_SAMPLE_CHECKS_H_

#include <optional>
#include <span>

#include "absl/status/status.h"
#include "gruve/graph/model.h"

namespace gruve {

// Returns the largest difference over the largest value, ignoring where `wanted` is not finite.
double RelativeError(std::span<const float> got, std::span<const float> wanted);

// Returns Model::precision_error() for `model`. `exact` is the same graph in float32.
std::optional<double> MeasurePrecisionError(const Model& model, const Model& exact);

// Runs a random sequence whole and in chunks, and returns an error if the answers differ. This
// backs up the streaming proof, above all its pairing of explicit state. Passing proves nothing.
absl::Status CheckChunksMatchWhole(const Model& model, const GraphStreamer& streamer);

// Does the same for a model that has a block graph, with a sequence that outlasts its delay.
absl::Status CheckBlocksMatchWhole(const Model& model, const GraphStreamer& streamer);

}  // namespace gruve

#endif  // GRUVE_GRAPH_SAMPLE_CHECKS_H_
