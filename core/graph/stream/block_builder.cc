#include "gruve/graph/stream/block_builder.h"

#include <algorithm>
#include <limits>

#include "gruve/graph/stream/state_format.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();

}  // namespace

BlockBuilder::BlockBuilder(BlockGraph& block) : block_(block) {
  const std::vector<int>& axes = block.step.input_axes;
  const auto input = std::ranges::find_if(axes, [](int axis) { return axis != kNoTimeAxis; });
  const ValueId shape = graph().Apply("Shape", {graph().inputs[input - axes.begin()].value});
  blocks_in_pass_ =
      graph().Apply("Div", {graph().Apply("Gather", {shape, Int(*input)}), Int(block.size.frames)});
  lengths_ = graph().AddInput({.name = "lengths", .type = DataType::kInt64});
  blocks_before_ = AddState("blocks", Filled(0, DataType::kInt64, {}));
  SetNextState(blocks_before_, graph().Apply("Add", {blocks_before_, blocks_in_pass_}));
}

Tensor BlockBuilder::Keep(absl::StatusOr<Tensor> tensor) {
  status_.Update(tensor.status());
  return std::move(tensor).value_or(Tensor());
}

ValueId BlockBuilder::Int(int64_t number) {
  return graph().AddConstant(Keep(CreateInts({}, {number})));
}

Tensor BlockBuilder::Filled(float fill, DataType type, const Shape& shape) {
  return Keep(Repeated(fill, type, shape));
}

std::string BlockBuilder::NumberedName(const std::string& stem) {
  return absl::StrCat(stem, "_", name_counts_[stem]++);
}

ValueId BlockBuilder::AddState(std::string name, Tensor initial) {
  block_.step.state.push_back({static_cast<int>(graph().inputs.size())});
  const ValueId before = graph().AddInput({.name = name, .type = initial.type()});
  block_.initial_state.push_back({std::move(name), std::move(initial)});
  return before;
}

void BlockBuilder::SetNextState(ValueId before, ValueId after) {
  for (StatePair& pair : block_.step.state) {
    const Port& input = graph().inputs[pair.input];
    if (input.value != before) continue;
    pair.output = static_cast<int>(graph().outputs.size());
    graph().outputs.push_back({.name = input.name, .value = after});
  }
}

ValueId BlockBuilder::IsFirstPass() { return graph().Apply("Equal", {blocks_before_, Int(0)}); }

ValueId BlockBuilder::CountInPass(int64_t per_block) {
  return graph().Apply("Mul", {blocks_in_pass_, Int(per_block)});
}

ValueId BlockBuilder::ShapeInPass(const BlockSequence& sequence) {
  Shape others = Original(sequence).shape();
  Shape per_block(others.size(), 0);
  others[sequence.axis] = 0;
  per_block[sequence.axis] = sequence.outer * sequence.schedule.per_block;
  return graph().Apply("Add",
                       {graph().AddInts(others),
                        graph().Apply("Mul", {graph().AddInts(per_block), blocks_in_pass_})});
}

ValueId BlockBuilder::FrameNumbers(const FrameSchedule& schedule) {
  const auto [found, is_new] = frame_numbers_.try_emplace({schedule.per_block, schedule.delay});
  if (!is_new) return found->second;
  const ValueId end = graph().Apply("Sub", {CountInPass(schedule.per_block), Int(schedule.delay)});
  return found->second = graph().Apply(
             "Add", {graph().Apply("Range", {Int(-schedule.delay), end, Int(1)}),
                     graph().Apply("Mul", {blocks_before_, Int(schedule.per_block)})});
}

int BlockBuilder::IndexOf(const BlockSequence& sequence) {
  std::vector<BlockGraph::Sequence>& all = block_.sequences;
  const auto index =
      std::ranges::find(all, sequence.original, &BlockGraph::Sequence::value) - all.begin();
  if (index == std::ssize(all)) all.push_back({sequence.original, sequence.schedule.per_block});
  return static_cast<int>(index);
}

