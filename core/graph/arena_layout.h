// Places the buffers of a plan in one block of memory, the arena.

#ifndef GRUVE_GRAPH_ARENA_LAYOUT_H_
#define GRUVE_GRAPH_ARENA_LAYOUT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "gruve/graph/value.h"

namespace gruve {

// A buffer's size, and the planner's clock at its first and its last use.
struct BufferLife {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<BufferSlot> slots;
  int64_t bytes = 0;
};

// `buffers` must be in order of `first`. Two share memory only if their lifetimes do not overlap.
ArenaLayout LayOutArena(std::span<const BufferLife> buffers);

}  // namespace gruve

#endif  // GRUVE_GRAPH_ARENA_LAYOUT_H_
