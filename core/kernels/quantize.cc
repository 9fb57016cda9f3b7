#include "gruve/kernels/quantize.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {

float Int8Scale(const Tensor& matrix, int64_t column) {
  const Dims& dims = matrix.dims();
  float most = 0;
  for (int64_t row = 0; row < dims.size(0); ++row) {
    const float weight = matrix.data<float>()[row * dims.stride(0) + column * dims.stride(1)];
    if (!std::isfinite(weight)) return std::numeric_limits<float>::quiet_NaN();
    most = std::max(most, std::abs(weight));
  }
  return most / 127;
}

int8_t ToInt8(float weight, float scale) {
  return static_cast<int8_t>(scale > 0 ? std::rint(std::clamp(weight / scale, -127.0F, 127.0F))
                                       : 0);
}

absl::StatusOr<Tensor> RoundedTo(Precision precision, const Tensor& matrix) {
  GRUVE_ASSIGN_OR_RETURN(Tensor copy, CopyOf(matrix));
  const std::span values = copy.values<float>();
  if (precision == Precision::kBFloat16) {
    for (float& value : values) value = static_cast<float>(BFloat16(value));
  }
  if (precision == Precision::kInt8) {
    for (int64_t column = 0; column < copy.size(1); ++column) {
      const float scale = Int8Scale(copy, column);
      for (size_t i = column; i < values.size(); i += copy.size(1)) {
        values[i] = ToInt8(values[i], scale) * scale;
      }
    }
  }
  return copy;
}

}  // namespace gruve
