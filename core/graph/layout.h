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

}  // namespace gruve

#endif  // GRUVE_GRAPH_LAYOUT_H_
