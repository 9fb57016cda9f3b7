// The choices of how a model is computed: the precision of its weights, and the engine of its
// recurrent layers.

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

enum class Engine : uint8_t { kAuto, kOneDnn, kFused, kReference };

// Returns "auto", "onednn", "fused" or "reference".
const char* EngineName(Engine engine);
absl::StatusOr<Engine> ParseEngine(std::string_view name);

struct EngineOptions {
  Engine engine = Engine::kAuto;
  Precision precision = Precision::kFloat32;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_PRECISION_H_
