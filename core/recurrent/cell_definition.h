// What the engines need to know about a cell: its weights and its gates. The folder of each cell
// has a function that returns a CellDefinition, which engines.h turns into a layer.

#ifndef GRUVE_RECURRENT_CELL_DEFINITION_H_
#define GRUVE_RECURRENT_CELL_DEFINITION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/recurrent/fused_kernels.h"
#include "gruve/tensor/activation.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

struct CellShape {
  const char* name = "";  // For messages, such as "an LSTM".
  int64_t input_size = 0;
  int64_t units = 0;
  int64_t gates = 0;
  // The size of the state h, which is also the output. Without a projection, it is `units`.
  int64_t state_size = 0;
  // Whether there is a second state c, with a value for each unit, which no matrix multiplies.
  bool has_cell_state = false;
  bool has_projection = false;

  // Returns the number of weights in the matrices, which is also the multiply-adds of one frame.
  int64_t WeightCount() const {
    return ((input_size + state_size) * gates + (has_projection ? state_size : 0)) * units;
  }
};

// float32 views with any strides, so a file's own layout needs no copy. Each list has an entry for
// every gate, in the order that the cell's header gives.
struct GateWeights {
  std::vector<Tensor> input;   // [input_size,units]
  std::vector<Tensor> hidden;  // [state_size,units]
  // [units], or undefined for zeros.
  std::vector<Tensor> input_bias;
  std::vector<Tensor> hidden_bias;
  Tensor peepholes;   // [3,units], or undefined.
  Tensor projection;  // [units,state_size], or undefined.
};

// Returns packed copies of all the weights, with the matrices rounded to `precision`, and with
// zeros for each bias that is undefined.
absl::StatusOr<GateWeights> RoundedTo(Precision precision, GateWeights weights);

using Doubles = std::vector<double>;

// Advances the states `h` and `c` by the frame `x` in float64. The weights come from RoundedTo.
using ReferenceStep =
    std::function<void(const GateWeights& weights, const Doubles& x, Doubles& h, Doubles& c)>;

// Returns x·matrix + bias, for a ReferenceStep. The bias may be undefined.
Doubles AffineExactly(const Doubles& x, const Tensor& matrix, const Tensor& bias);
// Limits `x` to [-clip, clip], and applies the activation, for a ReferenceStep.
double ClipAndActivateExactly(std::optional<float> clip, const Activation& activation, double x);

// The recurrent primitives of oneDNN. Each takes its gates in the order of the cell's header.
enum class OneDnnCell : uint8_t { kGru, kLinearBeforeResetGru, kLstm, kTanhRnn, kReluRnn };

struct CellDefinition {
  CellShape shape;
  GateWeights weights;
  ReferenceStep reference;
  // Returns the kernels for the instruction set of BestDotKernel(). It is called only while a layer
  // is packed, and its result must not refer to the weights.
  std::function<absl::StatusOr<FusedKernels>(Precision precision)> fused;
  // Whether the last gate's hidden matrix multiplies the result of GateKernel::prepare, and not the
  // state. A cell with a projection cannot also do this.
  bool last_gate_is_late = false;
  std::optional<OneDnnCell> onednn;  // Empty if oneDNN has no such cell.
};

}  // namespace gruve

#endif  // GRUVE_RECURRENT_CELL_DEFINITION_H_
