#ifndef GRUVE_GRAPH_STREAM_CHUNK_CHECK_H_
#define GRUVE_GRAPH_STREAM_CHUNK_CHECK_H_

#include "absl/status/status.h"
#include "gruve/graph/model.h"

namespace gruve {

// Runs a random sequence whole and in chunks, and returns an error if the answers differ. This
// backs up the streaming proof, above all its pairing of explicit state. Passing proves nothing.
absl::Status CheckChunksMatchWhole(const Model& model, const Streamer& streamer);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_CHUNK_CHECK_H_
