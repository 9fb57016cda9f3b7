// Small graphs for tests, and ways to run them.

#ifndef GRUVE_MODEL_TESTING_MODELS_H_
#define GRUVE_MODEL_TESTING_MODELS_H_

#include <memory>
#include <string>
#include <vector>

#include "gruve/graph/model.h"
#include "gruve/testing/checks.h"

namespace gruve {

// Builds a graph with random weights.
class GraphBuilder {
 public:
  // An axis of size -1 is free; the first of those is named "time" and any other "batch".
  ValueId Input(const std::string& name, const Shape& shape, DataType type = DataType::kFloat32);
  ValueId Weights(const Shape& shape);
  ValueId Ints(const Shape& values) { return graph.AddInts(values); }
  ValueId Op(const std::string& op, const std::vector<ValueId>& inputs, Attributes attributes = {});

  struct GruValues {
    ValueId y;            // [T,B,D·H]
    ValueId final_state;  // [D,B,H]
  };
  GruValues Gru(ValueId x, int64_t input_size, int64_t hidden_size,
                ValueId initial_state = kNoValue, const std::string& direction = "forward");

  void Output(const std::string& name, ValueId value);
  std::shared_ptr<const Model> Compile(const ModelHints& hints = {}) const {
    return Must(Model::Compile(graph, {}, hints));
  }

  Graph graph;

 private:
  uint64_t seed_ = 0;
};

NamedTensors RunWhole(const Model& model, const NamedTensors& inputs);

Tensor JoinAlong(int axis, const std::vector<Tensor>& parts);

// Feeds `inputs`, which may include state, to one stream `chunk` frames at a time, and finishes it.
// Outputs are joined along their axes of frames or windows, or else are the last step's. State
// outputs are left out.
NamedTensors RunInChunks(const Model& model, const NamedTensors& inputs, int64_t chunk);

// Holds if the model streams, and its answers in chunks of 1, 3 and 7 are those of a whole run.
::testing::AssertionResult StreamsLikeWhole(const Model& model, const NamedTensors& inputs);

}  // namespace gruve

#endif  // GRUVE_MODEL_TESTING_MODELS_H_
