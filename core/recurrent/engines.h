// Packs a cell for an engine. The cell's sizes must be positive, and its weights must have the
// shapes that GateWeights gives.

#ifndef GRUVE_RECURRENT_ENGINES_H_
#define GRUVE_RECURRENT_ENGINES_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/kernels/onednn_matmul.h"
#include "gruve/recurrent/cell_definition.h"
#include "gruve/recurrent/layer.h"

namespace gruve {

using PackedLayer = absl::StatusOr<std::unique_ptr<const RecurrentLayer>>;

// Chooses one of the functions below. If an engine does not support the cell, another one runs it.
PackedLayer PackLayer(const CellDefinition& cell, const EngineOptions& options);

PackedLayer PackReferenceLayer(const CellDefinition& cell, Precision precision);
PackedLayer PackFusedLayer(const CellDefinition& cell, Precision precision);
// Packs for the fused engine. Passes of `min_rows` sequences or more use oneDNN's
// matrix products, if oneDNN has them on this CPU and they agree with the fused kernel's.
PackedLayer PackMatmulLayer(const CellDefinition& cell, Precision precision, int64_t min_rows,
                            OneDnnMatmul::Operands operands = OneDnnMatmul::Operands::kNative);
// Supports only float32 weights, and a cell whose `onednn` is set.
PackedLayer PackOneDnnLayer(const CellDefinition& cell);

}  // namespace gruve

#endif  // GRUVE_RECURRENT_ENGINES_H_
