#ifndef GRUVE_GRAPH_OPS_INDEX_H_
#define GRUVE_GRAPH_OPS_INDEX_H_

#include "gruve/graph/op_context.h"

namespace gruve {

// Converts `index`, which counts from the end if it is negative, to one below `size`.
inline absl::StatusOr<int64_t> ResolveIndex(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    return Invalid("index ", index, " is out of range for an axis of size ", size);
  }
  return index < 0 ? index + size : index;
}

// Returns the second input, which must be int32 or int64, as packed int64.
inline absl::StatusOr<Value> PackedIndices(OpContext& context) {
  if (context.input(1).type != DataType::kInt32) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kInt64));
  }
  return context.Packed(context.input(1), DataType::kInt64);
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_INDEX_H_
