// Vector code for the small operators. Tensors are float32 unless it is said otherwise, and a
// result never depends on its place in memory.

#ifndef GRUVE_GRAPH_OPS_FLOAT_KERNELS_H_
#define GRUVE_GRAPH_OPS_FLOAT_KERNELS_H_

#include <span>
#include <utility>

#include "gruve/tensor/tensor.h"

namespace gruve {

// As Copy, but quick where runs are short or the two innermost axes change places. False if `from`
// does not broadcast to `to`.
bool CopyFloats(const Tensor& from, const Tensor& to);

// Adds each element of `in` to the float64 total that broadcasts to it. False if none does.
bool AddToTotals(const Tensor& in, const Tensor& totals);

// out = base^in, for a finite base above 0 other than 1. It is computed in float64, so that a power
// which a float can hold is exact. The spans are of one size, and either the same or apart.
void PowersOf(float base, std::span<const float> in, std::span<float> out);

// Writes `in` less its mean, if `centred`, and over its deviation. Returns the mean and
// 1/deviation.
std::pair<float, float> Standardize(std::span<const float> in, float* out, double epsilon,
                                    bool centred);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_FLOAT_KERNELS_H_
