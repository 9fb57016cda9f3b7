// The order of a value's axes in memory. An operator that keeps its input's order reads and writes
// whole vectors, and leaves transposing to the operators that need it.

#ifndef GRUVE_GRAPH_LAYOUT_H_
#define GRUVE_GRAPH_LAYOUT_H_

#include "gruve/graph/value.h"

namespace gruve {

// Returns the axes by falling stride, for Transposed(). Axes of size 1 or stride 0 stay put.
Shape MemoryOrder(const Dims& dims);

// Returns a kernel that copies between values of equal rank. `from` may broadcast.
Kernel CopyKernel(const Value& from, const Value& to);

// A copy of float32 between values of one shape, either of which may lie outside the arena. Such a
// value has no buffer.
class StridedCopy {
 public:
  // `address` is absent, or else holds each row's address of the memory that `from` is a view of.
  StridedCopy(const Value& from, const Value& to, Value address);

  // Returns the buffer that must be kept for it, or -1.
  int read_buffer() const { return address_.is_present() ? address_.buffer : from_.buffer; }
  int written_buffer() const { return to_.buffer; }

  // Copies every row within the arena.
  void Run(const Rows& rows) const;
  // Copies one row. `start` is the memory that `to` is a view of.
  void RunRow(const Rows& rows, int64_t row, float* start) const;

 private:
  Value from_;
  Value to_;
  Value address_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_LAYOUT_H_
