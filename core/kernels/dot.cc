#include "gruve/kernels/dot.h"

#include <algorithm>
#include <array>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// How many rows are multiplied in one pass over the weights.
constexpr int64_t kDotRows = 64;
// How many columns are computed at a time. This is whole panels for every vector width.
constexpr int64_t kDotColumns = 2 * kPanelVectors * kMaxLanes;

// Iterates over the rows of a tensor. A row is the last axis, and all other axes index the rows.
class RowCursor {
 public:
  // NOLINTNEXTLINE(*-member-init): only `rank_` entries are read, and clearing all costs time.
  explicit RowCursor(const Tensor& tensor) : data_(tensor.data<float>()) {
    const Dims& dims = tensor.dims();
    axes_[0] = {1, 0, 0};
    for (int axis = dims.rank() - 2; axis >= 0; --axis) {
      if (dims.size(axis) == 1) continue;
      Axis& inner = axes_[rank_ - 1];
      if (inner.size == 1) inner.stride = dims.stride(axis);
      if (dims.stride(axis) == inner.size * inner.stride) {
        inner.size *= dims.size(axis);
      } else {
        axes_[rank_++] = {dims.size(axis), dims.stride(axis), 0};
      }
    }
  }

  // Whether the next `count` rows are stride() apart.
  bool IsEvenlySpaced(int64_t count) const { return axes_[0].index + count <= axes_[0].size; }
  int64_t stride() const { return axes_[0].stride; }

  void Take(int64_t count, float** rows) {
    while (count > 0) {
      const auto [size, stride, index] = axes_[0];
      const int64_t run = std::min(count, size - index);
      float* const first = data_ + offset_ + index * stride;
      for (int64_t i = 0; i < run; ++i) *rows++ = first + i * stride;
      count -= run;
      axes_[0].index += run;
      if (axes_[0].index == size) Carry();
    }
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
    int64_t index;
  };

  void Carry() {
    axes_[0].index = 0;
    for (int i = 1; i < rank_; ++i) {
      Axis& axis = axes_[i];
      offset_ += axis.stride;
      if (++axis.index < axis.size) return;
      offset_ -= axis.size * axis.stride;
      axis.index = 0;
    }
  }

  float* data_;
  int64_t offset_ = 0;  // The offset of the row at index 0 of axes_[0].
  int rank_ = 1;
  std::array<Axis, Dims::kCapacity> axes_;  // Innermost first, with adjacent ones merged.
};

void ActivateRows(const Activation& activation, const ProductRows& rows, int64_t width) {
  if (activation.kind == Activation::Kind::kIdentity) return;
  const bool adjacent = rows.out_stride == width;
  for (int64_t row = 0; row < (adjacent ? 1 : rows.count); ++row) {
    const std::span values(rows.out + row * rows.out_stride, adjacent ? rows.count * width : width);
    Activate(activation, values, values);
  }
}

// Copies `width` results of each row to the elements `step` apart from `offset` on.
void ScatterRows(const ProductRows& rows, int64_t width, float* const* to, int64_t offset,
                 int64_t step) {
  if (step == 1 && width > 4) {
    for (int64_t row = 0; row < rows.count; ++row) {
      std::copy_n(rows.out + row * rows.out_stride, width, to[row] + offset);
    }
    return;
  }
  for (int64_t column = 0; column < width; ++column, offset += step) {
    const float* from = rows.out + column;
    for (int64_t row = 0; row < rows.count; ++row) to[row][offset] = from[row * rows.out_stride];
  }
}

// Covers `out` [...,N] with blocks, and calls multiply(rows, column, vectors) for each. A block
// that cannot be written in whole vectors goes through a buffer.
template <typename Multiply>
void MultiplyByBlocks(const Tensor& a, const Tensor& out, int64_t lanes,
                      const Activation& activation, const Multiply& multiply) {
  const int last = a.rank() - 1;
  const int64_t columns = out.size(last);
  if (columns == 0) return;
  const int64_t out_step = out.dims().stride(last);
  RowCursor in_cursor(a);
  RowCursor out_cursor(out);
  std::array<float*, kDotRows> in_rows;
  std::array<float*, kDotRows> out_rows;
  alignas(64) std::array<float, kDotRows * kDotColumns> buffer;
  for (int64_t left = a.dims().CountBetween(0, last); left > 0; left -= kDotRows) {
    const int64_t count = std::min(left, kDotRows);
    const bool even = out_step == 1 && out_cursor.IsEvenlySpaced(count);
    in_cursor.Take(count, in_rows.data());
    out_cursor.Take(count, out_rows.data());
    const int64_t chunk = count <= kDotRows / 8 ? 8 * kDotColumns : kDotColumns;
    for (int64_t column = 0; column < columns; column += chunk) {
      const int64_t width = std::min(chunk, columns - column);
      const int64_t padded = (width + lanes - 1) & -lanes;
      const bool direct = even && width == padded;
      const ProductRows rows = {in_rows.data(), a.dims().stride(last), count,
                                direct ? out_rows[0] + column : buffer.data(),
                                direct ? out_cursor.stride() : padded};
      multiply(rows, column, padded / lanes);
      ActivateRows(activation, rows, padded);
      if (!direct) ScatterRows(rows, width, out_rows.data(), column * out_step, out_step);
    }
  }
}

