#include "gruve/graph/stream/block_windows.h"

#include <algorithm>

namespace gruve {
namespace {

// Output frame j reads input frames j × stride − before to j × stride − before + reach. The
// output's delay is the least at which a block has the last of those.
WindowInput PrepareSlidingWindow(BlockBuilder& builder, BlockSequence x, const AxisUse& use,
                                 const BlockSize& size) {
  const bool only_cuts = use.kind == AxisUse::Kind::kSlice;
  const int64_t before = only_cuts ? -use.before : use.before;
  const int64_t overlap = use.reach + 1 - use.stride;
  const int64_t delay =
      std::max<int64_t>(CeilDivide(x.schedule.delay + overlap - before, use.stride), 0);
  // If this is negative, the stride skips the first frames of each block.
  const int64_t history = delay * use.stride + before - x.schedule.delay;
  // Within a block, the padding at the end can depend on where the stream stops.
  const bool may_pad_the_end = !only_cuts && (use.after > 0 || size.frames > 1);
  if (may_pad_the_end || (x.schedule.delay > 0 && (history > 0 || before > 0))) {
    x = builder.Mask(x, use.fill);
  }
  const ValueId joined = builder.WithHistory(x, std::max<int64_t>(history, 0), use.fill);
  return {builder.Trim(joined, x.axis, std::max<int64_t>(-history, 0), history - overlap),
          {x.schedule.per_block / use.stride, delay},
          history - overlap};
}

WindowInput PrepareTransposed(BlockBuilder& builder, const BlockSequence& x, const AxisUse& use) {
  return {builder.WithHistory(builder.Mask(x, 0), use.reach / use.stride, 0),
          {x.schedule.per_block * use.stride, x.schedule.delay * use.stride + use.before}};
}

WindowInput PrepareRepeats(BlockBuilder& builder, const BlockSequence& x, const AxisUse& use) {
  Graph& graph = builder.graph();
  const FrameSchedule schedule = {x.schedule.per_block * use.stride, x.schedule.delay * use.stride};
  const ValueId places = graph.Apply(
      "Range", {builder.Int(0), builder.CountInPass(schedule.per_block), builder.Int(1)});
  const ValueId sources = graph.Apply("Div", {places, builder.Int(use.stride)});
  return {graph.Apply("Gather", {x.value, sources}, {{"axis", int64_t{x.axis}}}), schedule};
}

// The first output frame copies input frame 0, or mirrors frame `before`, so the output must wait
// for that frame. The last one reaches back by up to twice `after`.
WindowInput PrepareBorders(BlockBuilder& builder, const BlockSequence& x, const AxisUse& use) {
  Graph& graph = builder.graph();
  const auto apply = [&](const char* op, ValueId a, ValueId b) { return graph.Apply(op, {a, b}); };
  const bool mirrors = use.kind == AxisUse::Kind::kReflected;
  const auto [per_block, delay] = x.schedule;
  const int64_t wait = mirrors ? use.before : 0;
  const int64_t history = wait + use.before + 2 * use.after;
  const ValueId joined = builder.WithHistory(builder.Mask(x, 0), history, 0);

  const ValueId zero = builder.Int(0);
  const ValueId last = apply("Sub", builder.LengthOf(x), builder.Int(1));
  ValueId sources = builder.FrameNumbers({per_block, delay + wait + use.before});
  if (mirrors) {
    sources = apply("Max", sources, apply("Sub", zero, sources));
    sources = apply("Min", sources, apply("Sub", apply("Add", last, last), sources));
  } else {
    sources = apply("Min", apply("Max", sources, zero), last);
  }
  // The sources of frames that are not real may lie outside the history.
  const ValueId first = apply("Gather", builder.FrameNumbers({per_block, delay + history}), zero);
  const ValueId highest = apply("Add", builder.CountInPass(per_block), builder.Int(history - 1));
  const ValueId places = apply("Min", apply("Max", apply("Sub", sources, first), zero), highest);
  return {graph.Apply("Gather", {joined, places}, {{"axis", int64_t{x.axis}}}),
          {per_block, delay + wait}};
}

}  // namespace

WindowInput PrepareWindowInput(BlockBuilder& builder, const BlockSequence& x, const AxisUse& use,
                               const BlockSize& size) {
  switch (use.kind) {
    case AxisUse::Kind::kTransposed:
      return PrepareTransposed(builder, x, use);
    case AxisUse::Kind::kRepeated:
      return PrepareRepeats(builder, x, use);
    case AxisUse::Kind::kEdge:
    case AxisUse::Kind::kReflected:
      return PrepareBorders(builder, x, use);
    default:
      return PrepareSlidingWindow(builder, x, use, size);
  }
}

}  // namespace gruve
