// How the layers of a functional model are connected, in one form for every version of Keras.

#ifndef GRUVE_IMPORT_KERAS_TOPOLOGY_H_
#define GRUVE_IMPORT_KERAS_TOPOLOGY_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gruve/import/keras/layer.h"

namespace gruve::keras {

// Refers to one output of one use of a layer.
struct OutputRef {
  // Indexes Topology::uses.
  size_t use;
  size_t output;
};

// One place where the model calls a layer. A shared layer has several uses.
struct LayerUse {
  const Layer* layer;
  // A recurrent layer's initial states come after its frames. An attention layer's inputs are its
  // query, its value and then any key.
  std::vector<OutputRef> inputs;
  // The masks that are given explicitly with mask=, for the leading inputs.
  std::vector<std::optional<OutputRef>> masks;
  Json arguments;
  // The arguments that LayerKind::keywords lists: the bools that are true, and the tensors.
  std::set<std::string> flags;
  std::map<std::string, OutputRef> keyword_tensors;
  // Every tensor that the call reads, in the order in which Keras lists them.
  std::vector<OutputRef> sources;
};

// It points into the model, which must outlive it. An input layer has one use, without inputs.
struct Topology {
  std::vector<LayerUse> uses;
  std::vector<OutputRef> inputs;
  std::vector<OutputRef> outputs;
};

absl::StatusOr<Topology> ReadTopology(const Layer& model, Version version);

// Returns the indices of the uses that the outputs depend on, in the order in which Keras runs
// them.
std::vector<size_t> KerasRunOrder(const Topology& topology);

// Fails if a call's `arguments` hold a constant where a tensor may stand.
absl::Status RefuseConstants(const Json& arguments);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_TOPOLOGY_H_
