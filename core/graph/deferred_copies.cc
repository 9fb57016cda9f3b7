#include "gruve/graph/deferred_copies.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace gruve {
namespace {

constexpr int64_t kMaxFollowedElements = 1 << 17;

// Calls visit(offset) for each element of `dims`, in row-major order.
template <typename Visit>
// NOLINTNEXTLINE(misc-no-recursion): the depth is the rank.
void ForEachOffset(const Dims& dims, int64_t offset, const Visit& visit, int axis = 0) {
  if (axis == dims.rank()) return visit(offset);
  for (int64_t index = 0; index < dims.size(axis); ++index)
    ForEachOffset(dims, offset + index * dims.stride(axis), visit, axis + 1);
}

// Evenly spaced elements of one source.
struct CopyBox {
  static constexpr int kMaxRank = 4;

  int32_t source;
  // The size and the two strides of each axis, innermost first. An unused axis is all zeros.
  std::array<std::array<int32_t, 3>, kMaxRank> axes;
  int32_t to;
  int32_t from;

  auto form() const { return std::tie(source, axes); }
};

// Joins boxes of one form that are evenly spaced, along a new axis. They must be sorted.
std::vector<CopyBox> JoinAlong(int axis, const std::vector<CopyBox>& boxes) {
  std::vector<CopyBox> joined;
  for (size_t first = 0, end = 1; first < boxes.size(); first = end++) {
    CopyBox& box = joined.emplace_back(boxes[first]);
    if (end == boxes.size()) break;
    const int32_t to_step = boxes[end].to - box.to;
    const int32_t from_step = boxes[end].from - box.from;
    while (end < boxes.size() && boxes[end].form() == box.form() &&
           boxes[end].to - boxes[end - 1].to == to_step &&
           boxes[end].from - boxes[end - 1].from == from_step) {
      ++end;
    }
    if (end - first > 1) box.axes[axis] = {static_cast<int32_t>(end - first), to_step, from_step};
  }
  return joined;
}

}  // namespace

DeferredCopies::Elements* DeferredCopies::Follow(int buffer, int64_t bytes) {
  if (const auto found = buffers_.find(buffer); found != buffers_.end()) return &found->second;
  const int64_t count = bytes / int64_t{sizeof(float)};
  if (count > std::min(kMaxFollowedElements, elements_left_)) return nullptr;
  elements_left_ -= count;
  return &buffers_.emplace(buffer, count).first->second;
}

int32_t DeferredCopies::SourceOf(const Value& value) {
  const auto next = static_cast<int32_t>(sources_.size());
  // Offsets count from a constant's view, since its storage may be too large for them.
  if (value.is_constant()) {
    sources_.push_back({value});
    return next;
  }
  origins_.insert(value.buffer);
  const auto [entry, is_new] = source_of_buffer_.emplace(value.buffer, next);
  if (is_new) sources_.push_back({Value{.buffer = value.buffer}});
  return entry->second;
}

DeferredCopies::Elements DeferredCopies::OriginsOf(const Value& value) {
  const auto found = value.is_constant() ? buffers_.end() : buffers_.find(value.buffer);
  int32_t own = kInPlace;
  Elements origins;
  origins.reserve(value.element_count());
  ForEachOffset(value.dims, value.is_constant() ? 0 : value.offset, [&](int64_t offset) {
    if (found != buffers_.end() && found->second[offset].source != kInPlace)
      return origins.push_back(found->second[offset]);
    if (own == kInPlace) own = SourceOf(value);
    origins.push_back({own, static_cast<int32_t>(offset)});
  });
  return origins;
}

bool DeferredCopies::Add(const Value& from, const Value& to, int64_t buffer_bytes) {
  const std::optional<Dims> repeated = from.dims.BroadcastTo(to.shape());
  if (from.type != DataType::kFloat32 || to.type != DataType::kFloat32 || !repeated ||
      from.buffer == to.buffer || IsOrigin(to.buffer) || to.element_count() > elements_left_) {
    return false;
  }
  Elements* const elements = Follow(to.buffer, buffer_bytes);
  if (elements == nullptr) return false;
  elements_left_ -= to.element_count();
  const Elements origins = OriginsOf(from.View(*repeated));
  auto next = origins.begin();
  ForEachOffset(to.dims, to.offset, [&](int64_t offset) { (*elements)[offset] = *next++; });
  return true;
}