int BlockBuilder::Await(const BlockSequence& sequence) {
  const int index = IndexOf(sequence);
  std::optional<int64_t>& delay = block_.sequences[index].awaited_delay;
  delay = std::max(delay.value_or(0), sequence.schedule.delay);
  return index;
}

ValueId BlockBuilder::LengthOf(const BlockSequence& sequence) {
  return graph().Apply("Gather", {lengths_, Int(IndexOf(sequence))});
}

ValueId BlockBuilder::RealFrames(const BlockSequence& sequence) {
  const ValueId numbers = FrameNumbers(sequence.schedule);
  const ValueId before_the_end = graph().Apply("Less", {numbers, LengthOf(sequence)});
  if (sequence.schedule.delay == 0) return before_the_end;
  return graph().Apply("And", {graph().Apply("GreaterOrEqual", {numbers, Int(0)}), before_the_end});
}

ValueId BlockBuilder::AlongTime(ValueId vector, int axes_after) {
  Shape shape(axes_after + 1, 1);
  shape[0] = -1;
  return graph().Apply("Reshape", {vector, graph().AddInts(shape)});
}

BlockSequence BlockBuilder::Mask(BlockSequence sequence, float fill) {
  const Value& original = Original(sequence);
  const ValueId is_real = AlongTime(RealFrames(sequence), original.rank() - sequence.axis - 1);
  sequence.value = graph().Apply(
      "Where", {is_real, sequence.value, graph().AddConstant(Filled(fill, original.type, {}))});
  sequence.is_uniform = false;
  return sequence;
}

ValueId BlockBuilder::Trim(ValueId value, int axis, int64_t first, int64_t dropped) {
  if (first == 0 && dropped == 0) return value;
  return graph().Apply(
      "Slice", {value, graph().AddInts({first}),
                graph().AddInts({dropped == 0 ? kToTheEnd : -dropped}), graph().AddInts({axis})});
}

ValueId BlockBuilder::WithHistory(const BlockSequence& sequence, int64_t frames, float fill) {
  if (frames == 0) return sequence.value;
  Shape shape = Original(sequence).shape();
  shape[sequence.axis] = frames;
  const ValueId before =
      AddState(NumberedName("history"), Filled(fill, Original(sequence).type, shape));
  const ValueId joined =
      graph().Apply("Concat", {before, sequence.value}, {{"axis", int64_t{sequence.axis}}});
  SetNextState(before, Trim(joined, sequence.axis, -frames, 0));
  return joined;
}

BlockSequence BlockBuilder::Delay(BlockSequence sequence, int64_t frames) {
  if (frames == 0) return sequence;
  if (!sequence.is_uniform) {
    // A frame that is not real may be NaN, which state must never hold.
    if (sequence.schedule.delay > 0) sequence = Mask(sequence, 0);
    sequence.value = Trim(WithHistory(sequence, frames, 0), sequence.axis, 0, frames);
  }
  sequence.schedule.delay += frames;
  return sequence;
}

int64_t BlockBuilder::DelayToSettle(const BlockSequence& sequence) const {
  const int64_t yielded = sequence.schedule.FramesAfter(block_.reference_blocks);
  return std::max<int64_t>(yielded - Original(sequence).size(sequence.axis), 0);
}

ValueId BlockBuilder::LastFrame(const BlockSequence& sequence) {
  Shape shape = Original(sequence).shape();
  shape[sequence.axis] = 1;
  const Attributes along_time = {{"axis", int64_t{sequence.axis}}};
  const ValueId before =
      AddState(NumberedName("last_frame"), Filled(0, Original(sequence).type, shape));
  // The pass's frames count from 1, so that a pass without a real frame picks the one from before.
  const ValueId end = graph().Apply("Add", {CountInPass(sequence.schedule.per_block), Int(1)});
  const ValueId places = graph().Apply(
      "Where", {RealFrames(sequence), graph().Apply("Range", {Int(1), end, Int(1)}), Int(0)});
  const ValueId last = graph().Apply("Gather",
                                     {graph().Apply("Concat", {before, sequence.value}, along_time),
                                      graph().Apply("ReduceMax", {places})},
                                     along_time);
  SetNextState(before, last);
  return last;
}

}  // namespace gruve
