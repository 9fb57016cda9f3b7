#include "gruve/graph/stream/time_tag.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace gruve {
namespace {

// The axis is still followed after an obstacle, so that the model can say where its time is.
TagResult Blocked(const AxisUse& use, std::string obstacle) {
  const auto kind = use.output_axis >= 0 ? TimeTag::Kind::kFrames : TimeTag::Kind::kLost;
  return {{.kind = kind, .axis = std::max(use.output_axis, 0)}, std::move(obstacle)};
}

// Returns the axes of size 1 that have `stride` elements inside them.
Shape UnitAxesAt(const Dims& dims, int64_t stride) {
  Shape axes;
  for (int axis = 0; axis < dims.rank(); ++axis) {
    if (dims.size(axis) == 1 && dims.CountBetween(axis, dims.rank()) == stride)
      axes.push_back(axis);
  }
  return axes;
}

TagResult ApplyReshape(const TagQuery& query) {
  const auto& [in, out] = std::tie(query.in, query.out);
  TimeTag tag = query.tag;
  const int64_t length = tag.lead + query.frames + tag.trail;
  const int64_t stride = tag.inner * in.CountBetween(tag.axis + 1, in.rank());
  if (in.element_count() == 0) return Blocked(query.use, "reshapes an empty tensor");

  // A single frame could be any axis of size 1 in its place, so it keeps its order among them.
  if (const Shape choices = UnitAxesAt(out, stride); length == 1 && !choices.empty()) {
    const Shape before = UnitAxesAt(in, stride);
    const size_t order = std::ranges::find(before, tag.axis) - before.begin();
    tag.axis = static_cast<int>(choices[std::min(order, choices.size() - 1)]);
    tag.outer = tag.inner = 1;
    return {.tag = tag, .guessed = choices.size() > 1};
  }
  for (int axis = 0; axis < out.rank(); ++axis) {
    const int64_t inside = out.CountBetween(axis + 1, out.rank());
    if (stride % inside != 0 || inside * out.size(axis) % (stride * length) != 0) continue;
    tag.axis = axis;
    tag.inner = stride / inside;
    tag.outer = out.size(axis) / (tag.inner * length);
    return {tag};
  }
  return Blocked(query.use, "splits the time axis");
}

// Windows, slices and joins all add frames to the ends, or take them off.
TagResult ApplyEnds(const TagQuery& query, int64_t lead_change, int64_t trail_change) {
  TimeTag tag = query.tag;
  tag.axis = query.use.output_axis;
  if (query.use.before != query.short_use.before || query.use.after != query.short_use.after) {
    return Blocked(query.use, "depends on the number of frames");
  }
  if (query.use.before == 0 && query.use.after == 0 && query.use.reach == 0) return {tag};
  if (tag.is_merged()) return Blocked(query.use, "runs along an axis that time is merged into");

  tag.uniform = false;
  tag.trail += trail_change;
  // Cutting real frames off the end delays the rest, which uses up lead.
  tag.lead += lead_change + std::min<int64_t>(tag.trail, 0);
  tag.trail = std::max<int64_t>(tag.trail, 0);
  if (tag.lead >= 0) return {tag};
  if (query.use.kind == AxisUse::Kind::kSlice) return Blocked(query.use, "drops frames");
  return Blocked(query.use, absl::StrCat("looks ", -tag.lead, tag.lead == -1 ? " frame" : " frames",
                                         " ahead"));
}

TagResult ApplySlice(const TagQuery& query) {
  const auto& [tag, use] = std::tie(query.tag, query.use);
  TagResult shifted = Blocked(use, "takes a frame other than the last");
  if (use.output_axis >= 0) shifted = ApplyEnds(query, -use.before, -use.after);
  if (shifted.obstacle.empty()) return shifted;

  // A step may have just one frame, so only that one and the lead are at hand.
  const int64_t frames_back = query.in.size(tag.axis) - use.before - tag.trail;
  const bool from_the_end = use.after == query.short_use.after &&
                            use.before - query.short_use.before == query.extra_frames;
  if (!from_the_end || tag.is_merged() || use.after < tag.trail) return shifted;
  if (frames_back > tag.lead + 1) return Blocked(use, "takes frames other than the last");
  return {{.kind = TimeTag::Kind::kSummary}};
}

}  // namespace

TagResult ApplyAxisUse(const TagQuery& query) {
  const AxisUse& use = query.use;
  TimeTag tag = query.tag;
  switch (use.kind) {
    case AxisUse::Kind::kMixed:
      break;
    case AxisUse::Kind::kFrameWise:
      tag.axis = use.output_axis;
      return {tag};
    case AxisUse::Kind::kReshape:
      return ApplyReshape(query);
    case AxisUse::Kind::kSlice:
      return ApplySlice(query);
    case AxisUse::Kind::kWindow:
    case AxisUse::Kind::kConcat:
      if (use.before != 0 && tag.is_padded()) return Blocked(use, "pads frames a second time");
      return ApplyEnds(query, use.before - use.reach, use.after);
    case AxisUse::Kind::kRecurrent:
      if (tag.is_merged()) return Blocked(use, "runs along an axis that time is merged into");
      if (tag.is_padded()) return Blocked(use, "runs over padding as well as frames");
      return {{.kind = TimeTag::Kind::kFrames, .axis = use.output_axis}};
  }
  return Blocked(use, use.reason != nullptr ? use.reason : "mixes frames from different times");
}

}  // namespace gruve
