// A Keras model as a tree of layers, and the three stages of importing it: ParseModel, one of the
// Assign functions, and GraphOfModel.

#ifndef GRUVE_IMPORT_KERAS_LAYER_H_
#define GRUVE_IMPORT_KERAS_LAYER_H_

#include <string>
#include <string_view>
#include <vector>

#include "gruve/graph/graph.h"
#include "gruve/import/json.h"
#include "gruve/import/keras/hdf5.h"
#include "gruve/import/keras/version.h"
#include "gruve/tensor/status.h"
#include "gruve/tensor/tensor.h"

namespace gruve::keras {

class Call;
struct Layer;

struct WeightCount {
  int trainable = 0;
  // The weights that are not trained, which come after the trainable ones.
  int fixed = 0;
};

// An entry of the table in layer_table.cc.
struct LayerKind {
  std::string_view name;
  absl::Status (*build)(Call&);
  // The allowed settings, separated by blanks. Each is "key:TYPE", or "key=JSON" if only that value
  // is supported. TYPE is b (bool), i (int), f (float), s (string), I (int or list of ints), a
  // (activation), g (activation that a cell can apply) or * (checked by `build`, or without
  // effect). Any setting may be null.
  std::string_view settings = {};
  // Counts the layer's own weights, without those of the layers inside it. Null means none.
  WeightCount (*weights)(const Layer&) = nullptr;
  // If this is false, integer inputs are cast to floats.
  bool takes_integers = false;
  // The keyword arguments that `build` reads from Call::keywords, separated by blanks. Each is
  // "key:b" for a bool, or "key:t" for a tensor.
  std::string_view keywords = {};
};

// Returns null if the class is unsupported. An operation is what Keras 3 records for an expression
// such as `a + b`, or to compute a mask.
const LayerKind* FindLayerKind(std::string_view name, bool is_operation);

// Returns `object[key]`, or a JSON null if there is none.
const Json& Member(const Json& object, const char* key);

// A layer or a nested model. It points into the JSON that it was parsed from.
struct Layer {
  std::string type;
  std::string name;
  const LayerKind* kind = nullptr;
  bool is_operation = false;
  // The layer's JSON, which has "config" and, in a functional model, "inbound_nodes".
  const Json* entry = nullptr;
  // A model's layers, a stack's cells, or what a wrapper wraps.
  std::vector<Layer> children;
  // The parent's attribute that holds this layer, such as "cell". Empty if the parent is a model.
  std::string role;
  std::vector<Tensor> weights;

  bool is_model() const { return type == "Sequential" || type == "Functional" || type == "Model"; }
  // Returns text such as `GRU layer "encoder"`.
  std::string Describe() const;
  WeightCount CountWeights() const;

  // These read a setting. They cannot fail, because ParseModel has checked the types.
  const Json& Setting(const char* key) const { return Member(Member(*entry, "config"), key); }
  bool Bool(const char* key, bool fallback) const;
  int64_t Int(const char* key, int64_t fallback) const;
  float Float(const char* key, float fallback) const;
  std::string String(const char* key, const char* fallback) const;
  // Lists within the list are flattened.
  Shape Ints(const char* key, const Shape& fallback = {}) const;
};

// Parses the tree of layers. It rewrites `json`, so that tuples, arrays and operations have one
// form for all versions, and `json` must outlive the result. The error lists everything that is
// unsupported.
absl::StatusOr<Layer> ParseModel(Json& json);

// Fills in each layer's weights from a .keras archive, where a weight's path comes from its layer's
// class and position in the model.
absl::Status AssignArchiveWeights(const Hdf5Contents& file, Version version, Layer& model);

// Does so from an .h5 file, where each top-level layer has a group that lists all its weights.
absl::Status AssignH5Weights(const Hdf5Contents& file, Version version, Layer& model);

// Builds the graph by calling `model` on the inputs that it declares. A sole input is named "x" and
// a sole output "y". If there are several, they have the names of their layers.
absl::StatusOr<Graph> GraphOfModel(const Layer& model, Version version);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_LAYER_H_
