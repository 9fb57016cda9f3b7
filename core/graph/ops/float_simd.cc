#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "gruve/graph/ops/float_kernels.h"
#include "gruve/tensor/strided.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/graph/ops/float_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/kernels/transpose_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// Element (row, i) is at row * row_step + i * step.
template <typename T>
struct StridedMatrix {
  T* data;
  int64_t row_step;
  int64_t step;
};

template <typename T, int N>
HWY_INLINE StridedMatrix<T> MatrixOf(const Block<N>& block, int operand) {
  return {block.first_row.template first<T>(operand), block.row_strides[operand],
          block.first_row.strides[operand]};
}

// `count` must be at least one vector. The last vector of a run overlaps the one before it.
template <bool kRepeats, typename D>
HWY_INLINE void CopyRuns(D d, StridedMatrix<const float> from, StridedMatrix<float> to,
                         int64_t rows, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t row = 0; row < rows; ++row) {
    const float* in = from.data + row * from.row_step;
    float* out = to.data + row * to.row_step;
    for (int64_t next = 0; next < count; next += lanes) {
      const int64_t i = std::min(next, count - lanes);
      hn::StoreU(kRepeats ? hn::Set(d, *in) : hn::LoadU(d, in + i), d, out + i);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Loads a quad from every fourth column.
template <typename D>
HWY_INLINE hn::Vec<D> LoadColumnQuads(D d, const float* in, int64_t step) {
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 2; kHalf >= 4) {
    const hn::Half<D> half;
    return hn::Combine(d, LoadColumnQuads(half, in + kHalf * step, step),
                       LoadColumnQuads(half, in, step));
  } else {
    return hn::LoadU(d, in);
  }
}

// Transposes in tiles of four rows by one vector. It needs from.row_step == 1, to.step == 1, and
// sizes of at least a tile.
template <typename D>
void TransposeTiles(D d, StridedMatrix<const float> from, StridedMatrix<float> to, int64_t rows,
                    int64_t count) {
  // Block the columns, so that their cache lines stay loaded for the next four rows.
  constexpr int64_t kColumns = 64;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  for (int64_t first = 0; first < count; first += kColumns) {
    const int64_t end = std::min(count, first + kColumns);
    for (int64_t next_row = 0; next_row < rows; next_row += 4) {
      const int64_t row = std::min(next_row, rows - 4);
      for (int64_t next = first; next < end; next += kWidth) {
        const int64_t i = std::min(next, count - kWidth);
        hn::Vec<D> tile[4];
        GRUVE_UNROLLED for (int q = 0; q < 4; ++q) tile[q] =
            LoadColumnQuads(d, from.data + row + (i + q) * from.step, from.step);
        TransposeQuads(d, tile);
        GRUVE_UNROLLED for (int q = 0; q < 4; ++q)
            hn::StoreU(tile[q], d, to.data + (row + q) * to.row_step + i);
      }
    }
  }
}
#endif

void CopyFloatBlock(const Block<2>& block) {
  constexpr int64_t kLongRun = 256;
  auto to = MatrixOf<float>(block, 0);
  auto from = MatrixOf<const float>(block, 1);
  int64_t rows = block.rows;
  int64_t count = block.first_row.count;
  const hn::CappedTag<float, 4> narrow;
  if (to.step == 1 && from.step == 1 && count >= kLongRun) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to.data + row * to.row_step, from.data + row * from.row_step,
                  count * sizeof(float));
    }
    return;
  }
  if (to.step == 1 && count >= 4) {
    if (from.step == 1 && count >= kLanes) return CopyRuns<false>(kFloats, from, to, rows, count);
    if (from.step == 1) return CopyRuns<false>(narrow, from, to, rows, count);
    if (from.step == 0) return CopyRuns<true>(narrow, from, to, rows, count);
#if HWY_TARGET != HWY_SCALAR
    if (from.row_step == 1 && rows >= 4) {
      if (count >= 8) return TransposeTiles(hn::CappedTag<float, 8>(), from, to, rows, count);
      return TransposeTiles(narrow, from, to, rows, count);
    }
#endif
  }
  if (count < 4 && rows > count) {
    std::swap(rows, count);
    std::swap(to.step, to.row_step);
    std::swap(from.step, from.row_step);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* in = from.data + row * from.row_step;
    float* out = to.data + row * to.row_step;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) out[i * to.step] = in[i * from.step];
  }
}

using Doubles = hn::ScalableTag<double>;
constexpr Doubles kDoubles;
constexpr hn::Rebind<float, Doubles> kHalves;
constexpr int64_t kDoubleLanes = hn::MaxLanes(kDoubles);

HWY_INLINE hn::Vec<Doubles> Widened(const float* in) {
  return hn::PromoteTo(kDoubles, hn::LoadU(kHalves, in));
}

// Returns the sum of the differences from `centre`, or of their squares.
template <bool kSquares>
HWY_INLINE double Total(const float* in, int64_t count, double centre) {
  const auto centres = hn::Set(kDoubles, centre);
  auto even = hn::Zero(kDoubles);
  auto odd = even;
  int64_t i = 0;
  for (; i + 2 * kDoubleLanes <= count; i += 2 * kDoubleLanes) {
    const auto a = Widened(in + i) - centres;
    const auto b = Widened(in + i + kDoubleLanes) - centres;
    even = even + (kSquares ? a * a : a);
    odd = odd + (kSquares ? b * b : b);
  }
  double total = hn::GetLane(hn::SumOfLanes(kDoubles, even + odd));
  for (; i < count; ++i) total += kSquares ? (in[i] - centre) * (in[i] - centre) : in[i] - centre;
  return total;
}

