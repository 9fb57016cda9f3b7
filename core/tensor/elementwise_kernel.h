// The interface between elementwise.cc and its SIMD code in elementwise_simd.cc.

#ifndef GRUVE_TENSOR_ELEMENTWISE_KERNEL_H_
#define GRUVE_TENSOR_ELEMENTWISE_KERNEL_H_

#include "gruve/tensor/strided.h"

namespace gruve {

enum class Arithmetic : uint8_t { kAdd, kSub, kMultiply, kDiv, kMin, kMax, kAbsMin, kAbsMax };

// Applies `operation` to operands 1 and 2, and writes operand 0. All are float32.
void CombineFloats(Arithmetic operation, const Block<3>& block);

}  // namespace gruve

#endif  // GRUVE_TENSOR_ELEMENTWISE_KERNEL_H_
