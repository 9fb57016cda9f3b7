// How an operator would treat one axis of one input, if that axis were time. The streaming proof is
// built from these declarations. It assumes that an undeclared axis mixes frames, so an omission
// can only refuse a model.

#ifndef GRUVE_GRAPH_AXIS_USE_H_
#define GRUVE_GRAPH_AXIS_USE_H_

#include <cstdint>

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
  float fill = 0;
  // For kMixed: the reason, worded to follow the node's name, as in "runs backward in time".
  const char* reason = nullptr;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_AXIS_USE_H_