void AddBlockToTotals(const Block<2>& block) {
  const auto from = MatrixOf<const float>(block, 0);
  const auto to = MatrixOf<double>(block, 1);
  const int64_t count = block.first_row.count;
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* in = from.data + row * from.row_step;
    double* totals = to.data + row * to.row_step;
    if (from.step == 1 && to.step == 0) {
      *totals += Total<false>(in, count, 0);
      continue;
    }
    int64_t i = 0;
    for (; from.step == 1 && to.step == 1 && i + kDoubleLanes <= count; i += kDoubleLanes) {
      hn::StoreU(hn::LoadU(kDoubles, totals + i) + Widened(in + i), kDoubles, totals + i);
    }
    for (; i < count; ++i) totals[i * to.step] += in[i * from.step];
  }
}

std::pair<float, float> StandardizeRun(const float* in, float* out, int64_t count, double epsilon,
                                       bool centred) {
  const auto size = static_cast<double>(count);
  const double mean = centred ? Total<false>(in, count, 0) / size : 0;
  const double factor = 1 / std::sqrt(Total<true>(in, count, mean) / size + epsilon);
  int64_t i = 0;
  for (; i + kDoubleLanes <= count; i += kDoubleLanes) {
    const auto scaled = (Widened(in + i) - hn::Set(kDoubles, mean)) * hn::Set(kDoubles, factor);
    hn::StoreU(hn::DemoteTo(kHalves, scaled), kHalves, out + i);
  }
  for (; i < count; ++i) out[i] = static_cast<float>((in[i] - mean) * factor);
  return {static_cast<float>(mean), static_cast<float>(factor)};
}

// Computes 2^(in * scale), for one vector of doubles.
HWY_INLINE void PowerOfTwoTimes(double scale, const float* in, float* out) {
  const auto set = [](double value) HWY_ATTR { return hn::Set(kDoubles, value); };
  auto exponent = Widened(in) * set(scale);
  // Clamp to just past the range of a float. A NaN passes through.
  exponent = hn::IfThenElse(exponent > set(200), set(200), exponent);
  exponent = hn::IfThenElse(exponent < set(-200), set(-200), exponent);
  const auto whole = (exponent + set(0x1.8p52)) - set(0x1.8p52);
  const auto x = (exponent - whole) * set(std::numbers::ln2);
  // Sum the Taylor series of e^x, which is accurate to 1e-11.
  auto sum = set(1.0 / 362880);
#pragma GCC unroll 9
  for (const double factorial : {40320, 5040, 720, 120, 24, 6, 2, 1, 1}) {
    sum = hn::MulAdd(sum, x, set(1 / factorial));
  }
  // Apply 2^whole as two factors, each within the range of a float.
  const auto rounder = hn::Set(kHalves, kRounder);
  const auto n = hn::DemoteTo(kHalves, whole);
  const auto first = n * hn::Set(kHalves, 0.5F) + rounder;
  const auto second = n - (first - rounder) + rounder;
  const hn::RebindToSigned<decltype(kHalves)> ints;
  const auto factor = [&](auto rounded) HWY_ATTR {
    const auto field = hn::And(hn::BitCast(ints, rounded), hn::Set(ints, 255));
    return hn::BitCast(kHalves, hn::ShiftLeft<23>(field));
  };
  hn::StoreU(hn::DemoteTo(kHalves, sum) * factor(first) * factor(second), kHalves, out);
}

void PowersOfRun(double scale, const float* in, float* out, int64_t count) {
  int64_t i = 0;
  for (; i + kDoubleLanes <= count; i += kDoubleLanes) PowerOfTwoTimes(scale, in + i, out + i);
  if (i == count) return;
  std::array<float, kDoubleLanes> rest{};
  std::copy_n(in + i, count % kDoubleLanes, rest.data());
  PowerOfTwoTimes(scale, rest.data(), rest.data());
  std::copy_n(rest.data(), count % kDoubleLanes, out + i);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(CopyFloatBlock);
HWY_EXPORT(AddBlockToTotals);
HWY_EXPORT(StandardizeRun);
HWY_EXPORT(PowersOfRun);

bool CopyFloats(const Tensor& from, const Tensor& to) {
  return ForEachBlock<2>({&to, &from}, HWY_DYNAMIC_DISPATCH(CopyFloatBlock));
}

bool AddToTotals(const Tensor& in, const Tensor& totals) {
  return ForEachBlock<2>({&in, &totals}, HWY_DYNAMIC_DISPATCH(AddBlockToTotals));
}

void PowersOf(float base, std::span<const float> in, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(PowersOfRun)(std::log2(double{base}), in.data(), out.data(), std::ssize(in));
}

std::pair<float, float> Standardize(std::span<const float> in, float* out, double epsilon,
                                    bool centred) {
  return HWY_DYNAMIC_DISPATCH(StandardizeRun)(in.data(), out, std::ssize(in), epsilon, centred);
}

}  // namespace gruve
#endif
