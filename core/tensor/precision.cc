#include "gruve/tensor/precision.h"

#include <array>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::array kPrecisionNames = {"f32", "bf16", "int8"};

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

}  // namespace gruve
