// Block graphs, which stream the models that look ahead, drop frames or change the frame rate.
//
// A block graph takes whole blocks of input frames, and computes a fixed number of frames of every
// sequence for each block. A sequence lags behind the input by its delay, and a history evens out
// the delays where two meet. Padding is never added. Instead, the frames that lie before a
// sequence's start or past its end are replaced with the padding's value. To finish, a stream is
// told the length of each sequence, and runs on until the last real frame has come out.

#ifndef GRUVE_GRAPH_STREAM_BLOCK_GRAPH_H_
#define GRUVE_GRAPH_STREAM_BLOCK_GRAPH_H_

#include <optional>
#include <vector>

#include "gruve/graph/stream/frame_schedule.h"
#include "gruve/graph/stream/step_graph.h"

namespace gruve {

// The model that a block graph stands for, at one shape of frame.
struct WholeModel {
  const Graph& graph;
  // The sizes of their time axes do not matter.
  InputShapes shapes;
  const std::vector<int>& time_axes;
  int output_count = 0;
  PackedWeights& weights;

  absl::StatusOr<Trace> TraceAt(int64_t frames) const {
    return MakeTrace(graph, AsPlanInputs(WithFrames(shapes, time_axes, frames)), weights);
  }
};

struct BlockGraph {
  // A sequence of the original graph whose length the block graph needs.
  struct Sequence {
    ValueId value = kNoValue;
    int64_t per_block = 1;
    // Set if an output needs its last frame, which comes with this delay.
    std::optional<int64_t> awaited_delay;
  };
  struct Output {
    // An index into `sequences`. It is empty if the output has no time axis.
    std::optional<int> sequence;
    // Without a time axis, the output has an answer once this schedule has yielded a frame.
    FrameSchedule schedule;
  };
  // What the rewrite assumed of one value of the original graph, and of the node that writes it.
  struct Assumption {
    enum class Kind : uint8_t { kFixedShape, kConstant, kSequence, kLastFrame };

    ValueId value = kNoValue;
    Kind kind = Kind::kFixedShape;
    // An index into Graph::nodes, or -1 for an input.
    int node = -1;
    // The input of the node that has frames, or -1.
    int time_input = -1;
    // For a sequence, as in BlockSequence.
    int axis = 0;
    int64_t outer = 1;
    int64_t per_block = 1;
  };

  BlockSize size;
  // Its inputs are the original ones, then an int64 length for each of `sequences`, and then the
  // state. Each of its "frames" is one block.
  StepGraph step;
  NamedTensors initial_state;
  std::vector<Sequence> sequences;
  std::vector<Output> outputs;

  // The trace of the original graph that was rewritten, and the number of its blocks.
  Trace reference;
  int64_t reference_blocks = 0;
  std::vector<Assumption> assumptions;
};

// The next three functions return the model's obstacle as their error.

// Returns the smallest size of block that yields whole frames everywhere, with the phase that gives
// the least delay. It also proves that the model streams with that size.
absl::StatusOr<BlockSize> FindBlockSize(const WholeModel& model);

absl::StatusOr<BlockGraph> MakeBlockGraph(const WholeModel& model, BlockSize size);

// A stream that ends `extra_frames` after a whole number of blocks gives each sequence that number
// times its `per_block`, and then a tail. This returns the tail of each of block.sequences, which
// may be negative. It fails if the model takes no such stream, or treats it differently throughout.
absl::StatusOr<std::vector<int64_t>> SequenceTails(const WholeModel& model, const BlockGraph& block,
                                                   int64_t extra_frames);

// In a stream of fewer blocks than this, a sequence may be empty, or shorter than a node's reach.
// The tails then hold only if IsRegularAt says so.
int64_t BlocksOfShortStream(const BlockGraph& block);
// Returns whether the model takes a sequence of `frames` frames, and treats it as it does long
// ones.
bool IsRegularAt(const WholeModel& model, const BlockGraph& block, int64_t frames);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_BLOCK_GRAPH_H_