bool DeferredCopies::AddOutside(const Value& input, const Value& address) {
  Elements* const elements =
      input.type == DataType::kFloat32 ? Follow(input.buffer, input.byte_count()) : nullptr;
  if (elements == nullptr) return false;
  Origin next = {static_cast<int32_t>(sources_.size()), 0};
  sources_.push_back({Value(), address});
  for (Origin& element : *elements) element = {next.source, next.offset++};
  return true;
}

void DeferredCopies::Take(const Value& value, std::vector<StridedCopy>& copies) {
  const auto found = value.is_constant() ? buffers_.end() : buffers_.find(value.buffer);
  if (found == buffers_.end()) return;
  Elements& elements = found->second;
  // A view that repeats its elements can be far larger than its buffer.
  const bool repeats = value.element_count() > std::ssize(elements);
  std::vector<Move> moves;
  ForEachOffset(repeats ? Dims::Of(std::ssize(elements)) : value.dims, repeats ? 0 : value.offset,
                [&](int64_t offset) {
                  if (elements[offset].source != kInPlace)
                    moves.push_back({std::exchange(elements[offset], {}), offset});
                });
  if (moves.size() == elements.size()) buffers_.erase(found);
  AppendCopies(std::move(moves), value.buffer, copies);
}

void DeferredCopies::TakeBuffers(int first_buffer, std::vector<StridedCopy>& copies) {
  for (auto next = buffers_.lower_bound(first_buffer); next != buffers_.end();
       next = buffers_.lower_bound(first_buffer)) {
    const int buffer = next->first;
    Take({.dims = Dims::Of(std::ssize(next->second)), .buffer = buffer}, copies);
    buffers_.erase(buffer);
  }
  if (first_buffer == 0) origins_.clear();
}

std::vector<StridedCopy> DeferredCopies::CopiesOut(const Value& value) {
  std::vector<StridedCopy> copies;
  if (value.is_constant() || !buffers_.contains(value.buffer) ||
      value.element_count() > kMaxFollowedElements)
    return copies;
  std::vector<Move> moves;
  for (const Origin& origin : OriginsOf(value)) moves.push_back({origin, std::ssize(moves)});
  if (const std::optional<StridedCopy> shift = TakeCommonShift(moves)) copies.push_back(*shift);
  AppendCopies(std::move(moves), /*buffer=*/-1, copies);
  return copies;
}

std::optional<StridedCopy> DeferredCopies::TakeCommonShift(std::vector<Move>& moves) const {
  const auto shift_of = [](const Move& move) {
    return std::pair(move.from.source, move.from.offset - move.to);
  };
  if (moves.empty()) return std::nullopt;
  // Boyer and Moore's vote finds the shift of a majority, if there is one.
  auto common = shift_of(moves[0]);
  int64_t lead = 0;
  for (const Move& move : moves) {
    if (lead == 0) common = shift_of(move);
    lead += shift_of(move) == common ? 1 : -1;
  }
  const auto is_common = [&](const Move& move) { return shift_of(move) == common; };
  const Move first = *std::ranges::find_if(moves, is_common);
  const Dims span =
      Dims::Of(std::find_if(moves.rbegin(), moves.rend(), is_common)->to + 1 - first.to);
  if (2 * std::ranges::count_if(moves, is_common) <= span.size()) return std::nullopt;
  std::erase_if(moves, is_common);
  const Source& source = sources_[common.first];
  return StridedCopy(source.start.View(span, first.from.offset), {.dims = span, .offset = first.to},
                     source.address);
}

void DeferredCopies::AppendCopies(std::vector<Move> moves, int buffer,
                                  std::vector<StridedCopy>& copies) const {
  std::ranges::sort(moves, {},
                    [](const Move& move) { return std::pair(move.from.source, move.to); });
  std::vector<CopyBox> boxes;
  boxes.reserve(moves.size());
  for (const auto& [from, to] : moves)
    boxes.push_back({from.source, {}, static_cast<int32_t>(to), from.offset});
  for (int axis = 0; axis < CopyBox::kMaxRank; ++axis) {
    boxes = JoinAlong(axis, boxes);
    std::ranges::stable_sort(boxes, {}, &CopyBox::form);
  }
  for (const CopyBox& box : boxes) {
    const Source& source = sources_[box.source];
    Dims to = Dims::Scalar();
    Dims from = Dims::Scalar();
    for (const auto& [size, to_step, from_step] : box.axes) {
      if (size == 0) continue;
      to = to.By(size, to_step);
      from = from.By(size, from_step);
    }
    copies.emplace_back(source.start.View(from, box.from),
                        Value{.dims = to, .offset = box.to, .buffer = buffer}, source.address);
  }
}

}  // namespace gruve
