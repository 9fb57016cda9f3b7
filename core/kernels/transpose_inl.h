// Transposes of 4×4 floats within SIMD vectors.

// Highway includes this once for each instruction set.
#if defined(GRUVE_KERNELS_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_KERNELS_TRANSPOSE_INL_H_
#undef GRUVE_KERNELS_TRANSPOSE_INL_H_
#else
#define GRUVE_KERNELS_TRANSPOSE_INL_H_
#endif

#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
// A quad is 128 bits of a vector. This transposes the matrix that each quad of the four makes.
template <typename D>
HWY_INLINE void TransposeQuads(D d, hn::Vec<D> (&rows)[4]) {
  const auto even_low = hn::InterleaveLower(d, rows[0], rows[2]);
  const auto even_high = hn::InterleaveUpper(d, rows[0], rows[2]);
  const auto odd_low = hn::InterleaveLower(d, rows[1], rows[3]);
  const auto odd_high = hn::InterleaveUpper(d, rows[1], rows[3]);
  rows[0] = hn::InterleaveLower(d, even_low, odd_low);
  rows[1] = hn::InterleaveUpper(d, even_low, odd_low);
  rows[2] = hn::InterleaveLower(d, even_high, odd_high);
  rows[3] = hn::InterleaveUpper(d, even_high, odd_high);
}
#endif

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_KERNELS_TRANSPOSE_INL_H_
