#ifndef GRUVE_TENSOR_PRECISION_H_
#define GRUVE_TENSOR_PRECISION_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

// How matrices of weights are held. Biases, results and state are float32 in each.
enum class Precision : uint8_t {
  kFloat32,
  kBFloat16,  // Rounded to nearest.
  kInt8,      // From -127 to 127, times a scale for each output channel.
};

// "f32", "bf16" or "int8".
const char* PrecisionName(Precision precision);
absl::StatusOr<Precision> ParsePrecision(std::string_view name);

}  // namespace gruve

#endif  // GRUVE_TENSOR_PRECISION_H_
