// Products with int8 weights. Each row of inputs is rounded to 16 bits, 512 values at a time, so
// the error is nearly all the weights'. The sums of such a block are exact integers.

#include <algorithm>
#include <array>
#include <cstring>

#include "gruve/tensor/dot_kernel.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/tensor/dot_int8_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockDepth = 512;
constexpr float kInputLimit = 32767;
static_assert(kBlockDepth * 127 * 32768 <= INT32_MAX);
constexpr int64_t kBlockRows = 36;
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 ? 6 : 3;
constexpr int64_t kPrefetchFloats = 256;

using Ints = hn::Vec<decltype(kInts)>;

// A lane of Pairs holds two 16-bit integers. Sums adds up the products of both.
#if HWY_TARGET == HWY_SCALAR
using Pairs = std::array<int16_t, 2>;

HWY_INLINE Pairs WidenPairs(const float* weights, int half) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(weights);
  return {static_cast<int8_t>(bytes[half]), static_cast<int8_t>(bytes[half + 2])};
}
HWY_INLINE Pairs SplatPair(const int16_t* pair) { return {pair[0], pair[1]}; }

template <bool kVnni>
struct Sums {
  HWY_INLINE void Add(Pairs a, Pairs b) { sum += a[0] * b[0] + a[1] * b[1]; }
  HWY_INLINE Ints Total() const { return hn::Set(kInts, sum); }

  int32_t sum = 0;
};
#else
constexpr hn::Repartition<int16_t, Floats> kShorts;
using Pairs = hn::Vec<decltype(kShorts)>;

HWY_INLINE Pairs WidenPairs(const float* weights, int half) {
  const Pairs bytes = hn::BitCast(kShorts, hn::Load(kFloats, weights));
  return hn::ShiftRight<8>(half == 0 ? hn::ShiftLeft<8>(bytes) : bytes);
}
HWY_INLINE Pairs SplatPair(const int16_t* pair) {
  int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(kShorts, hn::Set(kInts, both));
}

template <bool kVnni>
struct Sums {
  HWY_INLINE Sums() : sum(hn::Zero(kInts)), more(hn::Zero(kInts)) {}

  // Highway 1.0 has no target for VNNI alone, so the one instruction is written out.
  HWY_INLINE void Add(Pairs a, Pairs b) {
    if constexpr (!kVnni) {
      sum = hn::ReorderWidenMulAccumulate(kInts, a, b, sum, more);
#if HWY_TARGET <= HWY_AVX2
      // Hides the sum from GCC, which would reorder the additions until it ran out of registers.
      asm("" : "+v"(sum.raw));
#endif
    } else {
#if HWY_TARGET <= HWY_AVX3
      asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    }
  }
  HWY_INLINE Ints Total() const { return hn::RearrangeToOddPlusEven(sum, more); }

  Ints sum;
  Ints more;
};
#endif

// Some depth of some rows of inputs, padded with zeros to whole lanes of weights.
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

// The columns that a tile computes, for the depth of RoundedRows.
struct Int8Columns {
  const float* weights;
  int64_t step;
  const float* scales;
  const float* start;  // What the results start from.
  int64_t start_stride;
  float* out;
  int64_t out_stride;
};

template <bool kVnni, int kRows, int kWidth>
HWY_NOINLINE void RunInt8Tile(const RoundedRows& rows, const Int8Columns& columns, int64_t row) {
  // A lone row has too few sums to hide the latency of VNNI, unless each half has its own.
  constexpr int kChains = kRows == 1 ? 2 : 1;
  Sums<kVnni> sums[kRows * kChains][kWidth];
  const float* weights = columns.weights;
  const int16_t* in = &rows.values[row * kBlockDepth];
  for (const int16_t* end = in + rows.depth; in < end; in += 4, weights += columns.step) {
    if constexpr (kRows == 1) {
      __builtin_prefetch(weights + kPrefetchFloats);
      __builtin_prefetch(weights + kPrefetchFloats + kWidth * kLanes / 2);
    }
    GRUVE_UNROLLED for (int half = 0; half < 2; ++half) {
      Pairs w[kWidth];
      GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) w[v] = WidenPairs(weights + v * kLanes, half);
      GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Pairs x = SplatPair(in + r * kBlockDepth + 2 * half);
        GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) sums[r + half % kChains][v].Add(x, w[v]);
      }
      // Loading the weights again takes no registers, where keeping them would.
      if constexpr (kRows > 1) asm("" : "+r"(weights));
    }
  }
  GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
    const float* start = columns.start + (row + r) * columns.start_stride;
    float* out = columns.out + (row + r) * columns.out_stride;
    GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) {
      Ints total = sums[r][v].Total();
      if constexpr (kChains == 2) total += sums[1][v].Total();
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
  const int64_t count = (panels.vectors + kPanelVectors - 1) / kPanelVectors;
  const bool fresh = first == 0 && panels.bias != nullptr;
  for (int64_t done = 0; done < count; ++done) {
    const int64_t vector = (backward ? count - 1 - done : done) * kPanelVectors;
    const int64_t width = std::min<int64_t>(kPanelVectors, panels.vectors - vector);
    const float* weights =
        panels.weights + (vector * ((panels.depth + 3) / 4) + first / 4 * width) * kLanes;
    const auto columns = [&](int64_t skipped) -> Int8Columns {
      const int64_t column = (vector + skipped) * kLanes;
      return {.weights = weights + skipped * kLanes,
              .step = width * kLanes,
              .scales = panels.scales + column,
              .start = (fresh ? panels.bias : out) + column,
              .start_stride = fresh ? 0 : out_stride,
              .out = out + column,
              .out_stride = out_stride};
    };
    if (width == kPanelVectors) {
      RunInt8Columns<kVnni, kPanelVectors>(rows, columns(0));
    } else {
      for (int64_t i = 0; i < width; ++i) RunInt8Columns<kVnni, 1>(rows, columns(i));
    }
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

#if defined(__x86_64__) && HWY_TARGET <= HWY_AVX2
bool HasVnni() {
  constexpr bool kWide = HWY_TARGET <= HWY_AVX3;
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (__get_cpuid_count(7, kWide ? 0 : 1, &a, &b, &c, &d) == 0) return false;
  return (kWide ? c >> 11 & 1 : a >> 4 & 1) != 0;  // AVX512_VNNI, or AVX-VNNI.
}

// Both forms sum the same integers, so every tile must give the same bits.
bool VnniAgrees() {
  constexpr int64_t kDepth = 8;
  constexpr int64_t kColumns = (kPanelVectors + 1) * kLanes;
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
