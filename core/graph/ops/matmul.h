// The matrix products that MatMul, Gemm and Einsum share.

#ifndef GRUVE_GRAPH_OPS_MATMUL_H_
#define GRUVE_GRAPH_OPS_MATMUL_H_

#include "gruve/graph/op_context.h"

namespace gruve {

// Returns the product of two stacks of float32 matrices, whose inner sizes must agree.
absl::StatusOr<Value> EmitProducts(OpContext& context, const Value& a, const Value& b);

// Returns the product of `a` and a weight matrix, which is packed once, with the node's activation
// applied. All rows are multiplied as one batch. `bias` is a weight or absent.
absl::StatusOr<Value> EmitDense(OpContext& context, const Value& a, const Value& matrix,
                                const Value& bias);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_MATMUL_H_
