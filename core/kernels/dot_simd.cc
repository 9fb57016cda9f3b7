#include <algorithm>
#include <array>
#include <utility>

#include "gruve/kernels/dot_kernel.h"
#include "gruve/tensor/data_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/kernels/dot_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/kernels/load_weights_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kMaxLanes);

// A tile's sums, one vector of each of its columns' weights and one input must fit the registers.
constexpr int kSumRegisters = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 24 : 12;
// More rows than 8 would spill their pointers.
constexpr int TileRows(int width) { return std::min(8, kSumRegisters / width); }
constexpr int GroupPanels(int64_t rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }
// With more rows, a panel is read this many matrix rows at a time, which then stay in cache.
constexpr int64_t kDepthBlock = 256;

// A range of matrix rows in one or more adjacent panels.
struct Block {
  const float* weights;
  int64_t panel_stride;
  int64_t first;  // The first matrix row.
  int64_t depth;
  int64_t column;
  const float* start;  // The bias, or the partial results of earlier blocks.
  int64_t start_stride;
};

// kRows rows by kPanels panels of kWidth vectors, summed in registers.
template <int kRows, int kWidth, int kPanels>
struct Tile {
  static constexpr int kVectors = kWidth * kPanels;

  HWY_INLINE Tile(const ProductRows& rows, const Block& block, int64_t row) {
    const float* start = block.start + row * block.start_stride;
    GRUVE_UNROLLED for (int r = 0; r < kRows; ++r, start += block.start_stride) {
      in[r] = rows.in[row + r];
      GRUVE_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] =
          hn::LoadU(kFloats, start + v * kLanes);
    }
  }

  // Adds the terms of one matrix row, which is kPart of the lanes at `weights`.
  template <LanePart kPart>
  HWY_INLINE void Add(int64_t index, const float* weights, int64_t panel_stride) {
    // Forces a reload of the weights for their odd half, since keeping them would use registers.
    if constexpr (kPart == LanePart::kOdd) asm("" : "+r"(weights));
    if constexpr (kRows > kFewRows) {
      AddToManyRows<kPart>(index, weights);
    } else {
      AddToFewRows<kPart>(index, weights, panel_stride);
    }
  }

  // The tile has one panel, whose weights stay in registers.
  template <LanePart kPart>
  HWY_INLINE void AddToManyRows(int64_t index, const float* weights) {
    Vec w[kWidth];
    GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) w[v] = LoadWeights<kPart>(weights + v * kLanes);
    GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
      const Vec x = Splat(in[r][index]);
      GRUVE_UNROLLED for (int v = 0; v < kWidth; ++v) sums[r][v] = hn::MulAdd(x, w[v], sums[r][v]);
    }
  }

  // The tile may have several panels. The inputs stay in registers.
  template <LanePart kPart>
  HWY_INLINE void AddToFewRows(int64_t index, const float* weights, int64_t panel_stride) {
    Vec x[kRows];
    GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) x[r] = Splat(in[r][index]);
    GRUVE_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Vec w = LoadWeights<kPart>(weights + v / kWidth * panel_stride + v % kWidth * kLanes);
      GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(x[r], w, sums[r][v]);
    }
  }

  std::array<const float*, kRows> in;
  Vec sums[kRows][kVectors];  // GCC cannot construct a std::array of NEON vectors.
};

// Computes kRows rows from `row` on. Inlined into a loop, it would run out of integer registers.
template <bool kBf16, int kRows, int kWidth, int kPanels>
HWY_NOINLINE void RunTile(const ProductRows& rows, const Block& block, int64_t row) {
  constexpr int kVectors = kWidth * kPanels;
  constexpr int kTerms = kBf16 ? 2 : 1;
  Tile<kRows, kWidth, kPanels> tile(rows, block, row);
  const int64_t step = rows.in_step;
  const float* const last = block.weights + block.depth / kTerms * kWidth * kLanes;
  int64_t index = block.first * step;
#ifndef __SANITIZE_ADDRESS__  // Under ASan, unrolling only slows compilation.
#pragma GCC unroll 4
#endif
  for (const float* weights = block.weights; weights != last; weights += kWidth * kLanes) {
    if constexpr (kBf16) {
      tile.template Add<LanePart::kEven>(index, weights, block.panel_stride);
      tile.template Add<LanePart::kOdd>(index + step, weights, block.panel_stride);
    } else {
      tile.template Add<LanePart::kWhole>(index, weights, block.panel_stride);
    }
    index += kTerms * step;
    // Hides the index from GCC, which would otherwise step a pointer for every row.
    asm("" : "+r"(index));
  }
  if constexpr (kBf16) {
    if (block.depth % 2 != 0) tile.template Add<LanePart::kEven>(index, last, block.panel_stride);
  }
  const int64_t out_stride = rows.out_stride;
  float* out = rows.out + row * out_stride + block.column;
  GRUVE_UNROLLED for (int r = 0; r < kRows; ++r, out += out_stride) {
    GRUVE_UNROLLED for (int v = 0; v < kVectors; ++v)
        hn::StoreU(tile.sums[r][v], kFloats, out + v * kLanes);
  }
}

template <bool kBf16, int kWidth, int... kFewer>
constexpr auto TilesByRows(std::integer_sequence<int, kFewer...> /*counts*/) {
  return std::array{&RunTile<kBf16, kFewer + 1, kWidth, 1>...};
}

