// The GRU of cell.h, in the form that the engines of core/recurrent take.

#ifndef GRUVE_GRU_DEFINITION_H_
#define GRUVE_GRU_DEFINITION_H_

#include <memory>

#include "gruve/gru/cell.h"
#include "gruve/gru/engine.h"
#include "gruve/recurrent/cell_definition.h"
#include "gruve/recurrent/layer.h"

namespace gruve {

// The weights are in the order of Gate.
CellDefinition DefineGru(const GruCell& cell, GateWeights weights);
GateWeights ToGateWeights(const GruWeights& weights);

// Gives a layer that was packed from DefineGru the installed interface.
std::unique_ptr<const GruLayer> AsGruLayer(std::unique_ptr<const RecurrentLayer> layer);

}  // namespace gruve

#endif  // GRUVE_GRU_DEFINITION_H_
