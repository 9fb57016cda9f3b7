// Copies of a session's steps, for retries and replay.

#ifndef GRUVE_CLIENT_INTERNAL_REPLAY_BUFFER_H_
#define GRUVE_CLIENT_INTERNAL_REPLAY_BUFFER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve::internal {

// The names, types and sizes of a step's inputs. A session's steps nearly always share one
// signature.
struct StepSignature {
  struct Input {
    std::string name;
    DataType type;
    Shape sizes;
    int64_t bytes;
  };

  // Steps with equal keys can be rows of one message.
  std::string batch_key;
  std::vector<Input> inputs;
  bool finishes = false;
};

// A validated copy of a step's inputs.
struct PackedStep {
  // Copies `inputs`. Reuses the current signature and memory if they fit.
  absl::Status Assign(const std::string& model, const NamedTensors& inputs);
  // Makes it a finish without frames.
  void AssignFinish(const std::string& model, const std::string& id);

  std::shared_ptr<const StepSignature> signature;
  // The bytes of all inputs, one after another.
  std::string bytes;
  // The session's position before the step and, once the step is answered, after it.
  uint64_t start = 0;
  uint64_t end = 0;
};

// A session's answered steps that are not yet durable, in order and without gaps. Not thread-safe.
class ReplayBuffer {
 public:
  void Add(PackedStep step);
  // Drops the steps that end at or before `durable`.
  void DropUpTo(uint64_t durable);
  void Clear() { *this = {}; }

  // These return the step that starts or ends at `position`, or null.
  const PackedStep* StartingAt(uint64_t position) const;
  const PackedStep* EndingAt(uint64_t position) const;
  // Returns the size that ClientOptions::replay_bytes limits.
  int64_t bytes() const { return bytes_; }

 private:
  // A deque would allocate even while it is empty.
  std::vector<PackedStep> steps_;
  int64_t bytes_ = 0;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_REPLAY_BUFFER_H_
