// Gathers, for a pass of a block graph, the frames that a node reads along time.

#ifndef GRUVE_GRAPH_STREAM_BLOCK_WINDOWS_H_
#define GRUVE_GRAPH_STREAM_BLOCK_WINDOWS_H_

#include "gruve/graph/axis_use.h"
#include "gruve/graph/stream/block_builder.h"

namespace gruve {

struct WindowInput {
  // What the node reads in place of its input, once its Node::prepared_axis is set.
  ValueId value = kNoValue;
  // The schedule of the node's output.
  FrameSchedule schedule;
  // The frames at the end of each block that wait for the next block's outputs.
  int64_t spare_frames = 0;
};

// `use` may be of any kind that pads, cuts or resamples. Unless it only cuts, `x` must be settled.
// Its frames in a block must be a multiple of the stride of a kStrided use.
WindowInput PrepareWindowInput(BlockBuilder& builder, const BlockSequence& x, const AxisUse& use,
                               const BlockSize& size);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_BLOCK_WINDOWS_H_
