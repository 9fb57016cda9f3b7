// The order of a value's axes in memory. An operator that keeps the order of its input, and walks
// in it, reads and writes whole vectors, and leaves a transpose to whoever really needs one.

#ifndef GRUVE_GRAPH_LAYOUT_H_
#define GRUVE_GRAPH_LAYOUT_H_

#include "gruve/graph/value.h"

namespace gruve {

// The axes by falling stride, for Transposed(). Those that do not move keep their places.
Shape MemoryOrder(const Dims& dims);

// Copies between values of one rank, walking them as suits their layouts. `from` broadcasts.
Kernel CopyKernel(const Value& from, const Value& to);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LAYOUT_H_
