#ifndef GRUVE_GRU_FUSED_GROUP_H_
#define GRUVE_GRU_FUSED_GROUP_H_

#include <cstdint>

#include "absl/status/status.h"
#include "gruve/gru/fused_cell.h"
#include "gruve/gru/pass.h"
#include "gruve/tensor/crew.h"
#include "gruve/tensor/scratch.h"

namespace gruve {

// The most sequences in a group, and the most frames whose inputs are projected at once.
inline constexpr int64_t kGroupRows = 64;
static_assert(kGroupRows == OneDnnMatmul::kMaxRows);

// Some adjacent sequences of a pass, which go from their first frame to their last together.
struct FusedGroup {
  int64_t first;
  int64_t count;  // From 1 to kGroupRows.
  bool use_matmuls = false;
  // If not null, each member computes a fixed slice of the units. Not for matmuls.
  Crew* crew = nullptr;
};

// `pass` has been checked, and denormals are flushed.
absl::Status RunFusedGroup(const FusedCell& cell, const GruPass& pass, const FusedGroup& group,
                           Scratch& scratch);

// The same for a pass of one frame of one sequence, as a live stream's step is, in less time.
// False, with nothing done, if the pass needs scratch or may skip its frame.
bool RunLoneFrame(const FusedCell& cell, const GruPass& pass);

}  // namespace gruve

#endif  // GRUVE_GRU_FUSED_GROUP_H_
