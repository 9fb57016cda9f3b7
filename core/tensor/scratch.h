// Reusable working memory for kernels.

#ifndef GRUVE_TENSOR_SCRATCH_H_
#define GRUVE_TENSOR_SCRATCH_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

class ThreadTeam;

// Working memory that one thread reuses. It grows to the largest need and then stops allocating.
class Scratch {
 public:
  // Returns `bytes` bytes with arbitrary contents, aligned to 64. Invalidates the previous result.
  absl::StatusOr<std::span<std::byte>> Reserve(int64_t bytes);

  // Frees the memory if it has grown past `bytes`.
  void Trim(int64_t bytes);

  // Runs that use this scratch may share their work with `team`, which is not owned and may be
  // null.
  void set_team(ThreadTeam* team) { team_ = team; }
  ThreadTeam* team() const { return team_; }

 private:
  Tensor memory_;
  ThreadTeam* team_ = nullptr;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_SCRATCH_H_