template <bool kBf16, int kWidth>
HWY_INLINE void RunPanel(const ProductRows& rows, const Block& block) {
  constexpr int kRows = kBf16 && !kTilesWiden ? kFewRows : TileRows(kWidth);
  static constexpr auto kTiles =
      TilesByRows<kBf16, kWidth>(std::make_integer_sequence<int, kRows>());
  int64_t row = 0;
  for (; row + kRows <= rows.count; row += kRows)
    RunTile<kBf16, kRows, kWidth, 1>(rows, block, row);
  if (row < rows.count) kTiles[rows.count - row - 1](rows, block, row);
}

// Computes `vectors` vectors of columns: one panel, or up to GroupPanels() whole ones.
template <bool kBf16>
HWY_INLINE void RunGroup(const ProductRows& rows, const Block& block, int64_t vectors) {
  if (vectors == 3) return RunPanel<kBf16, 3>(rows, block);
  if (vectors == 2) return RunPanel<kBf16, 2>(rows, block);
  if (vectors == 1) return RunPanel<kBf16, 1>(rows, block);
  if (vectors == 12) return RunTile<kBf16, 1, 3, 4>(rows, block, 0);
  if (rows.count == 2) return RunTile<kBf16, 2, 3, 2>(rows, block, 0);
  if (vectors == 9) return RunTile<kBf16, 1, 3, 3>(rows, block, 0);
  RunTile<kBf16, 1, 3, 2>(rows, block, 0);
}

// Adds matrix rows [first, first + depth) of `vectors` vectors, from `panel` on.
template <bool kBf16>
HWY_INLINE void RunBlock(const ProductRows& rows, const PanelView& panels, int64_t first,
                         int64_t depth, int64_t panel, int64_t vectors) {
  const int64_t stride = (kBf16 ? (panels.depth + 1) / 2 : panels.depth) * kPanelVectors * kLanes;
  const int64_t skipped = first / (kBf16 ? 2 : 1) * std::min<int64_t>(vectors, kPanelVectors);
  const int64_t column = panel * kPanelVectors * kLanes;
  const bool fresh = first == 0 && panels.bias != nullptr;
  const Block block = {.weights = panels.weights + panel * stride + skipped * kLanes,
                       .panel_stride = stride,
                       .first = first,
                       .depth = depth,
                       .column = column,
                       .start = (fresh ? panels.bias : rows.out) + column,
                       .start_stride = fresh ? 0 : rows.out_stride};
  RunGroup<kBf16>(rows, block, vectors);
}

template <bool kBf16>
void Multiply(const ProductRows& rows, const PanelView& panels, bool backward) {
  if (rows.count == 0) return;
  const int64_t whole = panels.vectors / kPanelVectors;
  const int64_t narrow = panels.vectors % kPanelVectors;
  const int64_t group = GroupPanels(rows.count);
  const int64_t depth_block = rows.count > kFewRows ? kDepthBlock : panels.depth;
  int64_t first = 0;
  do {
    const int64_t depth = std::min(depth_block, panels.depth - first);
    for (int64_t done = 0; done < whole; done += group) {
      const int64_t count = std::min(group, whole - done);
      const int64_t panel = backward ? whole - done - count : done;
      RunBlock<kBf16>(rows, panels, first, depth, panel, count * kPanelVectors);
    }
    if (narrow > 0) RunBlock<kBf16>(rows, panels, first, depth, whole, narrow);
    first += depth;
  } while (first < panels.depth);
}

void PackFloat32(const ColumnStrip& strip, float* to, int64_t step) {
  const auto [data, row_stride, column_stride, rows, columns] = strip;
  for (int64_t k = 0; k < rows; ++k, to += step) {
    const float* from = data + k * row_stride;
    if (columns < kLanes) {
      hn::Store(hn::Zero(kFloats), kFloats, to);
      for (int64_t i = 0; i < columns; ++i) to[i] = from[i * column_stride];
    } else if (column_stride == 1) {
      hn::Store(hn::LoadU(kFloats, from), kFloats, to);
    } else {
      GRUVE_UNROLLED for (int64_t i = 0; i < kLanes; ++i) to[i] = from[i * column_stride];
    }
  }
}

void PackBFloat16(const ColumnStrip& strip, float* to, int64_t step) {
  for (int64_t k = 0; k < strip.rows; k += 2, to += step) {
    std::array<int32_t, kLanes> pairs{};
    for (int64_t i = 0; i < strip.columns; ++i) {
      const float* from = strip.data + k * strip.row_stride + i * strip.column_stride;
      const uint32_t odd = k + 1 < strip.rows ? BFloat16(from[strip.row_stride]).bits : 0;
      pairs[i] = static_cast<int32_t>(odd << 16 | BFloat16(*from).bits);
    }
    hn::Store(hn::BitCast(kFloats, hn::LoadU(kInts, pairs.data())), kFloats, to);
  }
}

const DotKernel* TargetDotKernel() {
  static constexpr DotKernel kKernel = {
      kLanes, {PackFloat32, Multiply<false>}, {PackBFloat16, Multiply<true>}, kTilesWiden};
  return &kKernel;
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetDotKernel);

const DotKernel& BestDotKernel() { return *HWY_DYNAMIC_DISPATCH(TargetDotKernel)(); }

}  // namespace gruve
#endif
