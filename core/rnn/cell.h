// What one layer of a simple (Elman) RNN computes in one direction.
//
//   h' = f(x·W_i + b_i + h·W_h + b_h)

#ifndef GRUVE_RNN_CELL_H_
#define GRUVE_RNN_CELL_H_

#include <optional>

#include "gruve/recurrent/cell_definition.h"
#include "gruve/tensor/activation.h"

namespace gruve {

struct RnnCell {
  Activation activation = {Activation::Kind::kTanh};  // f
  // Limits the argument of f to [-clip, clip].
  std::optional<float> clip;
};

// The weights have one gate, and give the sizes.
CellDefinition DefineRnn(const RnnCell& cell, GateWeights weights);

}  // namespace gruve

#endif  // GRUVE_RNN_CELL_H_
