// Finds how many live streams a server can carry.

#ifndef GRUVE_LOAD_CAPACITY_H_
#define GRUVE_LOAD_CAPACITY_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "gruve/load/load.h"

namespace gruve {

struct Capacity {
  struct Trial {
    int64_t streams = 0;
    LoadResult result;
    // Whether every step was answered, with a p99 under one hop.
    bool kept_up = false;
  };

  // The most streams that kept up, to within 3%. It is 0 if not even one did.
  int64_t streams = 0;
  // In the order in which they ran.
  std::vector<Trial> trials;
  // Why the server would not open more sessions, if it would not.
  std::string refusal;
};

using LoadRunner = std::function<absl::StatusOr<LoadResult>(const LoadOptions&)>;

// Runs `options` in a closed loop for an upper bound, and then bisects the number of streams that
// each take a step every `hop_seconds`.
absl::StatusOr<Capacity> FindCapacity(LoadOptions options, double hop_seconds,
                                      const LoadRunner& run = RunLoad);

}  // namespace gruve

#endif  // GRUVE_LOAD_CAPACITY_H_
