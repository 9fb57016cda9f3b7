#include "gruve/gru/engine.h"

#include <utility>

#include "gruve/gru/definition.h"
#include "gruve/recurrent/engines.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class GruLayerAdapter final : public GruLayer {
 public:
  explicit GruLayerAdapter(std::unique_ptr<const RecurrentLayer> layer)
      : layer_(std::move(layer)) {}

  absl::Status Run(const GruPass& pass, Scratch& scratch) const override {
    return layer_->Run({.input = pass.input,
                        .initial_state = pass.initial_state,
                        .initial_cell = no_cell_,
                        .lengths = pass.lengths,
                        .mask = pass.mask,
                        .reverse = pass.reverse,
                        .output = pass.output,
                        .final_state = pass.final_state,
                        .final_cell = no_cell_},
                       scratch);
  }

  Engine EngineFor(int64_t frames, int64_t batch) const override {
    return layer_->EngineFor(frames, batch);
  }

 private:
  std::unique_ptr<const RecurrentLayer> layer_;
  Tensor no_cell_;
};

}  // namespace

std::unique_ptr<const GruLayer> AsGruLayer(std::unique_ptr<const RecurrentLayer> layer) {
  return std::make_unique<GruLayerAdapter>(std::move(layer));
}

absl::StatusOr<std::unique_ptr<const GruLayer>> PackGruLayer(const GruCell& cell,
                                                             const GruWeights& weights,
                                                             const EngineOptions& options) {
  GRUVE_RETURN_IF_ERROR(CheckWeights(cell, weights));
  GRUVE_ASSIGN_OR_RETURN(auto layer, PackLayer(DefineGru(cell, ToGateWeights(weights)), options));
  return AsGruLayer(std::move(layer));
}

}  // namespace gruve
