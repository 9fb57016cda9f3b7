#include <type_traits>

#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/elementwise_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/tensor/elementwise_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <Arithmetic kOperation, typename V>
HWY_INLINE V Combined(V a, V b) {
  using enum Arithmetic;
  if constexpr (kOperation == kAdd) return hn::Add(a, b);
  if constexpr (kOperation == kSub) return hn::Sub(a, b);
  if constexpr (kOperation == kMultiply) return hn::Mul(a, b);
  if constexpr (kOperation == kDiv) return hn::Div(a, b);
  if constexpr (kOperation == kAbsMin || kOperation == kAbsMax) {
    a = hn::Abs(a);
    b = hn::Abs(b);
  }
  // What hn::Min and hn::Max do with NaN depends on the instruction set.
  const auto wins = kOperation == kMin || kOperation == kAbsMin ? hn::Lt(a, b) : hn::Gt(a, b);
  return hn::IfThenElse(hn::Or(wins, hn::IsNaN(a)), a, b);
}

// Combines whole vectors from index `i` on, and returns the first index that is left. An operand
// that is not an array is a broadcast scalar.
template <Arithmetic kOperation, bool kArrayA, bool kArrayB, typename D>
HWY_INLINE int64_t CombineVectors(D d, const float* a, const float* b, float* out, int64_t i,
                                  int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto fixed = hn::Set(d, kArrayA ? *b : *a);
  const auto combine = [&](int64_t at) HWY_ATTR {
    hn::StoreU(Combined<kOperation>(kArrayA ? hn::LoadU(d, a + at) : fixed,
                                    kArrayB ? hn::LoadU(d, b + at) : fixed),
               d, out + at);
  };
  // Each iteration does two vectors. With one, the speed varied twofold from build to build.
  if constexpr (std::is_same_v<D, hn::ScalableTag<float>>) {
    for (; i + 2 * lanes <= count; i += 2 * lanes) {
      combine(i);
      combine(i + lanes);
    }
  }
  for (; i + lanes <= count; i += lanes) combine(i);
  return i;
}

// The end of a row is done with narrower vectors. An overlapping full vector would combine some
// elements twice, which is wrong when the output is also an input.
template <Arithmetic kOperation, bool kArrayA, bool kArrayB>
void CombineContiguous(const Block<3>& block) {
  // Read once, since a vector store may alias anything.
  const int64_t count = block.first_row.count;
  const int64_t rows = block.rows;
  const int64_t steps[] = {block.row_strides[0], block.row_strides[1], block.row_strides[2]};
  float* const firsts[] = {block.first_row.first<float>(0), block.first_row.first<float>(1),
                           block.first_row.first<float>(2)};
  for (int64_t row = 0; row < rows; ++row) {
    float* out = firsts[0] + row * steps[0];
    const float* a = firsts[1] + row * steps[1];
    const float* b = firsts[2] + row * steps[2];
    int64_t i =
        CombineVectors<kOperation, kArrayA, kArrayB>(hn::ScalableTag<float>(), a, b, out, 0, count);
    if (i == count) continue;
    i = CombineVectors<kOperation, kArrayA, kArrayB>(hn::CappedTag<float, 4>(), a, b, out, i,
                                                     count);
    CombineVectors<kOperation, kArrayA, kArrayB>(hn::CappedTag<float, 1>(), a, b, out, i, count);
  }
}

template <Arithmetic kOperation>
void CombineScattered(const Block<3>& block) {
  const hn::CappedTag<float, 1> d;
  for (int64_t row = 0; row < block.rows; ++row) {
    const Run<3> run = block.row(row);
    for (int64_t i = 0; i < run.count; ++i) {
      run.at<float>(0, i) = hn::GetLane(Combined<kOperation>(hn::LoadU(d, &run.at<float>(1, i)),
                                                             hn::LoadU(d, &run.at<float>(2, i))));
    }
  }
}

template <Arithmetic kOperation>
void CombineBlock(const Block<3>& block) {
  // If the rows are too short for any vector, loop over the columns instead.
  const bool transpose = block.first_row.count < 4 && block.rows > block.first_row.count;
  if (transpose) return CombineBlock<kOperation>(block.Transposed());
  const auto [out, a, b] = block.first_row.strides;
  if (out == 1 && a == 1 && b == 1) return CombineContiguous<kOperation, true, true>(block);
  if (out == 1 && a == 1 && b == 0) return CombineContiguous<kOperation, true, false>(block);
  if (out == 1 && a == 0 && b == 1) return CombineContiguous<kOperation, false, true>(block);
  CombineScattered<kOperation>(block);
}

void CombineFloatsKernel(Arithmetic operation, const Block<3>& block) {
  using enum Arithmetic;
  static constexpr std::array kKernels = {
      CombineBlock<kAdd>, CombineBlock<kSub>, CombineBlock<kMultiply>, CombineBlock<kDiv>,
      CombineBlock<kMin>, CombineBlock<kMax>, CombineBlock<kAbsMin>,   CombineBlock<kAbsMax>};
  kKernels[static_cast<int>(operation)](block);
}

template <typename D>
HWY_INLINE bool VectorsAreFinite(D d, const float* values, size_t count) {
  // A finite value times zero is zero, and any other gives NaN, which the OR keeps.
  auto products = hn::Zero(d);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    products = hn::Or(products, hn::Mul(hn::LoadU(d, values + i), hn::Zero(d)));
  }
  return hn::AllFalse(d, hn::IsNaN(products));
}

bool AllFiniteKernel(const float* values, size_t count) {
  const hn::ScalableTag<float> d;
  const size_t whole = count - count % hn::Lanes(d);
  return VectorsAreFinite(d, values, whole) &&
         VectorsAreFinite(hn::CappedTag<float, 1>(), values + whole, count - whole);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(CombineFloatsKernel);
HWY_EXPORT(AllFiniteKernel);

void CombineFloats(Arithmetic operation, const Block<3>& block) {
  HWY_DYNAMIC_DISPATCH(CombineFloatsKernel)(operation, block);
}

bool AllFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(AllFiniteKernel)(values.data(), values.size());
}

}  // namespace gruve
#endif
