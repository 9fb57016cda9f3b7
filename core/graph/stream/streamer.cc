#include "gruve/graph/stream/streamer.h"

#include <algorithm>

#include "gruve/graph/operator.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Returns a view, so that nothing is allocated before the size of the whole state has been checked.
absl::StatusOr<Tensor> Repeated(float fill, DataType type, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor one, fill == 0 ? Zeros({}, type) : Create({}, {fill}));
  return one.View(one.dims().BroadcastTo(shape).value_or(Dims()));
}

absl::StatusOr<Tensor> InitialMemory(const Node& node, const Memory& memory, const Trace& trace) {
  ValueId start = node.input(0);
  if (memory.kind == Memory::Kind::kHiddenState) {
    const RecurrentState& state = RecurrenceOf(node)->states[memory.state];
    start = node.input(state.initial_input);
    if (start == kNoValue) {
      return Repeated(0, DataType::kFloat32,
                      trace.values[node.outputs[state.final_output]].shape());
    }
  }
  const Value& value = trace.values[start];
  if (value.type != DataType::kFloat32) {
    return Unsupported(node.Describe(), " would have to remember ", TypeName(value.type));
  }
  if (memory.kind != Memory::Kind::kPadding) return value.constant();
  return Repeated(memory.fill, value.type, value.dims.With(memory.axis, memory.frames, 0).Sizes());
}

// Infer runs a one-frame file through the step graph, which must then keep the final states too.
int KeptOutputs(const Graph& graph, const StreamAnalysis& timing) {
  return static_cast<int>(timing.one_frame ? graph.outputs.size() : timing.output_axes.size());
}

}  // namespace

Streamer::Streamer(const Graph& graph, const StreamAnalysis& timing, PackedWeights& weights)
    : graph_(graph),
      timing_(timing),
      weights_(weights),
      step_(MakeStepGraph(graph, timing, KeptOutputs(graph, timing))) {}

absl::StatusOr<std::unique_ptr<const Streamer>> Streamer::Make(const Graph& graph,
                                                               const StreamAnalysis& timing,
                                                               PackedWeights& weights) {
  std::unique_ptr<Streamer> streamer(new Streamer(graph, timing, weights));
  GRUVE_ASSIGN_OR_RETURN(const auto layout, streamer->LayoutForFreeSize(1));
  streamer->default_format_ = layout->state_format();
  return streamer;
}

absl::StatusOr<StreamState> Streamer::BuildState(std::span<const NamedTensor> given) const {
  absl::StatusOr<Tensor> bytes = default_format_->Build(given);
  if (bytes.ok()) return StreamState{default_format_, *std::move(bytes)};
  // It may be the state of a larger batch, whose size is then on an axis that differs.
  const NamedTensors defaults = default_format_->Views(default_format_->initial());
  for (const auto& [name, tensor] : given) {
    const Tensor* usual = FindTensor(defaults, name);
    if (usual == nullptr || usual->rank() != tensor.rank()) break;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.size(axis) <= usual->size(axis) || usual->size(axis) == 0) continue;
      const auto layout = LayoutForFreeSize(tensor.size(axis) / usual->size(axis));
      if (!layout.ok()) return bytes.status();
      const std::shared_ptr<const StateFormat>& format = (*layout)->state_format();
      absl::StatusOr<Tensor> larger = format->Build(given);
      if (!larger.ok()) return bytes.status();
      return StreamState{format, *std::move(larger)};
    }
  }
  return bytes.status();
}

absl::StatusOr<PreparedSteps> Streamer::Prepare(std::span<const NamedTensor> inputs,
                                                int64_t row_count) const {
  GRUVE_ASSIGN_OR_RETURN(std::vector<Tensor> matched, MatchInputs(graph_.inputs, inputs));
  for (int index = 0; index < std::ssize(matched); ++index) {
    const Tensor& tensor = matched[index];
    const Port& port = graph_.inputs[index];
    if (!tensor.IsDefined()) continue;
    if (timing_.IsStateInput(index)) {
      return Invalid("input ", Quoted(port.name), " is state, which the session holds");
    }
    if (tensor.rank() == 0 || tensor.size(0) != row_count) {
      return Invalid("input ", Quoted(port.name), " has shape ", ShapeToString(tensor.shape()),
                     ", expected an axis of ", row_count, " rows and then ", port.DescribeAxes());
    }
    // Clients add the axis of rows themselves, so their users would not know the whole shape.
    if (tensor.rank() != std::ssize(*port.axes) + 1) {
      return Invalid("input ", Quoted(port.name), " has shape ",
                     ShapeToString(tensor.dims().Next().Sizes()), " for each session, expected ",
                     port.DescribeAxes());
    }
  }
  return PrepareMatched(std::move(matched));
}

