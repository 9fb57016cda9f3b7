// When the output frames of a session come, relative to its input frames.

#ifndef GRUVE_GRAPH_STREAM_FRAME_SCHEDULE_H_
#define GRUVE_GRAPH_STREAM_FRAME_SCHEDULE_H_

#include <algorithm>
#include <cstdint>

namespace gruve {

// Rounds towards positive infinity. `divisor` must be positive.
constexpr int64_t CeilDivide(int64_t number, int64_t divisor) {
  return number / divisor + (number % divisor > 0 ? 1 : 0);
}

// Input frames are taken in blocks, each of which yields the same number of output frames.
struct BlockSize {
  int64_t frames = 1;
  // The first block is this many frames short, so that every block ends where an output is settled.
  int64_t phase = 0;

  int64_t BlocksIn(int64_t input_frames) const { return (input_frames + phase) / frames; }
  int64_t FramesIn(int64_t blocks) const { return blocks * frames - phase; }

  friend bool operator==(const BlockSize&, const BlockSize&) = default;
};

// Block k of the input yields frames k × per_block − delay and onward of a sequence. Those with a
// negative number, and those past the sequence's end, are not real.
struct FrameSchedule {
  int64_t per_block = 1;
  int64_t delay = 0;

  int64_t FramesAfter(int64_t blocks) const {
    return std::max<int64_t>(blocks * per_block - delay, 0);
  }
  // Returns how many blocks it takes to yield `frames` real frames.
  int64_t BlocksFor(int64_t frames) const { return CeilDivide(frames + delay, per_block); }

  friend bool operator==(const FrameSchedule&, const FrameSchedule&) = default;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_FRAME_SCHEDULE_H_
