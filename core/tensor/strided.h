// Iteration over several tensors of any strides at once. Nothing here allocates.
//
//   const bool fits = ForEachRun<2>({&out, &in}, [](const Run<2>& run) {
//     for (int64_t i = 0; i < run.count; ++i) run.at<float>(0, i) = -run.at<float>(1, i);
//   });
//
// The first operand gives the sizes, and is visited in row-major order; the others broadcast to it
// as NumPy does. So a reduction lists its input first, and then its output with size 1 on the
// reduced axes. Axes of size 1 are dropped, and neighbours that are evenly spaced in every operand
// are merged, so runs are as long as the layouts allow.

#ifndef GRUVE_TENSOR_STRIDED_H_
#define GRUVE_TENSOR_STRIDED_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "gruve/tensor/tensor.h"

namespace gruve {

// Loops over operands have unroll pragmas, without which GCC at -O2 keeps their values in memory.

// `count` evenly spaced elements of each of N operands. Strides count elements.
template <int N>
struct Run {
  template <typename T>
  T* first(int operand) const {
    return reinterpret_cast<T*>(data[operand]);
  }
  template <typename T>
  T& at(int operand, int64_t index) const {
    return first<T>(operand)[index * strides[operand]];
  }

  std::array<std::byte*, N> data;
  std::array<int64_t, N> strides;
  int64_t count;
};

// `rows` evenly spaced runs, for kernels that tile, or that are too costly to call once a run.
template <int N>
struct Block {
  Run<N> row(int64_t index) const {
    Run<N> run = first_row;
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) run.data[i] += index * row_strides[i] * element_bytes[i];
    return run;
  }
  // Returns the same elements, with each column as a run.
  Block Transposed() const {
    return {{first_row.data, row_strides, rows}, first_row.strides, first_row.count, element_bytes};
  }

  Run<N> first_row;
  std::array<int64_t, N> row_strides;
  int64_t rows;
  std::array<int, N> element_bytes;
};

namespace strided_internal {

template <int N>
struct Axis {
  int64_t size;
  std::array<int64_t, N> strides;
  int64_t index;
};

// Writes the merged axes, innermost first. Returns their count, or -1 if an operand does not fit.
template <int N>
int MergeAxes(const std::array<const Tensor*, N>& operands, Axis<N>* axes) {
  const Dims& lead = operands[0]->dims();
  for (const Tensor* operand : operands) {
    if (!operand->IsDefined() || operand->rank() > lead.rank()) return -1;
  }
  int count = 0;
  for (int depth = 1; depth <= lead.rank(); ++depth) {
    const int64_t size = lead.size(lead.rank() - depth);
    bool merges = count > 0;
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) {
      const Dims& dims = operands[i]->dims();
      const int own = dims.rank() - depth;
      const bool repeats = own < 0 || dims.size(own) == 1;
      if (!repeats && dims.size(own) != size) return -1;
      const int64_t stride = repeats ? 0 : dims.stride(own);
      axes[count].strides[i] = stride;
      merges = merges && stride == axes[count - 1].strides[i] * axes[count - 1].size;
    }
    if (size == 1) continue;
    if (merges) {
      axes[count - 1].size *= size;
    } else {
      axes[count++].size = size;
    }
  }
  return count;
}

}  // namespace strided_internal

// Calls `visit(const Block<N>&)` on the two innermost merged axes, never with an empty block.
// Returns false, with no call, if an operand is undefined or does not broadcast to the first.
template <int N, typename Visit>
[[nodiscard]] bool ForEachBlock(const std::array<const Tensor*, N>& operands, Visit&& visit) {
  std::array<strided_internal::Axis<N>, Dims::kCapacity> axes;
  int rank = strided_internal::MergeAxes<N>(operands, axes.data());
  if (rank < 0) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (axes[axis].size == 0) return true;
  }
  for (; rank < 2; ++rank) axes[rank] = {1, {}, 0};

  Block<N> block;
  block.first_row.count = axes[0].size;
  block.rows = axes[1].size;
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) {
    block.first_row.strides[i] = axes[0].strides[i];
    block.row_strides[i] = axes[1].strides[i];
    block.first_row.data[i] = operands[i]->data();
    block.element_bytes[i] = ElementBytes(operands[i]->type());
  }
  const auto advance = [&](int axis, int64_t steps) {
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) {
      block.first_row.data[i] += steps * axes[axis].strides[i] * block.element_bytes[i];
    }
  };
  for (int axis = 2; axis < rank; ++axis) axes[axis].index = 0;
  while (true) {
    visit(static_cast<const Block<N>&>(block));
    int axis = 2;
    for (; axis < rank && ++axes[axis].index == axes[axis].size; ++axis) {
      advance(axis, 1 - axes[axis].size);
      axes[axis].index = 0;
    }
    if (axis == rank) return true;
    advance(axis, 1);
  }
}

// As ForEachBlock, but calls `visit(const Run<N>&)` on the innermost merged axis.
template <int N, typename Visit>
[[nodiscard]] bool ForEachRun(const std::array<const Tensor*, N>& operands, Visit&& visit) {
  return ForEachBlock<N>(operands, [&](const Block<N>& block) {
    for (int64_t row = 0; row < block.rows; ++row) visit(block.row(row));
  });
}

}  // namespace gruve

#endif  // GRUVE_TENSOR_STRIDED_H_
