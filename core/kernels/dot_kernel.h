// The matrix kernel under Dot, DotBuffered and the fused GRU engine.
//
// It reads a matrix as panels: three vectors of columns side by side, then the same of the next
// matrix row, and so on. The last panel may be one or two vectors wide. In bfloat16, a lane holds
// two matrix rows, the even one in its lower half. In int8, a vector holds four rows: a pair of
// bytes for each column from the first two, then the same from the others.
//
// Every sum starts from the bias and adds its terms in order (in int8, a block at a time), so the
// way that rows and columns are grouped never changes a result.

#ifndef GRUVE_KERNELS_DOT_KERNEL_H_
#define GRUVE_KERNELS_DOT_KERNEL_H_

#include <cstdint>

namespace gruve {

inline constexpr int kPanelVectors = 3;
inline constexpr int kMaxLanes = 16;

// The left operand and the result of a product.
struct ProductRows {
  const float* const* in;
  int64_t in_step;  // Between the elements of one row.
  int64_t count;
  float* out;  // Written in whole vectors.
  int64_t out_stride;
};

struct PanelView {
  const float* weights;  // Aligned to a vector.
  int64_t depth;         // The matrix's rows.
  int64_t vectors;       // Its columns, in vectors.
  const float* bias;     // Or null, to add to what the result holds.
  const float* scales;   // For int8: what 1 stands for in each column.
};

// Up to one vector of a matrix's columns.
struct ColumnStrip {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t rows;
  int64_t columns;
};

// The code for one instruction set. Panels fit only the kernel that packed them.
struct DotKernel {
  // `backward` takes the panels from last to first. A caller that alternates it starts each
  // product with the weights that are still in cache.
  using Multiply = void(const ProductRows& rows, const PanelView& panels, bool backward);
  // Writes one vector, padded with zeros, every `step` floats.
  using Pack = void(const ColumnStrip& strip, float* to, int64_t step);

  struct Format {
    Pack* pack;
    Multiply* multiply;
  };

  int64_t lanes;
  Format float32;
  Format bfloat16;
};

const DotKernel& BestDotKernel();
// For the same instruction set.
DotKernel::Multiply* BestInt8Multiply();

}  // namespace gruve

#endif  // GRUVE_KERNELS_DOT_KERNEL_H_
