// StepSums, the tile of sums in registers that the step and sweep kernels share.
//
// These kernels are templates on `Gates`, which a cell defines. It has kGates, the number of gates,
// and a function template
//
//   Advance<kPanels>(x, h, batch, row, panel, states)
//
// that sets `states` to the next states of a tile from its two products, each an array
// [kRows·kPanels][kGates] of vectors. If the cell has a cell state, Advance also updates that.

// Highway includes this once for each instruction set.
#if defined(GRUVE_RECURRENT_STEP_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_RECURRENT_STEP_TILE_INL_H_
#undef GRUVE_RECURRENT_STEP_TILE_INL_H_
#else
#define GRUVE_RECURRENT_STEP_TILE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "gruve/kernels/load_weights_inl.h"
#include "gruve/recurrent/fused_kernels.h"
#include "gruve/recurrent/units_inl.h"
#include "gruve/tensor/precision.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

// The most sums that a tile can keep in registers, beside the operands of one matrix row.
inline constexpr int kMaxTileSums = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 24 : 12;

HWY_INLINE bool HasTileKernels(Precision precision) { return precision != Precision::kInt8; }

// These return the first unit of the block that contains `panel`, and the unit after its last.
HWY_INLINE int64_t BlockStart(int64_t panel) { return (panel & -kBlockPanels) * kLanes; }
HWY_INLINE int64_t BlockEnd(const PanelView& hidden, int64_t panel) {
  return std::min(BlockStart(panel) + kBlockPanels * kLanes, hidden.depth);
}

// A part of the next panel, which a tile prefetches while it works on its own.
struct Prefetch {
  int64_t panel = 0;
  int64_t part = 0;
};

// The sums of kRows sequences for kPanels adjacent panels. Each `panel` argument is the first of
// those panels. With kBf16, the weights are bfloat16.
template <typename Gates, bool kBf16, int kRows, int kPanels>
struct StepSums {
  static constexpr int kGates = Gates::kGates;
  static constexpr int64_t kPanelWidth = kGates * kLanes;
  // This many tiles together prefetch a whole panel, each one cache line per two matrix rows.
  static constexpr int64_t kPrefetchParts = int64_t{2} * kGates;
  static constexpr int kCount = kRows * kPanels;

  // GCC would compile an implicit constructor for the baseline CPU, where it cannot make vectors.
  HWY_INLINE StepSums() {}  // NOLINT(modernize-use-equals-default)

