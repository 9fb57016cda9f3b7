// The interface of the SIMD matrix kernel, which Dot, DotBuffered and the fused engine use.
//
// The kernel reads a matrix as panels. A panel is a strip of columns, three SIMD vectors wide,
// stored one matrix row after another. The last panel may be one or two vectors wide. In bfloat16,
// a 32-bit lane holds two matrix rows, the even one in its lower half. In int8, a vector holds four
// rows: a pair of bytes for each column from the first two rows, then the same from the other two.
//
// Every sum starts from the bias and adds its terms in order (in int8, a block at a time), so the
// way that rows and columns are grouped never changes a result.

#ifndef GRUVE_KERNELS_DOT_KERNEL_H_
#define GRUVE_KERNELS_DOT_KERNEL_H_

#include <cstdint>

namespace gruve {

inline constexpr int kPanelVectors = 3;
inline constexpr int kMaxLanes = 16;
// With this many rows or fewer, loading the weights limits the speed of a product. A tile then
// spans several panels, so that a dozen independent sums hide the latency of an FMA.
inline constexpr int kFewRows = 2;

// The rows of the left operand of a product, and where their results go.
struct ProductRows {
  const float* const* in;
  int64_t in_step;  // The stride between the elements of one row.
  int64_t count;
  float* out;  // Each row must have room for whole vectors.
  int64_t out_stride;
};

struct PanelView {
  const float* weights;  // Aligned to a vector.
  int64_t depth;         // The matrix's rows.
  int64_t vectors;       // Its columns, in vectors.
  const float* bias;     // If null, the product is added to the existing result.
  const float* scales;   // For int8, the quantisation scale of each column.
};

// Adjacent columns of an unpacked matrix, at most as many as a vector has lanes.
struct ColumnStrip {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t rows;
  int64_t columns;
};

// The functions for one instruction set. Panels work only with the kernel that packed them.
struct DotKernel {
  // `backward` takes the panels from last to first. A caller that alternates it starts each
  // product with the weights that are still in cache.
  using Multiply = void(const ProductRows& rows, const PanelView& panels, bool backward);
  // Writes each row of the strip as one zero-padded vector. The vectors are `step` floats apart.
  using Pack = void(const ColumnStrip& strip, float* to, int64_t step);

  struct Format {
    Pack* pack;
    Multiply* multiply;
  };

  int64_t lanes;
  Format float32;
  Format bfloat16;
  // Whether bfloat16 is as fast as float32 for any number of rows. If not, its product takes at
  // most kFewRows.
  bool tiles_widen;
};

const DotKernel& BestDotKernel();
// Returns the int8 product for the instruction set of BestDotKernel().
DotKernel::Multiply* BestInt8Multiply();

}  // namespace gruve

#endif  // GRUVE_KERNELS_DOT_KERNEL_H_
