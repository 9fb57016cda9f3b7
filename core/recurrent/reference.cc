// The reference engine, against which the tests check the others. It computes a cell's equations in
// float64, one number at a time.

#include <algorithm>

#include "gruve/recurrent/engines.h"
#include "gruve/recurrent/sequences.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class ReferenceLayer final : public RecurrentLayer {
 public:
  ReferenceLayer(const CellDefinition& cell, GateWeights rounded)
      : shape_(cell.shape), step_(cell.reference), weights_(std::move(rounded)) {}

  absl::Status Run(const RecurrentPass& pass, Scratch& /*scratch*/) const override {
    GRUVE_RETURN_IF_ERROR(CheckPass(shape_, pass));
    Sequences sequences(shape_, pass);
    Doubles h(shape_.state_size);
    Doubles c(sequences.cell_size());
    for (int64_t i = 0; i < sequences.count(); ++i) {
      const Sequence sequence = sequences.Next(shape_.has_cell_state);
      sequences.ReadInitialState(sequence, h.data());
      sequences.ReadInitialCell(sequence, c.data());
      for (int64_t done = 0; done < sequences.frames(); ++done) {
        const int64_t frame = sequences.FrameAfter(done);
        if (!sequences.Has(sequence, frame)) {
          sequences.Skip(sequence, frame);
          continue;
        }
        const float* x = sequences.Input(sequence, frame);
        step_(weights_, {x, x + shape_.input_size}, h, c);
        if (float* output = sequences.Output(sequence, frame)) std::ranges::copy(h, output);
      }
      std::ranges::copy(h, sequence.final_state);
      std::ranges::copy(c, sequence.final_cell);
    }
    return absl::OkStatus();
  }

  Engine EngineFor(int64_t /*frames*/, int64_t /*batch*/) const override {
    return Engine::kReference;
  }

 private:
  CellShape shape_;
  ReferenceStep step_;
  GateWeights weights_;
};

}  // namespace

PackedLayer PackReferenceLayer(const CellDefinition& cell, Precision precision) {
  GRUVE_ASSIGN_OR_RETURN(GateWeights rounded, RoundedTo(precision, cell.weights));
  return std::make_unique<ReferenceLayer>(cell, std::move(rounded));
}

}  // namespace gruve
