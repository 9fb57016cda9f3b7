// The parts from which block_rewriter.cc builds a block graph: masks, histories and other state.

#ifndef GRUVE_GRAPH_STREAM_BLOCK_BUILDER_H_
#define GRUVE_GRAPH_STREAM_BLOCK_BUILDER_H_

#include <map>
#include <string>

#include "gruve/graph/stream/block_graph.h"

namespace gruve {

// A sequence as a pass of a block graph sees it: the frames that the pass's blocks yield.
struct BlockSequence {
  ValueId value = kNoValue;
  // The value of the original graph that has this sequence's length, and its shape otherwise.
  ValueId original = kNoValue;
  int axis = 0;
  // The axis holds this many whole sequences, one after another.
  int64_t outer = 1;
  FrameSchedule schedule;
  // Whether all its frames are equal, so that it needs no history to be delayed.
  bool is_uniform = false;
};

// Adds nodes and state to a BlockGraph. Unless stated, a sequence must have `outer` 1. A failure to
// allocate is kept in status().
class BlockBuilder {
 public:
  // `block` must have its size, its reference trace and the original inputs. It must outlive this.
  explicit BlockBuilder(BlockGraph& block);

  Graph& graph() { return block_.step.graph; }
  const absl::Status& status() const { return status_; }

  ValueId Int(int64_t number);
  // Returns a scalar: the number of frames in this pass, at `per_block` frames a block.
  ValueId CountInPass(int64_t per_block);
  // Returns the shape that `sequence`, which may have any `outer`, has in this pass.
  ValueId ShapeInPass(const BlockSequence& sequence);
  // Returns the int64 number of each frame in this pass.
  ValueId FrameNumbers(const FrameSchedule& schedule);
  // Returns a scalar: the sequence's length once the stream is finishing, and huge until then.
  ValueId LengthOf(const BlockSequence& sequence);
  // Returns a bool for each frame in this pass, which says whether the frame is real.
  ValueId RealFrames(const BlockSequence& sequence);
  // Reshapes a vector with an entry for each frame, so that it broadcasts to the sequence.
  ValueId AlongTime(ValueId vector, int axes_after);

  // Replaces the frames that are not real with `fill`.
  BlockSequence Mask(BlockSequence sequence, float fill);
  // Returns the `frames` frames before this pass, which are `fill` at first, and then the pass's.
  ValueId WithHistory(const BlockSequence& sequence, int64_t frames, float fill);
  BlockSequence Delay(BlockSequence sequence, int64_t frames);
  // Returns the delay that `sequence` lacks for every frame that a block yields to be certain to
  // exist. Only a sequence that has lost frames at its end can lack any.
  int64_t DelayToSettle(const BlockSequence& sequence) const;
  // Returns one frame: the last real one so far.
  ValueId LastFrame(const BlockSequence& sequence);
  // Returns the frames [first, size − dropped) of `value`.
  ValueId Trim(ValueId value, int axis, int64_t first, int64_t dropped);

  // Adds a piece of state, and returns its value before the pass. SetNextState must follow.
  ValueId AddState(std::string name, Tensor initial);
  void SetNextState(ValueId before, ValueId after);
  // Returns a bool scalar, which is true in a stream's first pass.
  ValueId IsFirstPass();
  Tensor Filled(float fill, DataType type, const Shape& shape);
  // Returns a name such as "history_2".
  std::string NumberedName(const std::string& stem);

  // Records that a finishing stream must run until `sequence` is complete, and returns its index in
  // BlockGraph::sequences.
  int Await(const BlockSequence& sequence);

 private:
  const Value& Original(const BlockSequence& sequence) const {
    return block_.reference.values[sequence.original];
  }
  Tensor Keep(absl::StatusOr<Tensor> tensor);
  int IndexOf(const BlockSequence& sequence);

  BlockGraph& block_;
  absl::Status status_;
  ValueId lengths_ = kNoValue;
  ValueId blocks_before_ = kNoValue;
  ValueId blocks_in_pass_ = kNoValue;
  std::map<std::pair<int64_t, int64_t>, ValueId> frame_numbers_;
  std::map<std::string, int> name_counts_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_BLOCK_BUILDER_H_