  // Calls visit(sum, its row, its column within the tile).
  template <typename Visit>
  HWY_INLINE void ForEach(const Visit& visit) {
    GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
      GRUVE_UNROLLED for (int g = 0; g < kGates; ++g) {
        visit(sums[i][g], i / kPanels, i % kPanels * kPanelWidth + g * kLanes);
      }
    }
  }

  HWY_INLINE void Clear() {
    ForEach([](Vec& sum, int /*row*/, int64_t /*column*/) HWY_ATTR { sum = hn::Zero(kFloats); });
  }
  // `from` has whole rows, `stride` apart.
  HWY_INLINE void Load(const float* from, int64_t panel, int64_t stride = 0) {
    ForEach([=](Vec& sum, int row, int64_t column) HWY_ATTR {
      sum = hn::Load(kFloats, from + row * stride + panel * kPanelWidth + column);
    });
  }
  HWY_INLINE void StoreRow(int wanted, float* to, int64_t panel) {
    ForEach([=](Vec& sum, int row, int64_t column) HWY_ATTR {
      if (row == wanted) hn::Store(sum, kFloats, to + panel * kPanelWidth + column);
    });
  }
  // `to` has whole rows, `stride` apart, which need not be aligned.
  HWY_INLINE void Store(float* to, int64_t panel, int64_t stride) {
    ForEach([=](Vec& sum, int row, int64_t column) HWY_ATTR {
      hn::StoreU(sum, kFloats, to + row * stride + panel * kPanelWidth + column);
    });
  }
  // Copies the first kRows rows of `other`.
  template <int kMore>
  HWY_INLINE void Copy(const StepSums<Gates, kBf16, kMore, kPanels>& other) {
    ForEach([&](Vec& sum, int row, int64_t column) HWY_ATTR { sum = other.At(row, column); });
  }
  HWY_INLINE void Add(const StepSums& other) {
    ForEach([&](Vec& sum, int row, int64_t column) HWY_ATTR { sum += other.At(row, column); });
  }
  HWY_INLINE Vec At(int row, int64_t column) const {
    return sums[row * kPanels + column / kPanelWidth][column % kPanelWidth / kLanes];
  }
  // Copies `other` and forces the copy into memory. Otherwise GCC keeps it in registers, and spills
  // the sums of the next loop instead.
  HWY_INLINE void SpillCopyOf(const StepSums& other) {
    Copy(other);
    if constexpr (kCount > 1) asm("" : "+m"(sums));
  }

  // Adds the terms of the panels' rows [first, end). Normally row k is multiplied by value k of
  // each of `rows`. With kDown, the values are taken downward, starting from index `top` - 1.
  template <bool kDown = false>
  HWY_INLINE void AddTerms(const float* const* rows, const PanelView& panels, int64_t panel,
                           int64_t first, int64_t end, int64_t top = 0, Prefetch ahead = {}) {
    const int64_t stride = (kBf16 ? (panels.depth + 1) >> 1 : panels.depth) * kPanelWidth;
    const float* weights = panels.weights + panel * stride + (first >> kBf16) * kPanelWidth;
    const float* in[kRows];
    GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) in[r] = rows[r] + (kDown ? top - 1 : first);
    constexpr int64_t kStep = kDown ? -1 : 1;
    const int64_t last = (end - first) * kStep;
    int64_t k = 0;
    if constexpr (kBf16) {
      if ((first & 1) != 0 && k != last) {
        AddRow<LanePart::kOdd>(in, k, weights, stride);
        k += kStep, weights += kPanelWidth;
      }
      for (; (last - k) * kStep >= 2; k += 2 * kStep, weights += kPanelWidth) {
        AddRow<LanePart::kEven>(in, k, weights, stride);
        AddRow<LanePart::kOdd>(in, k + kStep, weights, stride);
      }
      if (k != last) AddRow<LanePart::kEven>(in, k, weights, stride);
    } else {
      // The first tile of a wide panel would wait for weights from beyond L2. Only a tile of full
      // height has time to prefetch them. The gain has been measured only on x86.
      constexpr bool kPrefetches = HWY_TARGET <= HWY_AVX2 && kRows * kGates == kMaxTileSums;
      constexpr int64_t kFetched = kPanelWidth / kPrefetchParts;
      const float* fetched =
          panels.weights + ahead.panel * stride + (ahead.part * panels.depth + first) * kFetched;
#ifndef __SANITIZE_ADDRESS__  // There it would only multiply the compile time.
#pragma GCC unroll 2
#endif
      for (; k != last; k += kStep, weights += kPanelWidth) {
        if constexpr (kPrefetches) {
          // hwy::Prefetch loads into the L1 cache, which a wide panel does not fit.
          __builtin_prefetch(fetched, /*rw=*/0, /*locality=*/2);
          fetched += kFetched;
        }
        AddRow<LanePart::kWhole>(in, k, weights, stride);
      }
    }
  }

  template <LanePart kPart>
  HWY_INLINE void AddRow(const float* const (&in)[kRows], int64_t k, const float* weights,
                         int64_t stride) {
    // Forces a reload for the odd half, since many rows leave no registers to keep the weights in.
    if constexpr (kPart == LanePart::kOdd && kRows > 4) asm("" : "+r"(weights));
    // Whichever are fewer stay in registers: the weights of one panel, or the inputs.
    constexpr int kVectors = kPanels * kGates;
    constexpr bool kKeepsWeights = kPanels == 1 && kRows >= kGates;
    GRUVE_UNROLLED for (int outer = 0; outer < (kKeepsWeights ? kRows : kVectors); ++outer) {
      GRUVE_UNROLLED for (int inner = 0; inner < (kKeepsWeights ? kVectors : kRows); ++inner) {
        const int row = kKeepsWeights ? outer : inner;
        const int v = kKeepsWeights ? inner : outer;
        const Vec w = LoadWeights<kPart>(weights + v / kGates * stride + v % kGates * kLanes);
        Vec& sum = sums[row * kPanels + v / kGates][v % kGates];
        sum = hn::MulAdd(Splat(in[row][k]), w, sum);
      }
    }
  }

  // Applies the gates, and writes the next states and the outputs. This tile must hold the products
  // of the states.
  HWY_INLINE void Advance(const StepSums& from_input, const FrameBatch& batch, int64_t units,
                          int64_t row, int64_t panel) const {
    Vec states[kCount];
    Gates::template Advance<kPanels>(from_input.sums, sums, batch, row, panel, states);
    GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
      float* const next = batch.next_states[row + r];
      float* const output = batch.outputs[row + r];
      GRUVE_UNROLLED for (int p = 0; p < kPanels; ++p) {
        StoreUnits(kFloats, states[r * kPanels + p], (panel + p) * kLanes, units, next, output);
      }
    }
  }

  Vec sums[kCount][kGates];
};

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_RECURRENT_STEP_TILE_INL_H_
