// How the layers of a functional model are connected, in one form for every version of Keras.

#ifndef GRUVE_IMPORT_KERAS_TOPOLOGY_H_
#define GRUVE_IMPORT_KERAS_TOPOLOGY_H_

#include <optional>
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
  // A recurrent layer's initial states come after its frames.
  std::vector<OutputRef> inputs;
  // The masks that are given explicitly with mask=, for the leading inputs.
  std::vector<std::optional<OutputRef>> masks;
  Json arguments;
};

// It points into the model, which must outlive it. An input layer has one use, without inputs.
struct Topology {
  std::vector<LayerUse> uses;
  std::vector<OutputRef> inputs;
  std::vector<OutputRef> outputs;
};

absl::StatusOr<Topology> ReadTopology(const Layer& model, Version version);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_TOPOLOGY_H_
