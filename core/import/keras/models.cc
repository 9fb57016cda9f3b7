// Sequential and functional models, which are layers too.

#include <algorithm>

#include "gruve/import/keras/layers.h"
#include "gruve/import/keras/wiring.h"

namespace gruve::keras {
namespace {

// The outputs of each use of a layer, once it has been called.
using Results = std::vector<std::optional<Flows>>;

absl::StatusOr<Flow> FlowFrom(const Source& source, const Wiring& wiring, const Results& results) {
  const std::optional<Flows>& outputs = results[source.use];
  if (outputs && source.output < outputs->size()) return (*outputs)[source.output];
  return Invalid("output ", source.output, " of ", wiring.uses[source.use].layer->Describe(),
                 " does not follow from the model's inputs");
}

bool IsReady(const LayerUse& use, const Results& results) {
  const auto is_done = [&](const std::optional<Source>& source) {
    return !source || results[source->use].has_value();
  };
  return std::ranges::all_of(use.inputs, is_done) && std::ranges::all_of(use.masks, is_done);
}

// Keras 3 hands a layer its input's mask only if that is the layer's sole tensor. So a GRU with an
// initial state takes every frame, though the mask goes on to later layers.
absl::StatusOr<Flows> CallPastMask(Build& build, const Layer& layer, Flows inputs) {
  const Flow masked = inputs[0];
  inputs[0] = masked.WithoutMask();
  GRUVE_ASSIGN_OR_RETURN(Flows outputs, CallLayer(build, layer, std::move(inputs)));
  build.graph.warnings.push_back(absl::StrCat(
      layer.Describe(), " has an initial state, so it ignores its mask, as in Keras 3"));
  for (Flow& output : outputs) {
    if (output.rank == masked.rank) output = output.WithMaskOf(masked);
  }
  EndMasksAfter(build, layer, outputs);
  return outputs;
}

absl::StatusOr<Flows> CallUse(Call& model, const LayerUse& use, const Wiring& wiring,
                              const Results& results) {
  Flows inputs;
  for (const Source& source : use.inputs) {
    GRUVE_ASSIGN_OR_RETURN(inputs.emplace_back(), FlowFrom(source, wiring, results));
  }
  const Flow first_input = inputs[0];
  for (size_t index = 0; index < std::min(inputs.size(), use.masks.size()); ++index) {
    if (!use.masks[index]) continue;
    GRUVE_ASSIGN_OR_RETURN(const Flow mask, FlowFrom(*use.masks[index], wiring, results));
    inputs[index].mask = model.Cast(mask.value, DataType::kBool);
    inputs[index].mask_rank = mask.rank;
  }
  const auto build = use.layer->kind->build;
  const bool has_initial_state =
      (build == BuildRecurrent || build == BuildBidirectional) && inputs.size() > 1;
  const bool is_given_mask = !use.masks.empty() && use.masks[0];
  if (model.IsKeras3() && has_initial_state && inputs[0].has_mask() && !is_given_mask) {
    return CallPastMask(model.build, *use.layer, std::move(inputs));
  }
  GRUVE_ASSIGN_OR_RETURN(Flows outputs,
                         CallLayer(model.build, *use.layer, std::move(inputs), use.arguments));
  // A nested model attaches the argument to its input, so its layers pass it on in any release.
  if (is_given_mask && !model.version().passes_on_mask_argument() && !use.layer->is_model()) {
    for (Flow& output : outputs) {
      if (output.has_mask()) output = output.WithMaskOf(first_input);
    }
  }
  return outputs;
}

}  // namespace

absl::Status BuildSequential(Call& call) {
  call.outputs = call.inputs;
  for (const Layer& layer : call.layer.children) {
    if (layer.type == "InputLayer") continue;
    GRUVE_ASSIGN_OR_RETURN(call.outputs, CallLayer(call.build, layer, call.outputs));
  }
  return absl::OkStatus();
}

absl::Status BuildFunctional(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const Wiring wiring, ReadWiring(call.layer, call.build.version));
  if (call.inputs.size() != wiring.inputs.size()) {
    return Invalid("it has ", call.inputs.size(), " inputs, expected ", wiring.inputs.size());
  }
  Results results(wiring.uses.size());
  for (size_t index = 0; index < wiring.inputs.size(); ++index) {
    results[wiring.inputs[index].use] = {call.inputs[index]};
  }
  // Layers are listed in order, except that a shared one may wait for a later one.
  for (bool has_advanced = true; has_advanced;) {
    has_advanced = false;
    for (size_t index = 0; index < results.size(); ++index) {
      const LayerUse& use = wiring.uses[index];
      if (results[index] || use.inputs.empty() || !IsReady(use, results)) continue;
      GRUVE_ASSIGN_OR_RETURN(results[index], CallUse(call, use, wiring, results));
      has_advanced = true;
    }
  }
  for (const Source& source : wiring.outputs) {
    GRUVE_ASSIGN_OR_RETURN(call.outputs.emplace_back(), FlowFrom(source, wiring, results));
  }
  return absl::OkStatus();
}

}  // namespace gruve::keras
