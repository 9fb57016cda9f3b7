// How one value of a graph depends on time, and how each kind of AxisUse changes that.

#ifndef GRUVE_GRAPH_STREAM_TIME_TAG_H_
#define GRUVE_GRAPH_STREAM_TIME_TAG_H_

#include <cstdint>
#include <optional>
#include <string>

#include "gruve/graph/axis_use.h"
#include "gruve/tensor/dims.h"

namespace gruve {

struct TimeTag {
  // If a node reads only the first four kinds, its outputs get whichever of those is listed last.
  enum class Kind : uint8_t {
    // It is the same for every step of a stream.
    kTimeless,
    // It comes from the last frames only, so a step gives its value for the stream so far.
    kSummary,
    // It comes from an explicit state input, so it depends on where a step starts.
    kFromState,
    // The time axis could not be followed into it, so the graph already has an obstacle.
    kLost,
    // It changes with the number of frames, as a count or an index does.
    kFromLength,
    // It has a frame for each input frame, and none depends on a later one.
    kFrames,
  };

  Kind kind = Kind::kTimeless;

  // For kFrames, `axis` has size outer × (lead + frames + trail) × inner. The lead frames are the
  // stream's own earlier ones. The trail frames are padding, which must be cut off again.
  int axis = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t lead = 0;
  int64_t trail = 0;
  // Whether every index of `axis` holds the same elements, as in a broadcast.
  bool uniform = false;

  bool has_frames() const { return kind == Kind::kFrames; }
  bool is_merged() const { return outer != 1 || inner != 1; }
  bool is_padded() const { return lead != 0 || trail != 0; }
  int64_t AxisSize(int64_t frames) const { return outer * (lead + frames + trail) * inner; }

  friend bool operator==(const TimeTag&, const TimeTag&) = default;
};

// How an output depends on time, and what keeps its node from streaming, if anything. The obstacle
// is worded to follow the node's name.
struct TagResult {
  TimeTag tag;
  std::string obstacle;
  // Whether a single frame could have gone to any of several axes, so that one was guessed.
  bool guessed = false;
};

// `short_use` is from the short trace of a pair. The rest are from the long trace, which has
// `frames` frames, or `extra_frames` more than the short one.
struct TagQuery {
  TimeTag tag;
  AxisUse use;
  AxisUse short_use;
  Dims in;
  Dims out;
  int64_t frames = 0;
  int64_t extra_frames = 0;
};

TagResult ApplyAxisUse(const TagQuery& query);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_TIME_TAG_H_
