#ifndef GRUVE_CLIENT_INTERNAL_KEPT_STEPS_H_
#define GRUVE_CLIENT_INTERNAL_KEPT_STEPS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve::internal {

// The names, types and sizes of a step's inputs, which a session's steps nearly always share.
struct StepForm {
  struct Input {
    std::string name;
    DataType type;
    Shape sizes;
    int64_t bytes;
  };

  // Equal for steps that can be rows of one message.
  std::string kind;
  std::vector<Input> inputs;
};

// A checked copy of a step's inputs.
struct PackedStep {
  // Uses the form and the memory that it already has, if they fit.
  absl::Status Assign(const std::string& model, const NamedTensors& inputs);

  std::shared_ptr<const StepForm> form;
  // The inputs, one after another.
  std::string bytes;
  // The session's position before it, and once it is answered, after it.
  uint64_t start = 0;
  uint64_t end = 0;
};

// A session's replay buffer: its answered steps that are not yet durable, in order and without
// gaps.
class KeptSteps {
 public:
  void Add(PackedStep step);
  // Drops those that end at or before `durable`.
  void DropUpTo(uint64_t durable);
  void Clear() { *this = {}; }

  // The one that starts or ends at `position`, or null.
  const PackedStep* StartingAt(uint64_t position) const;
  const PackedStep* EndingAt(uint64_t position) const;
  // As ClientOptions::replay_bytes counts them.
  int64_t bytes() const { return bytes_; }

 private:
  // Not a deque, which allocates even while it is empty.
  std::vector<PackedStep> steps_;
  int64_t bytes_ = 0;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_KEPT_STEPS_H_
