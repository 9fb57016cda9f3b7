// How an operator would treat one axis of one input, if that axis were time. The streaming proof is
// built from these declarations. It assumes that an undeclared axis mixes frames, so an omission
// can only refuse a model.

#ifndef GRUVE_GRAPH_AXIS_USE_H_
#define GRUVE_GRAPH_AXIS_USE_H_

#include <algorithm>
#include <cstdint>
#include <span>

namespace gruve {

struct AxisUse {
  enum class Kind : uint8_t {
    // Frames are mixed or resampled, but time is still `output_axis`.
    kMixed,
    // Each output frame comes from the input frame at the same index.
    kFrameWise,
    // The elements keep their row-major order. This covers every axis of the input.
    kReshape,
    // `before` frames of `fill` are put in front and `after` frames behind. Then output frame i
    // comes from frames i to i + `reach`. If `before` is not 0 the input must be the first, and
    // the operator must obey Node::history_axis.
    kWindow,
    // All frames but the first `before` and the last `after` are taken. If `output_axis` is -1,
    // one frame is taken and the axis is dropped.
    kSlice,
    // Other inputs put `before` frames in front and `after` frames behind.
    kConcat,
    // A recurrent operator runs forward along the axis. It must have a Recurrence.
    kRecurrent,

    // Only a block graph, which stream/block_graph.h describes, streams the kinds below. They need
    // a `reason` too.

    // As kWindow, but output frame i starts at frame i × `stride`. A negative `before` drops
    // frames.
    kStrided,
    // Input frame i adds to output frames i × `stride` to i × `stride` + `reach`. Then the first
    // `before` output frames are dropped.
    kTransposed,
    // Each frame is repeated `stride` times.
    kRepeated,
    // `before` frames are put in front and `after` frames behind. They repeat the first and the
    // last frame, or mirror the frames that are next to those.
    kEdge,
    kReflected,
    // Each output frame is the sum of the input frames so far.
    kRunningSum,
  };
  static constexpr int kAllOutputs = -1;

  int input = 0;
  int axis = 0;
  Kind kind = Kind::kFrameWise;
  int output_axis = -1;
  int output = kAllOutputs;
  int64_t before = 0;
  int64_t after = 0;
  int64_t reach = 0;
  int64_t stride = 1;
  float fill = 0;
  // For kStrided: the node is an average that leaves the padding out.
  bool averages_real_frames = false;
  // Why a step of frames cannot simply run the node, worded to follow the node's name, as in "runs
  // backward in time".
  const char* reason = nullptr;
};

// Returns the use that leads from an axis of an input to `output`, or null.
inline const AxisUse* FindUse(std::span<const AxisUse> uses, int input, int axis, int output) {
  const auto found = std::ranges::find_if(uses, [&](const AxisUse& use) {
    return use.input == input && (use.axis == axis || use.kind == AxisUse::Kind::kReshape) &&
           (use.output == output || use.output == AxisUse::kAllOutputs);
  });
  return found == uses.end() ? nullptr : &*found;
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_AXIS_USE_H_
