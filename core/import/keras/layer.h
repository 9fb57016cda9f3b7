// A Keras model as a tree of layers. It is parsed, given its weights, and then called.

#ifndef GRUVE_IMPORT_KERAS_LAYER_H_
#define GRUVE_IMPORT_KERAS_LAYER_H_

#include <string>
#include <string_view>
#include <vector>

#include "gruve/import/json.h"
#include "gruve/import/keras/version.h"
#include "gruve/tensor/status.h"
#include "gruve/tensor/tensor.h"

namespace gruve::keras {

class Call;
struct Layer;

struct WeightCount {
  int trainable = 0;
  // They follow the trainable ones.
  int fixed = 0;
};

// A line in the table of layers.
struct LayerKind {
  std::string_view name;
  absl::Status (*build)(Call&);
  // Each is "key:t", or "key=JSON" if only that value is supported. The types are b(ool), i(nt),
  // f(loat), s(tring), I (an int or a list of them), a(ctivation), g (the activation of a GRU) and
  // * (checked by `build`, or without effect). Any may be null.
  std::string_view settings = {};
  // Of its own, without those of the layers inside it.
  WeightCount (*weights)(const Layer&) = nullptr;
  // Otherwise integer inputs are cast to floats.
  bool takes_integers = false;
};

// Null if unsupported. An operation is what Keras 3 records for `a + b`, or to compute a mask.
const LayerKind* FindLayerKind(std::string_view name, bool is_operation);

// `object[key]`, or null if there is none.
const Json& Member(const Json& object, const char* key);

// Points into the JSON that it was parsed from.
struct Layer {
  std::string type;
  std::string name;
  const LayerKind* kind = nullptr;
  // Has "config", and in a functional model "inbound_nodes".
  const Json* entry = nullptr;
  // A model's layers, or what a wrapper wraps.
  std::vector<Layer> children;
  // The attribute that holds it in its parent, such as "cell"; empty in a model.
  std::string role;
  std::vector<Tensor> weights;

  bool is_model() const { return type == "Sequential" || type == "Functional" || type == "Model"; }
  // Such as `GRU layer "encoder"`.
  std::string Describe() const;
  WeightCount CountWeights() const;

  // Parsing has checked the types, so these need no error.
  const Json& Setting(const char* key) const { return Member(Member(*entry, "config"), key); }
  bool Bool(const char* key, bool fallback) const;
  int64_t Int(const char* key, int64_t fallback) const;
  float Float(const char* key, float fallback) const;
  std::string String(const char* key, const char* fallback) const;
  // Lists within the list are flattened.
  Shape Ints(const char* key, const Shape& fallback = {}) const;
};

// Unwraps the tuples and arrays in `json`, which must outlive the result. The error lists all that
// is unsupported.
absl::StatusOr<Layer> ParseModel(Json& json, Version version);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_LAYER_H_
