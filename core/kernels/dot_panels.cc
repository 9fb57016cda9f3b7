#include "gruve/kernels/dot_panels.h"

#include <algorithm>
#include <vector>

#include "gruve/kernels/quantize.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Quantises `count` columns from `column` on. Writes one vector every `step` floats of `to`, which
// must be zeroed.
void PackInt8(const Tensor& matrix, int64_t column, int64_t count, int64_t lanes, float* to,
              int64_t step, float* scales) {
  const Dims& dims = matrix.dims();
  for (int64_t lane = 0; lane < count; ++lane) {
    scales[lane] = Int8Scale(matrix, column + lane);
    const float* from = matrix.data<float>() + (column + lane) * dims.stride(1);
    for (int64_t row = 0; row < dims.size(0); ++row) {
      auto* bytes = reinterpret_cast<unsigned char*>(to + row / 4 * step);
      bytes[(row & 2) * lanes + 2 * lane + row % 2] =
          ToInt8(from[row * dims.stride(0)], scales[lane]);
    }
  }
}

}  // namespace

absl::StatusOr<Panels> Panels::Pack(std::span<const Tensor> matrices,
                                    std::span<const Tensor> biases, Precision precision,
                                    const PanelKernel& reader) {
  if (precision != Precision::kBFloat16 || BestDotKernel().tiles_widen)
    return PackAs(matrices, biases, precision, reader);
  std::vector<Tensor> rounded;
  for (const Tensor& matrix : matrices) {
    GRUVE_ASSIGN_OR_RETURN(rounded.emplace_back(), RoundedTo(precision, matrix));
  }
  GRUVE_ASSIGN_OR_RETURN(Panels panels, PackAs(rounded, biases, Precision::kFloat32, reader));
  GRUVE_ASSIGN_OR_RETURN(Panels copy, PackAs(matrices, biases, precision, reader));
  panels.bfloat16_ = std::make_shared<const Panels>(std::move(copy));
  panels.bfloat16_rows_ = reader.multiply == nullptr ? kFewRows : 0;
  return panels;
}

absl::StatusOr<Panels> Panels::PackAs(std::span<const Tensor> matrices,
                                      std::span<const Tensor> biases, Precision precision,
                                      const PanelKernel& reader) {
  const DotKernel& kernel = BestDotKernel();
  const bool is_bfloat16 = precision == Precision::kBFloat16;
  const bool is_int8 = precision == Precision::kInt8;
  const DotKernel::Format& format = is_bfloat16 ? kernel.bfloat16 : kernel.float32;
  const int64_t rows_per_lane = is_int8 ? 4 : is_bfloat16 ? 2 : 1;
  const int64_t lanes = kernel.lanes;
  const int64_t depth = matrices[0].size(0);
  const int64_t columns = matrices[0].size(1);
  const int64_t matrix_count = std::ssize(matrices);
  const int64_t vectors = (columns + lanes - 1) / lanes * matrix_count;

  Panels panels;
  panels.lanes_ = lanes;
  panels.stored_rows_ = (depth + rows_per_lane - 1) / rows_per_lane;
  panels.multiply_ = is_int8 ? BestInt8Multiply() : format.multiply;
  if (reader.multiply != nullptr) panels.multiply_ = reader.multiply;
  GRUVE_ASSIGN_OR_RETURN(
      panels.memory_,
      Tensor::Allocate(DataType::kFloat32, {panels.stored_rows_ + 2, vectors * lanes}));
  auto* weights = panels.memory_.data<float>();
  float* bias = weights + panels.stored_rows_ * vectors * lanes;
  float* scales = bias + vectors * lanes;
  panels.view_ = {weights, depth, vectors, bias, scales};

  for (int64_t vector = 0; vector < vectors; ++vector) {
    const int64_t column = vector / matrix_count * lanes;
    const int64_t count = std::min(lanes, columns - column);
    if (const Tensor& from = biases[vector % matrix_count]; from.IsDefined()) {
      const int64_t stride = from.dims().stride();
      kernel.float32.pack({from.data<float>() + column * stride, 0, stride, 1, count},
                          bias + vector * lanes, 0);
    }
    if (depth == 0) continue;
    const Tensor& matrix = matrices[vector % matrix_count];
    const Dims& dims = matrix.dims();
    const int64_t panel_start = vector / reader.panel_vectors * reader.panel_vectors;
    float* to = weights + (panel_start * panels.stored_rows_ + vector - panel_start) * lanes;
    const int64_t step = std::min(reader.panel_vectors, vectors - panel_start) * lanes;
    if (is_int8) {
      PackInt8(matrix, column, count, lanes, to, step, scales + vector * lanes);
    } else {
      format.pack({matrix.data<float>() + column * dims.stride(1), dims.stride(0), dims.stride(1),
                   depth, count},
                  to, step);
    }
  }
  return panels;
}

}  // namespace gruve
