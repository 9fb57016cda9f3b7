// Products with int8 weights. Each row of inputs is rounded to 16 bits, 512 values at a time, so
// the error is nearly all the weights'. The sums of such a block are exact integers.

#include <algorithm>
#include <array>

#include "gruve/kernels/dot_kernel.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/kernels/dot_int8_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/kernels/dot_int8_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockDepth = 512;
constexpr float kInputLimit = 32767;
static_assert(kBlockDepth * 127 * 32768 <= INT32_MAX);
constexpr int64_t kBlockRows = 36;
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 ? 6 : 3;

// Up to kBlockDepth values of up to kBlockRows input rows, quantised to 16 bits and zero-padded.
struct RoundedRows {
  HWY_ALIGN std::array<int16_t, kBlockRows * kBlockDepth> values;
  std::array<float, kBlockRows> scales;  // NaN for a row that is not finite.
  int64_t count;
  int64_t depth;
};

void RoundRow(const float* from, int64_t step, int64_t row, RoundedRows& rounded) {
  const int64_t depth = rounded.depth;
  const int64_t padded = (depth + kMaxLanes - 1) & -kMaxLanes;
  HWY_ALIGN std::array<float, kBlockDepth> copy;
  if (step != 1 || padded != depth) {
    for (int64_t i = 0; step != 1 && i < depth; ++i) copy[i] = from[i * step];
    if (step == 1) std::copy_n(from, depth, copy.data());
    std::fill_n(copy.data() + depth, padded - depth, 0.0F);
    from = copy.data();
  }
  // As integers, magnitudes keep their order, and infinity and NaN come last.
  Ints most = hn::Zero(kInts);
  for (int64_t i = 0; i < padded; i += kLanes) {
    most = hn::Max(most, hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, from + i))));
  }
  const float limit = hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kInts, most)));
  rounded.scales[row] = limit / kInputLimit + limit * 0;
  const Vec inverse = Splat(limit > 1e-30F ? kInputLimit / limit : 0);
  const hn::Rebind<int16_t, Floats> shorts;
  for (int64_t i = 0; i < padded; i += kLanes) {
    hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(hn::LoadU(kFloats, from + i) * inverse)), shorts,
               &rounded.values[row * kBlockDepth + i]);
  }
}

// The weights and results of the columns that a tile computes, for one RoundedRows.
struct Int8Columns {
  const float* weights;
  int64_t step;
  int64_t panel_stride;
  const float* scales;
  const float* start;  // The bias, or the partial results of earlier blocks.
  int64_t start_stride;
  float* out;
  int64_t out_stride;
};

template <bool kVnni, int kRows, int kWidth>
HWY_NOINLINE void RunInt8Tile(const RoundedRows& rows, const Int8Columns& columns, int64_t row) {
  Sums<kVnni> sums[kRows][kWidth];
  GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
    GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) sums[r][v].Clear();
  }
  const float* weights = columns.weights;
  const int16_t* in = &rows.values[row * kBlockDepth];
  for (const int16_t* end = in + rows.depth; in < end; in += 4, weights += columns.step) {
    GRUVE_UNROLLED for (int half = 0; half < 2; ++half) {
      // The inputs stay in registers, and the weights pass through one.
      Pairs x[kRows];
      GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) x[r] =
          SplatPair(in + r * kBlockDepth + 2 * half);
      GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) {
        const Pairs w = WidenPairs(
            weights + v / kPanelVectors * columns.panel_stride + v % kPanelVectors * kLanes, half);
        GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v].Add(x[r], w);
      }
    }
  }
  GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
    const float* start = columns.start + (row + r) * columns.start_stride;
    float* out = columns.out + (row + r) * columns.out_stride;
    GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) {
      const Ints total = sums[r][v].Total();
      const Vec scale =
          hn::LoadU(kFloats, columns.scales + v * kLanes) * Splat(rows.scales[row + r]);
      hn::StoreU(
          hn::MulAdd(hn::ConvertTo(kFloats, total), scale, hn::LoadU(kFloats, start + v * kLanes)),
          kFloats, out + v * kLanes);
    }
  }
}

template <bool kVnni, int kWidth>
HWY_INLINE void RunInt8Columns(const RoundedRows& rows, const Int8Columns& columns) {
  int64_t row = 0;
  for (; row + kTileRows <= rows.count; row += kTileRows) {
    RunInt8Tile<kVnni, kTileRows, kWidth>(rows, columns, row);
  }
  for (; row + 2 <= rows.count; row += 2) RunInt8Tile<kVnni, 2, kWidth>(rows, columns, row);
  if (row < rows.count) RunInt8Tile<kVnni, 1, kWidth>(rows, columns, row);
}

