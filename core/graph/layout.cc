#include "gruve/graph/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "gruve/graph/ops/float_kernels.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns the order of axes in which a copy is fastest.
Shape CopyOrder(const Value& from, const Value& to) {
  Shape order = MemoryOrder(to.dims);
  const auto is_unit = [&](int64_t axis) { return to.size(static_cast<int>(axis)) == 1; };
  std::stable_partition(order.begin(), order.end(), is_unit);
  // Move the innermost axis of `from` next to that of `to`, so that CopyFloats can transpose tiles.
  const auto adjacent = std::ranges::find_if(order, [&](int64_t axis) {
    return from.size(static_cast<int>(axis)) > 1 && from.dims.stride(static_cast<int>(axis)) == 1;
  });
  if (order.end() - adjacent > 2) std::rotate(adjacent, adjacent + 1, order.end() - 1);
  return order;
}

}  // namespace

Shape MemoryOrder(const Dims& dims) {
  const auto moves = [&](int axis) { return dims.size(axis) > 1 && dims.stride(axis) != 0; };
  Shape order(std::max(dims.rank(), 0));
  std::iota(order.begin(), order.end(), 0);
  const auto span_at = [&](int place) {
    return std::abs(dims.stride(static_cast<int>(order[place])));
  };
  for (int outer = 0; outer < dims.rank(); ++outer) {
    for (int inner = outer + 1; inner < dims.rank() && moves(outer); ++inner) {
      if (moves(inner) && span_at(inner) > span_at(outer)) std::swap(order[outer], order[inner]);
    }
  }
  return order;
}

Kernel CopyKernel(const Value& from, const Value& to) {
  if (from.rank() != to.rank()) {
    return [from, to](const Rows& /*rows*/) {
      return Invalid("cannot copy ", from.Describe(), " to ", to.Describe());
    };
  }
  const Shape order = CopyOrder(from, to);
  const bool floats = from.type == DataType::kFloat32 && to.type == DataType::kFloat32;
  return [floats, from = from.Transposed(order), to = to.Transposed(order)](const Rows& rows) {
    const Tensor source = rows[from];
    const Tensor target = rows[to];
    return floats && CopyFloats(source, target) ? absl::OkStatus() : Copy(source, target);
  };
}

StridedCopy::StridedCopy(const Value& from, const Value& to, Value address)
    : address_(std::move(address)) {
  const Shape order = CopyOrder(from, to);
  from_ = from.Transposed(order);
  to_ = to.Transposed(order);
}

void StridedCopy::Run(const Rows& rows) const {
  if (!address_.is_present()) {
    CopyFloats(rows[from_], rows[to_]);
    return;
  }
  for (int64_t row = 0; row < rows.count(); ++row)
    RunRow(rows, row, rows.Data<float>(to_, row) - to_.offset);
}

void StridedCopy::RunRow(const Rows& rows, int64_t row, float* start) const {
  const float* from = address_.is_present() ? *rows.Data<const float*>(address_, row) + from_.offset
                                            : rows.Data<const float>(from_, row);
  CopyFloats(Tensor::Borrow(DataType::kFloat32, from_.dims, from),
             Tensor::Borrow(DataType::kFloat32, to_.dims, start + to_.offset));
}

}  // namespace gruve