absl::StatusOr<PreparedSteps> Streamer::PrepareMatched(std::vector<Tensor> inputs) const {
  std::optional<int64_t> frames;
  InputShapes shapes(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].IsDefined()) continue;
    const Port& port = graph_.inputs[index];
    const int axis = timing_.input_axes[index];
    Shape& shape = shapes[index].emplace(inputs[index].dims().Next().Sizes());
    GRUVE_RETURN_IF_ERROR(CheckShape(port, shape, axis));
    if (axis != kNoTimeAxis && frames && shape[axis] != *frames) {
      return Invalid("input ", Quoted(port.name), " has ", shape[axis], " frames, expected ",
                     *frames, " like the input before it");
    }
    if (axis != kNoTimeAxis) frames = std::exchange(shape[axis], 1);
    // Empty frames add nothing to a request's size, so it could ask for any number of them.
    if (std::ranges::count(shape, 0) > 0) {
      return Invalid("input ", Quoted(port.name), " has frames without elements");
    }
  }
  // A step of no frames runs nothing, so its other sizes get no runner of their own.
  GRUVE_ASSIGN_OR_RETURN(auto layout, frames == 0 ? LayoutForFreeSize(1) : LayoutFor(shapes));
  return PreparedSteps{std::move(layout), {frames.value_or(1), std::move(inputs)}};
}

absl::StatusOr<std::shared_ptr<const StepRunner>> Streamer::LayoutForFreeSize(int64_t size) const {
  InputShapes shapes = WithFrames(DeclaredShapes(graph_, size), timing_.length_axes(),
                                  timing_.call ? timing_.call->sample_length : 1);
  for (const StatePair& pair : timing_.state) shapes[pair.input].reset();
  return LayoutFor(shapes);
}

absl::StatusOr<std::shared_ptr<const StepRunner>> Streamer::LayoutFor(
    const InputShapes& shapes) const {
  const std::string key = ShapesKey(shapes);
  if (auto layout = layouts_.Find(key)) return layout;
  absl::Status first_error;
  for (InputShapes& guess : GuessOmittedShapes(graph_.inputs, shapes, timing_.length_axes())) {
    auto layout = MakeLayout(std::move(guess));
    if (layout.ok()) {
      return layouts_.Insert(key, *layout, kBytesOfALayout + (*layout)->state_format()->bytes());
    }
    first_error.Update(layout.status());
  }
  return first_error;
}

absl::StatusOr<std::shared_ptr<const StepRunner>> Streamer::MakeLayout(InputShapes shapes) const {
  GRUVE_ASSIGN_OR_RETURN(
      const Probe probe,
      MakeProbe(graph_, shapes, timing_.input_axes, timing_.one_frame ? 1 : kShortProof,
                timing_.one_frame ? 1 : kLongProof, weights_));
  if (timing_.needs_proof()) {
    // A reshape that keeps frames apart at one batch size can mix them at another.
    const TimeFlow flow = FollowTime(graph_, probe, timing_.input_axes, timing_.state,
                                     static_cast<int>(timing_.output_axes.size()));
    if (!flow.obstacle.empty() || flow.memories != timing_.memories) {
      return Invalid("it does not stream with these inputs", flow.obstacle.empty() ? "" : ": ",
                     flow.obstacle);
    }
  }

  NamedTensors initial;
  for (const StatePair& pair : timing_.state) {
    GRUVE_ASSIGN_OR_RETURN(
        Tensor value,
        timing_.InitialState(graph_, pair.input, shapes[pair.input].value_or(Shape())));
    initial.push_back({graph_.inputs[pair.input].name, std::move(value)});
  }
  for (const Memory& memory : timing_.memories) {
    GRUVE_ASSIGN_OR_RETURN(Tensor value,
                           InitialMemory(graph_.nodes[memory.node], memory, probe.long_trace));
    initial.push_back({step_.graph.inputs[shapes.size()].name, value});
    shapes.emplace_back(value.shape());
  }
  GRUVE_ASSIGN_OR_RETURN(StateFormat format, StateFormat::Of(initial));
  return StepRunner::Make(step_, timing_, std::move(shapes), std::move(format), weights_);
}

}  // namespace gruve
