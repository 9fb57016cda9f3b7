#include "gruve/model_testing/models.h"

#include <map>

#include "gruve/graph/stream/owned_stream.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/join.h"
#include "gruve/tensor/make.h"

namespace gruve {

ValueId GraphBuilder::Input(const std::string& name, const Shape& shape, DataType type) {
  std::vector<Axis> axes;
  const char* next_name = "time";
  for (const int64_t size : shape) {
    axes.push_back({size, size == Axis::kFree ? std::exchange(next_name, "batch") : ""});
  }
  return graph.AddInput({.name = name, .type = type, .axes = axes});
}

ValueId GraphBuilder::Weights(const Shape& shape) {
  return graph.AddConstant(Must(Random(shape, ++seed_, -0.5, 0.5)));
}

ValueId GraphBuilder::Op(const std::string& op, const std::vector<ValueId>& inputs,
                         Attributes attributes) {
  return graph.Apply(op, inputs, std::move(attributes));
}

GraphBuilder::GruValues GraphBuilder::Gru(ValueId x, int64_t input_size, int64_t hidden_size,
                                          ValueId initial_state, const std::string& direction) {
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const ValueId y = graph.AddValue();
  const ValueId final_state = graph.AddValue();
  graph.AddNode({.op = "GRU",
                 .name = "rnn",
                 .inputs = {x, Weights({directions, 3 * hidden_size, input_size}),
                            Weights({directions, 3 * hidden_size, hidden_size}),
                            Weights({directions, 6 * hidden_size}), kNoValue, initial_state},
                 .outputs = {y, final_state},
                 .attributes = {{"direction", direction}, {"linear_before_reset", int64_t{1}}}});
  const ValueId side_by_side = Op("Transpose", {y}, {{"perm", Shape{0, 2, 1, 3}}});
  return {Op("Reshape", {side_by_side, Ints({0, 0, -1})}), final_state};
}

void GraphBuilder::Output(const std::string& name, ValueId value) {
  graph.outputs.push_back({.name = name, .value = value});
}

NamedTensors RunWhole(const Model& model, const NamedTensors& inputs) {
  Workspace workspace;
  return Must(model.Infer(inputs, workspace));
}

Tensor JoinAlong(int axis, const std::vector<Tensor>& parts) {
  return Must(Concatenate(parts, axis));
}

NamedTensors RunInChunks(const Model& model, const NamedTensors& inputs, int64_t chunk) {
  const StreamAnalysis& analysis = model.analysis();
  if (model.streamer() == nullptr) throw std::runtime_error("no streaming: " + analysis.obstacle);
  std::vector<Tensor> matched = Must(MatchInputs(model.inputs(), inputs));
  NamedTensors given_state;
  int64_t frames = 1;
  for (int index = 0; index < std::ssize(matched); ++index) {
    if (analysis.input_axes[index] != kNoTimeAxis)
      frames = matched[index].size(analysis.input_axes[index]);
    if (analysis.IsStateInput(index) && matched[index].IsDefined()) {
      given_state.push_back({model.inputs()[index].name, std::exchange(matched[index], {})});
    }
  }

  Workspace workspace;
  OwnedStream session = Must(OwnedStream::Open(model, *model.streamer(), given_state));
  std::map<std::string, std::vector<Tensor>> parts;
  const auto keep = [&](const NamedTensors& outputs) {
    for (const auto& [name, tensor] : outputs) parts[name].push_back(tensor);
  };
  for (int64_t start = 0; start < frames; start += chunk) {
    NamedTensors step;
    for (size_t index = 0; index < matched.size(); ++index) {
      if (!matched[index].IsDefined()) continue;
      const int axis = analysis.input_axes[index];
      const Tensor& all = matched[index];
      step.push_back(
          {model.inputs()[index].name,
           axis == kNoTimeAxis ? all : all.Slice(axis, start, std::min(chunk, frames - start))});
    }
    keep(Must(session.Step(step, workspace)));
  }
  keep(Must(session.Step({}, workspace, /*finishes=*/true)));

  NamedTensors outputs;
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    if (analysis.IsStateOutput(index)) continue;
    const std::string& name = model.outputs()[index].name;
    const int axis = model.streamer()->default_runner().output(index).axis;
    outputs.push_back(
        {name, axis == kNoTimeAxis ? parts.at(name).back() : JoinAlong(axis, parts.at(name))});
  }
  return outputs;
}

::testing::AssertionResult StreamsLikeWhole(const Model& model, const NamedTensors& inputs) {
  if (model.streamer() == nullptr)
    return ::testing::AssertionFailure() << model.analysis().obstacle;
  const NamedTensors whole = RunWhole(model, inputs);
  for (const int64_t chunk : {1, 3, 7}) {
    for (const auto& [name, tensor] : RunInChunks(model, inputs, chunk)) {
      ::testing::AssertionResult result = IsClose(tensor, *FindTensor(whole, name));
      if (!result) return result << " in output " << name << " with chunks of " << chunk;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace gruve
