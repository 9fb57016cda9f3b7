// Prints the outputs of a session's steps, or joins them.

#ifndef GRUVE_CLIENT_COMMAND_STEP_OUTPUTS_H_
#define GRUVE_CLIENT_COMMAND_STEP_OUTPUTS_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "gruve/files/tensor_infos.h"

namespace gruve::command {

// Prints a CSV row for each frame, with the outputs that have a time axis side by side. If none has
// one, prints a single row with all outputs. `times` has each frame's timestamp, or is empty.
absl::Status PrintFrames(const NamedTensors& outputs, const TensorInfos& infos,
                         std::span<const std::string> times);

// Joins the outputs of steps into those of the whole sequence. `infos` must outlive it.
class JoinedOutputs {
 public:
  explicit JoinedOutputs(const TensorInfos& infos) : infos_(infos) {}

  bool empty() const { return parts_.empty(); }
  // An output with a time axis is appended. Any other output replaces its previous value.
  void Add(const NamedTensors& outputs);
  // Returns the outputs in the model's order.
  absl::StatusOr<NamedTensors> Join() const;

 private:
  const TensorInfos& infos_;
  std::map<std::string, std::vector<Tensor>> parts_;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_STEP_OUTPUTS_H_
