// The engines that PackGruLayer chooses from. Their weights must have passed CheckWeights.

#ifndef GRUVE_GRU_ENGINES_H_
#define GRUVE_GRU_ENGINES_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/gru/cell.h"
#include "gruve/gru/engine.h"
#include "gruve/gru/onednn_matmul.h"
#include "gruve/kernels/quantize.h"
#include "gruve/tensor/status.h"

namespace gruve {

using PackedLayer = absl::StatusOr<std::unique_ptr<const GruLayer>>;

PackedLayer PackReferenceLayer(const GruCell& cell, const GruWeights& weights, Precision precision);
PackedLayer PackFusedLayer(const GruCell& cell, const GruWeights& weights, Precision precision);
// Packs for the fused engine in bfloat16. Passes of `min_rows` sequences or more use oneDNN's
// matrix products, if oneDNN has them on this CPU and they agree with the fused kernel's.
PackedLayer PackMatmulLayer(const GruCell& cell, const GruWeights& weights, int64_t min_rows,
                            OneDnnMatmul::Operands operands = OneDnnMatmul::Operands::kBFloat16);
// Supports only float32 weights and the standard gates.
PackedLayer PackOneDnnLayer(const GruCell& cell, const GruWeights& weights);

// Returns the same biases, and packed copies of the matrices rounded to `precision`.
inline absl::StatusOr<GruWeights> RoundedTo(Precision precision, GruWeights weights) {
  for (int gate = 0; gate < kGateCount; ++gate) {
    for (Tensor* matrix : {&weights.input[gate], &weights.hidden[gate]}) {
      GRUVE_ASSIGN_OR_RETURN(*matrix, RoundedTo(precision, *matrix));
    }
  }
  return weights;
}

}  // namespace gruve

#endif  // GRUVE_GRU_ENGINES_H_
