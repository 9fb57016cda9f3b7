// Weight matrices packed for the matrix kernel.

#ifndef GRUVE_KERNELS_DOT_PANELS_H_
#define GRUVE_KERNELS_DOT_PANELS_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "gruve/kernels/dot_kernel.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// A kernel other than the matrix kernel, for float32 or bfloat16 panels of another width.
struct PanelKernel {
  int64_t panel_vectors = kPanelVectors;
  DotKernel::Multiply* multiply = nullptr;  // Null for the matrix kernel.
};

// Owns one or more matrices and their biases, in the layout of dot_kernel.h, each padded with zeros
// to whole vectors. Several matrices are interleaved, one vector of columns at a time. It does not
// check its arguments; PackedMatrix does. It is immutable, so threads may share it.
//
// Where widening bfloat16 would slow a product of many rows, the panels hold the rounded weights as
// float32, and a bfloat16 copy serves few rows. Both give the same bits.
class Panels {
 public:
  // The matrices are float32 views of one shape [K,N]. There is a bias for each: float32 [N], or
  // undefined for zeros.
  static absl::StatusOr<Panels> Pack(std::span<const Tensor> matrices,
                                     std::span<const Tensor> biases,
                                     Precision precision = Precision::kFloat32,
                                     const PanelKernel& reader = {});

  const PanelView& view() const { return view_; }
  // Its weights are null unless there is a bfloat16 copy.
  PanelView bfloat16_view() const { return bfloat16_ ? bfloat16_->view_ : PanelView{}; }
  int64_t depth() const { return view_.depth; }
  int64_t lanes() const { return lanes_; }
  // Returns the number of columns in a result, including padding.
  int64_t width() const { return view_.vectors * lanes_; }

  void Multiply(const ProductRows& rows, bool backward = false) const {
    MultiplyColumns(rows, 0, view_.vectors, backward);
  }
  // Computes only `vectors` vectors of columns from `column` on. The range must be whole panels.
  void MultiplyColumns(const ProductRows& rows, int64_t column, int64_t vectors,
                       bool backward = false) const {
    const Panels& own = rows.count <= bfloat16_rows_ && bfloat16_ ? *bfloat16_ : *this;
    own.multiply_(rows,
                  {own.view_.weights + column * own.stored_rows_, depth(), vectors,
                   view_.bias + column, view_.scales + column},
                  backward);
  }

 private:
  static absl::StatusOr<Panels> PackAs(std::span<const Tensor> matrices,
                                       std::span<const Tensor> biases, Precision precision,
                                       const PanelKernel& reader);

  Tensor memory_;
  PanelView view_ = {};
  int64_t lanes_ = 1;
  int64_t stored_rows_ = 0;
  DotKernel::Multiply* multiply_ = nullptr;
  std::shared_ptr<const Panels> bfloat16_;
  // The most rows that MultiplyColumns gives to the bfloat16 copy.
  int64_t bfloat16_rows_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_KERNELS_DOT_PANELS_H_
