// The number formats in which weights can be stored.

#ifndef GRUVE_TENSOR_PRECISION_H_
#define GRUVE_TENSOR_PRECISION_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

// The format of weight matrices. Biases, results and state are always float32.
enum class Precision : uint8_t {
  kFloat32,
  kBFloat16,  // Rounded to nearest.
  kInt8,      // From -127 to 127, times a scale for each output channel.
};

// Returns "f32", "bf16" or "int8".
const char* PrecisionName(Precision precision);
absl::StatusOr<Precision> ParsePrecision(std::string_view name);

}  // namespace gruve

#endif  // GRUVE_TENSOR_PRECISION_H_
