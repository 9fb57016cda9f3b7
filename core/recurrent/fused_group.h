// The fused engine's loop over time, for one group of a pass's sequences.

#ifndef GRUVE_RECURRENT_FUSED_GROUP_H_
#define GRUVE_RECURRENT_FUSED_GROUP_H_

#include <cstdint>

#include "absl/status/status.h"
#include "gruve/recurrent/fused_cell.h"
#include "gruve/recurrent/sequences.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/scratch.h"

namespace gruve {

// The most sequences in a group, and the most frames whose inputs are projected at once.
inline constexpr int64_t kGroupRows = 64;
static_assert(kGroupRows == OneDnnMatmul::kMaxRows);

// Adjacent sequences of a pass, which are advanced together from their first frame to their last.
struct FusedGroup {
  int64_t first;
  int64_t count;  // From 1 to kGroupRows.
  bool use_matmuls = false;
  // If not null, each of these threads computes a fixed slice of the units. Must be null if
  // use_matmuls is set.
  BorrowedThreads* threads = nullptr;
};

// Runs the group. `pass` must have passed CheckPass, and denormals must be flushed.
absl::Status RunFusedGroup(const FusedCell& cell, const RecurrentPass& pass,
                           const FusedGroup& group, Scratch& scratch);

// A faster path for a pass with one frame of one sequence, such as a live stream's step. Returns
// false, having done nothing, if the pass needs scratch or may skip its frame.
bool RunLoneFrame(const FusedCell& cell, const RecurrentPass& pass);

}  // namespace gruve

#endif  // GRUVE_RECURRENT_FUSED_GROUP_H_