// Multiplies by `vectors` vectors of `b` from `column` on, which it packs a piece at a time.
void MultiplyUnpacked(const DotKernel& kernel, const Tensor& b, ProductRows rows, int64_t column,
                      int64_t vectors) {
  constexpr int64_t kDepth = 128;
  constexpr int64_t kWidth = int64_t{kPanelVectors} * kMaxLanes;
  static constexpr std::array<float, kWidth> kZeros{};
  alignas(64) std::array<float, kDepth * kWidth> panel;
  std::array<const float*, kDotRows> shifted;
  const int64_t lanes = kernel.lanes;
  const Dims& dims = b.dims();
  const float* const* in = rows.in;
  float* const out = rows.out;
  rows.in = shifted.data();
  for (int64_t first = 0; first == 0 || first < dims.size(0); first += kDepth) {
    const int64_t depth = std::min(kDepth, dims.size(0) - first);
    for (int64_t row = 0; row < rows.count; ++row) shifted[row] = in[row] + first * rows.in_step;
    for (int64_t vector = 0; vector < vectors; vector += kPanelVectors) {
      const int64_t width = std::min<int64_t>(kPanelVectors, vectors - vector);
      for (int64_t i = 0; i < width && depth > 0; ++i) {
        const int64_t start = column + (vector + i) * lanes;
        const float* from = b.data<float>() + first * dims.stride(0) + start * dims.stride(1);
        kernel.float32.pack(
            {from, dims.stride(0), dims.stride(1), depth, std::min(lanes, dims.size(1) - start)},
            panel.data() + i * lanes, width * lanes);
      }
      rows.out = out + vector * lanes;
      kernel.float32.multiply(
          rows, {panel.data(), depth, width, first == 0 ? kZeros.data() : nullptr}, false);
    }
  }
}

bool HoldsFloats(const Tensor& tensor) {
  return tensor.IsDefined() && tensor.type() == DataType::kFloat32;
}

// Whether `a` is [...,depth] and `out` is [...,columns].
bool FitsProduct(const Tensor& a, int64_t depth, int64_t columns, const Tensor& out) {
  const int last = a.rank() - 1;
  if (!HoldsFloats(a) || !HoldsFloats(out) || last < 0 || out.rank() != a.rank()) return false;
  for (int axis = 0; axis < last; ++axis) {
    if (a.size(axis) != out.size(axis)) return false;
  }
  return a.size(last) == depth && out.size(last) == columns;
}

Tensor WithLastAxis(const Tensor& tensor) {
  return Tensor::Borrow(tensor.type(), tensor.dims().Inserted(tensor.rank(), 1, 1), tensor.data());
}

bool TryDot(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (b.rank() != 2 || a.rank() > 2 || !HoldsFloats(b)) return false;
  if (!FitsProduct(a, b.size(0), b.size(1), out)) return false;
  const DotKernel& kernel = BestDotKernel();
  MultiplyByBlocks(a, out, kernel.lanes, {},
                   [&](const ProductRows& rows, int64_t column, int64_t vectors) {
                     MultiplyUnpacked(kernel, b, rows, column, vectors);
                   });
  return true;
}

}  // namespace

absl::Status Dot(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (b.rank() == 1 ? TryDot(a, WithLastAxis(b), WithLastAxis(out)) : TryDot(a, b, out)) {
    return absl::OkStatus();
  }
  return Invalid("cannot multiply ", a.Describe(), " by ", b.Describe(), " into ", out.Describe(),
                 ", expected float32 [M,K] by [K,N] into [M,N], where M and N may be left out");
}

absl::StatusOr<PackedMatrix> PackedMatrix::Pack(const Tensor& matrix, const Tensor& bias,
                                                Precision precision) {
  if (!HoldsFloats(matrix) || matrix.rank() != 2) {
    return Invalid("the matrix is ", matrix.Describe(), ", expected float32 [K,N]");
  }
  if (bias.IsDefined() &&
      (!HoldsFloats(bias) || bias.rank() != 1 || bias.size(0) != matrix.size(1))) {
    return Invalid("the bias is ", bias.Describe(), ", expected float32 [", matrix.size(1), "]");
  }
  PackedMatrix packed;
  GRUVE_ASSIGN_OR_RETURN(packed.panels_, Panels::Pack({&matrix, 1}, {&bias, 1}, precision));
  packed.output_size_ = matrix.size(1);
  return packed;
}

absl::Status DotBuffered(const Tensor& a, const PackedMatrix& matrix, const Tensor& out,
                         const Activation& activation) {
  if (!FitsProduct(a, matrix.input_size(), matrix.output_size(), out)) [[unlikely]] {
    return Invalid("cannot multiply ", a.Describe(), " into ", out.Describe(),
                   ", expected float32 [...,", matrix.input_size(), "] into [...,",
                   matrix.output_size(), "]");
  }
  const Panels& panels = matrix.panels_;
  MultiplyByBlocks(a, out, panels.lanes(), activation,
                   [&](const ProductRows& rows, int64_t column, int64_t vectors) {
                     panels.MultiplyColumns(rows, column, vectors);
                   });
  return absl::OkStatus();
}

}  // namespace gruve
