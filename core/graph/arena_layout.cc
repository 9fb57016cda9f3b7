#include "gruve/graph/arena_layout.h"

#include <algorithm>
#include <map>

namespace gruve {

ArenaLayout LayOutArena(std::span<const BufferLife> buffers) {
  constexpr int64_t kAlignment = 64;
  // An empty buffer takes room too, so that no two live ones share an offset.
  const auto room_for = [](const BufferSlot& slot) {
    return (std::max<int64_t>(slot.bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  };

  ArenaLayout layout;
  // `gaps` maps an offset to the size of the free space there. `live` holds slots by last use.
  std::map<int64_t, int64_t> gaps;
  std::multimap<int, BufferSlot> live;
  for (const BufferLife& buffer : buffers) {
    for (; !live.empty() && live.begin()->first < buffer.first; live.erase(live.begin())) {
      const BufferSlot& freed = live.begin()->second;
      auto gap = gaps.emplace(freed.offset, room_for(freed)).first;
      if (gap != gaps.begin() && std::prev(gap)->first + std::prev(gap)->second == gap->first)
        --gap;
      for (auto next = std::next(gap);
           next != gaps.end() && next->first == gap->first + gap->second; next = gaps.erase(next)) {
        gap->second += next->second;
      }
    }

    BufferSlot slot = {layout.bytes, buffer.bytes};
    const int64_t room = room_for(slot);
    // A last gap that is too small will do, since the arena can grow behind it.
    const auto gap = std::ranges::find_if(gaps, [&](const auto& candidate) {
      return candidate.second >= room || candidate.first + candidate.second == layout.bytes;
    });
    if (gap != gaps.end()) {
      slot.offset = gap->first;
      if (gap->second > room) gaps.emplace(gap->first + room, gap->second - room);
      gaps.erase(gap);
    }
    layout.bytes = std::max(layout.bytes, slot.offset + room);
    layout.slots.push_back(slot);
    live.emplace(buffer.last, slot);
  }
  return layout;
}

}  // namespace gruve
