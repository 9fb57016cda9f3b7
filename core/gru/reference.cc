// The reference engine, against which the tests check the others. It computes the equations of
// cell.h in float64, one number at a time.

#include <algorithm>
#include <vector>

#include "gruve/gru/engines.h"
#include "gruve/gru/sequences.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using Doubles = std::vector<double>;

// Returns x·matrix + bias.
Doubles Affine(const Doubles& x, const Tensor& matrix, const Tensor& bias) {
  Doubles sums(bias.values<float>().begin(), bias.values<float>().end());
  const float* weight = matrix.data<float>();
  for (const double value : x) {
    for (double& sum : sums) sum += value * *weight++;
  }
  return sums;
}

class ReferenceLayer final : public GruLayer {
 public:
  // The weights are packed, and every bias is defined.
  ReferenceLayer(const GruCell& cell, GruWeights weights)
      : cell_(cell), weights_(std::move(weights)) {}

  absl::Status Run(const GruPass& pass, Scratch& /*scratch*/) const override {
    GRUVE_RETURN_IF_ERROR(CheckPass(cell_, pass));
    Sequences sequences(cell_, pass);
    Doubles h(cell_.hidden_size);
    for (int64_t i = 0; i < sequences.count(); ++i) {
      const Sequence sequence = sequences.Next();
      sequences.ReadInitialState(sequence, h.data());
      for (int64_t done = 0; done < sequences.frames(); ++done) {
        const int64_t frame = sequences.FrameAfter(done);
        if (!sequences.Has(sequence, frame)) {
          sequences.Skip(sequence, frame);
          continue;
        }
        const float* x = sequences.Input(sequence, frame);
        Advance({x, x + cell_.input_size}, h);
        if (float* output = sequences.Output(sequence, frame)) std::ranges::copy(h, output);
      }
      std::ranges::copy(h, sequence.final_state);
    }
    return absl::OkStatus();
  }

  Engine EngineFor(int64_t /*frames*/, int64_t /*batch*/) const override {
    return Engine::kReference;
  }

 private:
  void Advance(const Doubles& x, Doubles& h) const {
    const Doubles z = GateValues(kUpdateGate, x, h);
    const Doubles r = GateValues(kResetGate, x, h);
    const bool before = cell_.reset == ResetForm::kBefore;
    Doubles seen = h;
    for (size_t i = 0; before && i < h.size(); ++i) seen[i] *= r[i];
    const Doubles from_x = FromInput(kCandidateGate, x);
    const Doubles from_h = FromState(kCandidateGate, seen);
    for (size_t i = 0; i < h.size(); ++i) {
      const double n =
          Apply(cell_.candidate_activation, from_x[i] + (before ? 1 : r[i]) * from_h[i]);
      h[i] = (1 - z[i]) * n + z[i] * h[i];
    }
  }

  Doubles GateValues(Gate gate, const Doubles& x, const Doubles& h) const {
    Doubles values = FromInput(gate, x);
    const Doubles from_h = FromState(gate, h);
    for (size_t i = 0; i < h.size(); ++i) {
      values[i] = Apply(cell_.gate_activation, values[i] + from_h[i]);
    }
    return values;
  }

  Doubles FromInput(Gate gate, const Doubles& x) const {
    return Affine(x, weights_.input[gate], weights_.input_bias[gate]);
  }
  Doubles FromState(Gate gate, const Doubles& h) const {
    return Affine(h, weights_.hidden[gate], weights_.hidden_bias[gate]);
  }
  double Apply(const Activation& activation, double x) const {
    return ActivateExactly(activation,
                           cell_.clip ? std::clamp<double>(x, -*cell_.clip, *cell_.clip) : x);
  }

  GruCell cell_;
  GruWeights weights_;
};

}  // namespace

PackedLayer PackReferenceLayer(const GruCell& cell, const GruWeights& weights,
                               Precision precision) {
  GRUVE_ASSIGN_OR_RETURN(GruWeights copy, RoundedTo(precision, weights));
  for (int gate = 0; gate < kGateCount; ++gate) {
    for (Tensor* bias : {&copy.input_bias[gate], &copy.hidden_bias[gate]}) {
      GRUVE_ASSIGN_OR_RETURN(*bias, bias->IsDefined() ? CopyOf(*bias) : Zeros({cell.hidden_size}));
    }
  }
  return std::make_unique<ReferenceLayer>(cell, std::move(copy));
}

}  // namespace gruve
