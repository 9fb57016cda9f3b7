// The operator table. To add an operator, list it in the constant of an existing file, or write a
// new file in this folder and add its constant here.

#ifndef GRUVE_GRAPH_OPS_TABLE_H_
#define GRUVE_GRAPH_OPS_TABLE_H_

#include <initializer_list>

#include "gruve/graph/operator.h"

#define GRUVE_FOR_EACH_OPERATOR_FILE(X) \
  X(kActivationOperators)               \
  X(kArithmeticOperators)               \
  X(kCastOperators)                     \
  X(kConcatOperators)                   \
  X(kControlOperators)                  \
  X(kConvOperators)                     \
  X(kCumulativeSumOperators)            \
  X(kEinsumOperators)                   \
  X(kElementIndexOperators)             \
  X(kExpandOperators)                   \
  X(kFourierOperators)                  \
  X(kGatherOperators)                   \
  X(kLogicOperators)                    \
  X(kMatMulOperators)                   \
  X(kMoveAxisOperators)                 \
  X(kNormalizationOperators)            \
  X(kPadOperators)                      \
  X(kPoolOperators)                     \
  X(kQuantizeOperators)                 \
  X(kRangeOperators)                    \
  X(kRecurrentOperators)                \
  X(kReduceOperators)                   \
  X(kReshapeOperators)                  \
  X(kResizeOperators)                   \
  X(kReverseOperators)                  \
  X(kScatterOperators)                  \
  X(kShapeOperators)                    \
  X(kSliceOperators)                    \
  X(kSoftmaxOperators)                  \
  X(kSpectralWeightOperators)           \
  X(kTopKOperators)                     \
  X(kTransposeOperators)                \
  X(kUnaryOperators)

namespace gruve {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name of a declaration.
#define GRUVE_DECLARE_OPERATORS(name) extern const std::initializer_list<Operator> name;
GRUVE_FOR_EACH_OPERATOR_FILE(GRUVE_DECLARE_OPERATORS)
#undef GRUVE_DECLARE_OPERATORS

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_TABLE_H_
