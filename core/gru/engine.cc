#include "gruve/gru/engine.h"

#include <array>

#include "gruve/gru/engines.h"
#include "gruve/kernels/dot_kernel.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::array kEngineNames = {"auto", "onednn", "fused", "reference"};

// In a layer with fewer units, a call to oneDNN costs more than the fused kernel's whole product.
constexpr int64_t kMinMatmulUnits = 96;

// With vector code, the fused engine won on every shape measured. Without it, oneDNN's SSE code
// wins once a frame's arithmetic outweighs a call. docs/engines.md has the figures.
Engine FasterEngine(const GruCell& cell) {
  constexpr int64_t kMinWeightsPerGate = 2048;
  const int64_t weights = (cell.input_size + cell.hidden_size) * cell.hidden_size;
  return BestDotKernel().lanes == 1 && weights >= kMinWeightsPerGate ? Engine::kOneDnn
                                                                     : Engine::kFused;
}

}  // namespace

const char* EngineName(Engine engine) { return kEngineNames[static_cast<size_t>(engine)]; }

absl::StatusOr<Engine> ParseEngine(std::string_view name) {
  for (size_t i = 0; i < kEngineNames.size(); ++i) {
    if (name == kEngineNames[i]) return static_cast<Engine>(i);
  }
  return Invalid("unknown engine ", Quoted(name), ", expected auto, onednn, fused or reference");
}

absl::StatusOr<std::unique_ptr<const GruLayer>> PackGruLayer(const GruCell& cell,
                                                             const GruWeights& weights,
                                                             const EngineOptions& options) {
  GRUVE_RETURN_IF_ERROR(CheckWeights(cell, weights));
  const auto [engine, precision] = options;
  if (engine == Engine::kReference) return PackReferenceLayer(cell, weights, precision);
  if (engine != Engine::kFused && precision == Precision::kBFloat16 && HasNativeBFloat16()) {
    if (engine == Engine::kOneDnn) return PackMatmulLayer(cell, weights, /*min_rows=*/0);
    if (cell.hidden_size >= kMinMatmulUnits) {
      return PackMatmulLayer(cell, weights, OneDnnMatmul::kRowStep);
    }
  }
  if ((engine == Engine::kAuto ? FasterEngine(cell) : engine) == Engine::kOneDnn &&
      precision == Precision::kFloat32 && HasStandardGates(cell)) {
    return PackOneDnnLayer(cell, weights);
  }
  return PackFusedLayer(cell, weights, precision);
}

}  // namespace gruve