// Adds the terms from matrix row `first` on to the results at `out`.
template <bool kVnni>
void RunInt8Block(const RoundedRows& rows, const PanelView& panels, int64_t first, float* out,
                  int64_t out_stride, bool backward) {
  // A lone row takes four panels at once, for enough sums to keep the CPU busy.
  constexpr int kTwoPanels = 2 * kPanelVectors;
  constexpr int kFourPanels = 4 * kPanelVectors;
  const int64_t group = rows.count == 1 ? kFourPanels : kPanelVectors;
  const int64_t count = (panels.vectors + group - 1) / group;
  const int64_t vector_stride = (panels.depth + 3) / 4 * kLanes;
  const bool fresh = first == 0 && panels.bias != nullptr;
  const auto columns = [&](int64_t vector) -> Int8Columns {
    const int64_t panel_start = vector / kPanelVectors * kPanelVectors;
    const int64_t step = std::min<int64_t>(kPanelVectors, panels.vectors - panel_start) * kLanes;
    const int64_t column = vector * kLanes;
    return {.weights = panels.weights + panel_start * vector_stride + first / 4 * step +
                       (vector - panel_start) * kLanes,
            .step = step,
            .panel_stride = kPanelVectors * vector_stride,
            .scales = panels.scales + column,
            .start = (fresh ? panels.bias : out) + column,
            .start_stride = fresh ? 0 : out_stride,
            .out = out + column,
            .out_stride = out_stride};
  };
  for (int64_t done = 0; done < count; ++done) {
    int64_t vector = (backward ? count - 1 - done : done) * group;
    const int64_t end = std::min(vector + group, panels.vectors);
    if (end - vector == kFourPanels) {
      RunInt8Tile<kVnni, 1, kFourPanels>(rows, columns(vector), 0);
      continue;
    }
    if (end - vector >= kTwoPanels) {
      RunInt8Tile<kVnni, 1, kTwoPanels>(rows, columns(vector), 0);
      vector += kTwoPanels;
    }
    for (; vector + kPanelVectors <= end; vector += kPanelVectors) {
      RunInt8Columns<kVnni, kPanelVectors>(rows, columns(vector));
    }
    for (; vector < end; ++vector) RunInt8Columns<kVnni, 1>(rows, columns(vector));
  }
}

template <bool kVnni>
void MultiplyInt8(const ProductRows& rows, const PanelView& panels, bool backward) {
  RoundedRows rounded;
  for (int64_t row = 0; row < rows.count; row += kBlockRows) {
    rounded.count = std::min(kBlockRows, rows.count - row);
    for (int64_t first = 0; first == 0 || first < panels.depth; first += kBlockDepth) {
      rounded.depth = std::min(kBlockDepth, panels.depth - first);
      for (int64_t i = 0; i < rounded.count; ++i) {
        RoundRow(rows.in[row + i] + first * rows.in_step, rows.in_step, i, rounded);
      }
      RunInt8Block<kVnni>(rounded, panels, first, rows.out + row * rows.out_stride, rows.out_stride,
                          backward);
    }
  }
}

#if HWY_TARGET <= HWY_AVX2
bool HasVnni() {
  constexpr bool kWide = HWY_TARGET <= HWY_AVX3;
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (__get_cpuid_count(7, kWide ? 0 : 1, &a, &b, &c, &d) == 0) return false;
  return (kWide ? c >> 11 & 1 : a >> 4 & 1) != 0;  // AVX512_VNNI, or AVX-VNNI.
}

// Checks at run time that the VNNI kernel gives the same bits as the plain one, as it must.
bool VnniAgrees() {
  constexpr int64_t kDepth = 8;
  constexpr int64_t kColumns = (7 * kPanelVectors + 1) * kLanes;
  constexpr int64_t kRows = kTileRows + 2;
  HWY_ALIGN std::array<float, kDepth / 4 * kColumns> weights;
  std::array<float, kColumns> ramp;
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = (i % 2 == 0 ? 0.37F : -1.91F) * i;
  for (int64_t i = 0; i < kColumns; ++i) ramp[i] = i - 5.5F;
  std::array<const float*, kRows> in;
  for (int64_t i = 0; i < kRows; ++i) in[i] = &ramp[i];
  const PanelView panels = {weights.data(), kDepth, kColumns / kLanes, ramp.data(), ramp.data()};
  for (const int64_t rows : {int64_t{1}, kRows}) {
    std::array<float, kRows * kColumns> plain{}, vnni{};
    MultiplyInt8<false>({in.data(), 1, rows, plain.data(), kColumns}, panels, false);
    MultiplyInt8<true>({in.data(), 1, rows, vnni.data(), kColumns}, panels, false);
    if (plain != vnni) return false;
  }
  return true;
}

DotKernel::Multiply* TargetInt8Multiply() {
  static const bool vnni = HasVnni() && VnniAgrees();
  return vnni ? MultiplyInt8<true> : MultiplyInt8<false>;
}
#else
DotKernel::Multiply* TargetInt8Multiply() { return MultiplyInt8<false>; }
#endif

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetInt8Multiply);

DotKernel::Multiply* BestInt8Multiply() { return HWY_DYNAMIC_DISPATCH(TargetInt8Multiply)(); }

}  // namespace gruve
#endif
