#include "gruve/recurrent/engines.h"

#include "gruve/kernels/dot_kernel.h"

namespace gruve {
namespace {

// In a layer with fewer units, a call to oneDNN costs more than the fused kernel's whole product.
constexpr int64_t kMinMatmulUnits = 96;

// With vector code, the fused engine won on every shape measured. Without it, oneDNN's SSE code
// wins once a frame's arithmetic outweighs a call. docs/engines.md has the figures.
Engine FasterEngine(const CellShape& shape) {
  constexpr int64_t kMinOneDnnWeights = 6144;
  return BestDotKernel().lanes == 1 && shape.WeightCount() >= kMinOneDnnWeights ? Engine::kOneDnn
                                                                                : Engine::kFused;
}

}  // namespace

PackedLayer PackLayer(const CellDefinition& cell, const EngineOptions& options) {
  const auto [engine, precision] = options;
  if (engine == Engine::kReference) return PackReferenceLayer(cell, precision);
  if (engine != Engine::kFused && precision != Precision::kFloat32 &&
      MultipliesNatively(precision)) {
    if (engine == Engine::kOneDnn) return PackMatmulLayer(cell, precision, /*min_rows=*/0);
    // Inputs of 8 bits would add an error of the size of the weights', so a user must ask for them.
    if (precision == Precision::kBFloat16 && cell.shape.units >= kMinMatmulUnits)
      return PackMatmulLayer(cell, precision, OneDnnMatmul::kRowStep);
  }
  if ((engine == Engine::kAuto ? FasterEngine(cell.shape) : engine) == Engine::kOneDnn &&
      precision == Precision::kFloat32 && cell.onednn) {
    return PackOneDnnLayer(cell);
  }
  return PackFusedLayer(cell, precision);
}

}  // namespace gruve
