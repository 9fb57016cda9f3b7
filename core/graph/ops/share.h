#ifndef GRUVE_GRAPH_OPS_SHARE_H_
#define GRUVE_GRAPH_OPS_SHARE_H_

#include <array>
#include <atomic>

#include "gruve/tensor/crew.h"
#include "gruve/tensor/status.h"

namespace gruve {

// Calls task(part, scratch), which returns a status, for each part below `parts`. Each thread first
// takes its own range of parts, which it may still have in cache from the layer before, and then
// steals from the others.
template <typename Task>
absl::Status ShareInStretches(Crew& crew, int64_t parts, const Task& task) {
  const int size = crew.size();
  std::array<std::atomic<int64_t>, Crew::kMaxMembers> next;
  for (int member = 0; member < size; ++member) next[member] = parts * member / size;
  return crew.ForEach(size, [&](int64_t own, int /*member*/, Scratch& scratch) -> absl::Status {
    for (int turn = 0; turn < size; ++turn) {
      const int64_t stretch = (own + turn) % size;
      const int64_t end = parts * (stretch + 1) / size;
      for (int64_t part = next[stretch]++; part < end; part = next[stretch]++) {
        GRUVE_RETURN_IF_ERROR(task(part, scratch));
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_SHARE_H_
