// The engines behind PackGruLayer. Each takes weights that CheckWeights has passed.

#ifndef GRUVE_GRU_ENGINES_H_
#define GRUVE_GRU_ENGINES_H_

#include <cstdint>
#include <memory>

#include "gruve/gru/engine.h"
#include "gruve/gru/onednn_matmul.h"

namespace gruve {

using PackedLayer = absl::StatusOr<std::unique_ptr<const GruLayer>>;

PackedLayer PackReferenceLayer(const GruCell& cell, const GruWeights& weights, Precision precision);
PackedLayer PackFusedLayer(const GruCell& cell, const GruWeights& weights, Precision precision);
// The fused engine in bfloat16, with oneDNN's products for passes of `least_rows` sequences or
// more, provided that oneDNN has them and that they agree with the fused kernel's.
PackedLayer PackMatmulLayer(const GruCell& cell, const GruWeights& weights, int64_t least_rows,
                            OneDnnMatmul::Operands operands = OneDnnMatmul::Operands::kBFloat16);
// float32 and standard gates only.
PackedLayer PackOneDnnLayer(const GruCell& cell, const GruWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRU_ENGINES_H_
