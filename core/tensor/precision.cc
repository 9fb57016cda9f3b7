#include "gruve/tensor/precision.h"

#include <array>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::array kPrecisionNames = {"f32", "bf16", "int8"};
constexpr std::array kEngineNames = {"auto", "onednn", "fused", "reference"};

}  // namespace

const char* PrecisionName(Precision precision) {
  return kPrecisionNames[static_cast<size_t>(precision)];
}

absl::StatusOr<Precision> ParsePrecision(std::string_view name) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i) {
    if (name == kPrecisionNames[i]) return static_cast<Precision>(i);
  }
  return Invalid("unknown precision ", Quoted(name), ", expected f32, bf16 or int8");
}

const char* EngineName(Engine engine) { return kEngineNames[static_cast<size_t>(engine)]; }

absl::StatusOr<Engine> ParseEngine(std::string_view name) {
  for (size_t i = 0; i < kEngineNames.size(); ++i) {
    if (name == kEngineNames[i]) return static_cast<Engine>(i);
  }
  return Invalid("unknown engine ", Quoted(name), ", expected auto, onednn, fused or reference");
}

}  // namespace gruve
