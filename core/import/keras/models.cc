// Sequential and functional models, which are layers too.

#include <algorithm>
#include <numeric>

#include "gruve/import/keras/layers.h"
#include "gruve/import/keras/topology.h"

namespace gruve::keras {
namespace {

// The outputs of each use of a layer, once it has been called.
using Results = std::vector<std::optional<KerasTensors>>;

// Returns `tensor`, without its mask if a layer that ran earlier has stripped it.
KerasTensor AfterStripping(BuildContext& build, const KerasTensor& tensor) {
  const auto found = build.stripped_masks.find({tensor.value, tensor.mask});
  if (found == build.stripped_masks.end()) return tensor;
  const std::string warning = absl::StrCat(
      found->second->Describe(), " strips the masks from its inputs, as in Keras from 3.8 on");
  if (std::ranges::count(build.graph.warnings, warning) == 0) {
    build.graph.warnings.push_back(warning);
  }
  return tensor.WithoutMask();
}

absl::StatusOr<KerasTensor> FindOutput(BuildContext& build, const OutputRef& source,
                                       const Topology& topology, const Results& results) {
  const std::optional<KerasTensors>& outputs = results[source.use];
  if (outputs && source.output < outputs->size()) {
    return AfterStripping(build, (*outputs)[source.output]);
  }
  return Invalid("output ", source.output, " of ", topology.uses[source.use].layer->Describe(),
                 " does not follow from the model's inputs");
}

bool IsReady(const LayerUse& use, const Results& results) {
  return std::ranges::all_of(
      use.sources, [&](const OutputRef& source) { return results[source.use].has_value(); });
}

bool HasMultiHeadAttention(const Layer& layer) {
  return layer.kind->build == BuildMultiHeadAttention ||
         std::ranges::any_of(layer.children, HasMultiHeadAttention);
}

// Returns the order in which to call the layers. It is the file's, since the names of a model's
// states depend on it. If MultiHeadAttention strips masks, the order changes the answers, so it
// must be the one in which Keras runs them.
std::vector<size_t> CallOrder(const Call& model, const Topology& topology) {
  if (model.version().multi_head_strips_masks() && HasMultiHeadAttention(model.layer)) {
    return KerasRunOrder(topology);
  }
  std::vector<size_t> order(topology.uses.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Keras 3 gives a layer its input's mask only if that input is the layer's sole tensor. So a
// recurrent layer with an initial state ignores the mask, which still propagates to later layers.
absl::StatusOr<KerasTensors> CallIgnoringMask(BuildContext& build, const Layer& layer,
                                              KerasTensors inputs) {
  const KerasTensor masked = inputs[0];
  inputs[0] = masked.WithoutMask();
  GRUVE_ASSIGN_OR_RETURN(KerasTensors outputs, CallLayer(build, layer, std::move(inputs)));
  build.graph.warnings.push_back(absl::StrCat(
      layer.Describe(), " has an initial state, so it ignores its mask, as in Keras 3"));
  for (KerasTensor& output : outputs) {
    if (output.rank == masked.rank) output = output.WithMaskOf(masked);
  }
  EndMasksAfter(build, layer, outputs);
  return outputs;
}

absl::StatusOr<KerasTensors> CallUse(Call& model, const LayerUse& use, const Topology& topology,
                                     const Results& results) {
  const auto find = [&](const OutputRef& source) {
    return FindOutput(model.build, source, topology, results);
  };
  KerasTensors inputs;
  for (const OutputRef& source : use.inputs) {
    GRUVE_ASSIGN_OR_RETURN(inputs.emplace_back(), find(source));
  }
  Keywords keywords = {.flags = use.flags};
  for (const auto& [key, source] : use.keyword_tensors) {
    GRUVE_ASSIGN_OR_RETURN(keywords.tensors[key], find(source));
  }
  const KerasTensor first_input = inputs[0];
  for (size_t index = 0; index < std::min(inputs.size(), use.masks.size()); ++index) {
    // In the list of masks that Attention takes, None overrides the input's own mask.
    if (use.layer->kind->build == BuildAttention) inputs[index] = inputs[index].WithoutMask();
    const std::optional<OutputRef>& source = use.masks[index];
    if (!source) continue;
    GRUVE_ASSIGN_OR_RETURN(const KerasTensor mask, find(*source));
    inputs[index].mask = model.Cast(mask.value, DataType::kBool);
    inputs[index].mask_rank = mask.rank;
  }
  const bool has_initial_state = IsRecurrent(*use.layer) && inputs.size() > 1;
  const bool is_given_mask = !use.masks.empty() && use.masks[0];
  if (model.IsKeras3() && has_initial_state && inputs[0].has_mask() && !is_given_mask) {
    return CallIgnoringMask(model.build, *use.layer, std::move(inputs));
  }
  GRUVE_ASSIGN_OR_RETURN(KerasTensors outputs, CallLayer(model.build, *use.layer, std::move(inputs),
                                                         use.arguments, std::move(keywords)));
  // In some releases, a layer called with mask= propagates its input's mask instead. A nested model
  // is exempt, because it attaches that argument to its input.
  if (is_given_mask && !model.version().passes_on_mask_argument() && !use.layer->is_model()) {
    for (KerasTensor& output : outputs) {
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
  GRUVE_ASSIGN_OR_RETURN(const Topology topology, ReadTopology(call.layer, call.build.version));
  if (call.inputs.size() != topology.inputs.size()) {
    return Invalid("it has ", call.inputs.size(), " inputs, expected ", topology.inputs.size());
  }
  Results results(topology.uses.size());
  for (size_t index = 0; index < topology.inputs.size(); ++index) {
    results[topology.inputs[index].use] = {call.inputs[index]};
  }
  // Layers are listed in order, except that a shared one may wait for a later one.
  const std::vector<size_t> order = CallOrder(call, topology);
  for (bool has_advanced = true; has_advanced;) {
    has_advanced = false;
    for (const size_t index : order) {
      const LayerUse& use = topology.uses[index];
      if (results[index] || use.inputs.empty() || !IsReady(use, results)) continue;
      GRUVE_ASSIGN_OR_RETURN(results[index], CallUse(call, use, topology, results));
      has_advanced = true;
    }
  }
  for (const OutputRef& source : topology.outputs) {
    GRUVE_ASSIGN_OR_RETURN(call.outputs.emplace_back(),
                           FindOutput(call.build, source, topology, results));
  }
  return absl::OkStatus();
}

}  // namespace gruve::keras
