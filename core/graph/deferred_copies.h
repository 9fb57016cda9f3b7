// Shortens chains of copies while a step's plan is made.
//
// A model that keeps its own history joins it to the new frame, slices the result, and scatters
// that back, so each element is copied many times. Here a copy only records where its elements come
// from. They are copied once, from there, if a kernel or an output needs them.

#ifndef GRUVE_GRAPH_DEFERRED_COPIES_H_
#define GRUVE_GRAPH_DEFERRED_COPIES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "gruve/graph/layout.h"
#include "gruve/graph/value.h"

namespace gruve {

// It handles only float32. The caller must not let a buffer change while IsOrigin holds for it.
class DeferredCopies {
 public:
  // `buffer_bytes` is the size of the buffer of `to`. Each function returns false, and changes
  // nothing, if the buffer is too large to be followed element by element.

  // Records a copy between values of equal rank. `from` may broadcast.
  bool Add(const Value& from, const Value& to, int64_t buffer_bytes);
  // Records that the elements of `input`, a whole buffer, lie at the address that `address` holds.
  bool AddOutside(const Value& input, const Value& address);

  // Returns whether any recorded copy may read the buffer.
  bool IsOrigin(int buffer) const { return origins_.contains(buffer); }

  // These return the copies that put the elements in their own buffer, and forget them: those of
  // one value, or of each buffer from `first_buffer` on.
  void Take(const Value& value, std::vector<StridedCopy>& copies);
  void TakeBuffers(int first_buffer, std::vector<StridedCopy>& copies);

  // Returns the copies that write `value`, packed, to a place outside the arena if they run in
  // order, or nothing if no copy to its buffer is recorded.
  std::vector<StridedCopy> CopiesOut(const Value& value);

 private:
  static constexpr int32_t kInPlace = -1;

  // Where one element is: an index into `sources_`, and an offset there.
  struct Origin {
    int32_t source = kInPlace;
    int32_t offset = 0;
  };
  // A buffer, a constant, or memory outside the arena. It is a StridedCopy without the dims.
  struct Source {
    Value start;
    Value address;
  };
  struct Move {
    Origin from;
    int64_t to;
  };
  using Elements = std::vector<Origin>;

  Elements* Follow(int buffer, int64_t bytes);
  int32_t SourceOf(const Value& value);
  // Returns the origin of each element of `value`, in row-major order. None is kInPlace.
  Elements OriginsOf(const Value& value);
  // Histories that lie side by side all shift alike. One long copy is then faster than many short
  // ones, although later copies must overwrite the gaps. This returns it, and removes its moves.
  std::optional<StridedCopy> TakeCommonShift(std::vector<Move>& moves) const;
  void AppendCopies(std::vector<Move> moves, int buffer, std::vector<StridedCopy>& copies) const;

  // This bounds the time and the memory that planning takes.
  int64_t elements_left_ = 1 << 20;
  std::map<int, Elements> buffers_;
  std::vector<Source> sources_;
  std::map<int, int32_t> source_of_buffer_;
  std::set<int> origins_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_DEFERRED_COPIES_H_
