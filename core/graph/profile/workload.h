// A repeatable call of a model, for benchmarks and profiles.

#ifndef GRUVE_GRAPH_PROFILE_WORKLOAD_H_
#define GRUVE_GRAPH_PROFILE_WORKLOAD_H_

#include <memory>
#include <span>

#include "gruve/graph/model.h"

namespace gruve {

// Each call checks its inputs and finds its plan, as a server's would. A workload is for one
// thread, and must not outlive its model.
class ModelWorkload {
 public:
  // A call runs `rows` requests together, each with its own copy of `inputs`.
  static absl::StatusOr<std::unique_ptr<ModelWorkload>> Whole(const Model& model,
                                                              std::span<const NamedTensor> inputs,
                                                              int64_t rows);
  // A call advances `rows` streams by the next frame of `inputs`, or hop of audio, wrapping around
  // at the end.
  static absl::StatusOr<std::unique_ptr<ModelWorkload>> Steps(const Model& model,
                                                              std::span<const NamedTensor> inputs,
                                                              int64_t rows);

  virtual ~ModelWorkload() = default;

  virtual absl::Status Call(Workspace& workspace) = 0;
  // Runs all of the input from its start, and returns the last row's outputs, joined along time.
  // Steps of windows give the answer to the last window.
  virtual absl::StatusOr<NamedTensors> Answer(Workspace& workspace) = 0;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_PROFILE_WORKLOAD_H_
