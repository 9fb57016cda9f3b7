// SIMD code for the small operators. Tensors are float32 unless stated otherwise, and a result
// never depends on its address.

#ifndef GRUVE_GRAPH_OPS_FLOAT_KERNELS_H_
#define GRUVE_GRAPH_OPS_FLOAT_KERNELS_H_

#include <span>
#include <utility>

#include "gruve/tensor/tensor.h"

namespace gruve {

// Works like Copy, but is fast for short runs and for transposes of the two innermost axes. Returns
// false if `from` does not broadcast to `to`.
bool CopyFloats(const Tensor& from, const Tensor& to);

// Adds each element of `in` to the float64 total that broadcasts to it. Returns false if the shapes
// do not broadcast.
bool AddToTotals(const Tensor& in, const Tensor& totals);

// Computes base^in, for a finite base above 0 other than 1. It works in float64, so that a power
// which a float can hold is exact. The spans have one size, and are the same or do not overlap.
void PowersOf(float base, std::span<const float> in, std::span<float> out);

// Writes (in - mean) / deviation, and returns the mean (0 unless `centred`) and 1/deviation.
std::pair<float, float> Standardize(std::span<const float> in, float* out, double epsilon,
                                    bool centred);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_FLOAT_KERNELS_H_
