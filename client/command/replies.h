// What becomes of the outputs of a stream's steps.

#ifndef GRUVE_CLIENT_COMMAND_REPLIES_H_
#define GRUVE_CLIENT_COMMAND_REPLIES_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "gruve/client/command/model_info.h"

namespace gruve::command {

// Joins them into the outputs of the whole sequence. `infos` must outlive it.
class JoinedReplies {
 public:
  explicit JoinedReplies(const TensorInfos& infos) : infos_(infos) {}

  // An output with a time axis is appended. One without replaces the last.
  void Add(const NamedTensors& outputs);
  bool empty() const { return parts_.empty(); }
  // In the model's order.
  absl::StatusOr<NamedTensors> Join() const;

 private:
  const TensorInfos& infos_;
  std::map<std::string, std::vector<Tensor>> parts_;
};

// Prints a CSV row for each frame, with the outputs that have a time axis side by side. If none
// has, it prints one row with them all. `times` has the time of each frame, or is empty.
absl::Status PrintFrames(const NamedTensors& outputs, const TensorInfos& infos,
                         std::span<const std::string> times);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_REPLIES_H_
