// Copies frames between packed tensors whose time axis need not be the outermost.

#ifndef GRUVE_GRAPH_STREAM_FRAME_COPY_H_
#define GRUVE_GRAPH_STREAM_FRAME_COPY_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gruve/graph/inputs.h"

namespace gruve {

// Consecutive frames of a stream, in memory that the span does not own.
struct FrameSpan {
  std::byte* data = nullptr;
  // The number of its first frame in the stream.
  int64_t first = 0;
  int64_t count = 0;
};

// Describes a packed tensor as `runs` runs of frames, one after another.
struct FrameLayout {
  int64_t runs = 1;
  int64_t frame_bytes = 0;

  // Without a time axis, the whole tensor counts as one frame.
  static FrameLayout Of(DataType type, const Dims& dims, int axis) {
    const int64_t runs = axis == kNoTimeAxis ? 1 : dims.CountBetween(0, axis);
    return {runs, dims.CountBetween(axis + 1, dims.rank()) * ElementBytes(type)};
  }

  int64_t Bytes(int64_t frames) const { return runs * frames * frame_bytes; }

  // Returns one row of `tensor`, whose rows each hold `count` frames from `first` on.
  FrameSpan Row(const Tensor& tensor, int64_t row, int64_t first, int64_t count) const {
    return {tensor.data() + row * Bytes(count), first, count};
  }

  // Copies the frames before `end` that both spans have. The spans may share memory if `to` is
  // no longer than `from`.
  void CopyOverlap(const FrameSpan& from, const FrameSpan& to, int64_t end = INT64_MAX) const {
    const int64_t first = std::max(from.first, to.first);
    const int64_t count = std::min({from.first + from.count, to.first + to.count, end}) - first;
    if (count == from.count && count == to.count && Bytes(count) > 0) {
      std::memmove(to.data, from.data, Bytes(count));
      return;
    }
    for (int64_t run = 0; run < runs && count > 0 && frame_bytes > 0; ++run) {
      std::memmove(to.data + (run * to.count + first - to.first) * frame_bytes,
                   from.data + (run * from.count + first - from.first) * frame_bytes,
                   count * frame_bytes);
    }
  }
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_FRAME_COPY_H_
