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

absl::StatusOr<Tensor> InitialImplicitState(const Node& node, const ImplicitState& implicit,
                                            const Trace& trace) {
  ValueId start = node.input(0);
  if (implicit.kind == ImplicitState::Kind::kRecurrent) {
    const RecurrentState& state = RecurrenceOf(node)->states[implicit.state];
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
  if (implicit.kind != ImplicitState::Kind::kPadding) return value.constant();
  return Repeated(implicit.fill, value.type,
                  value.dims.With(implicit.axis, implicit.frames, 0).Sizes());
}

// Infer runs a one-frame file through the step graph, which must then keep the final states too.
int KeptOutputs(const Graph& graph, const StreamAnalysis& analysis) {
  return static_cast<int>(analysis.one_frame ? graph.outputs.size() : analysis.output_axes.size());
}

}  // namespace

Streamer::Streamer(const Graph& graph, const StreamAnalysis& analysis, PackedWeights& weights)
    : graph_(graph),
      analysis_(analysis),
      weights_(weights),
      step_(MakeStepGraph(graph, analysis, KeptOutputs(graph, analysis))) {}

absl::StatusOr<std::unique_ptr<const Streamer>> Streamer::Make(const Graph& graph,
                                                               const StreamAnalysis& analysis,
                                                               PackedWeights& weights) {
  std::unique_ptr<Streamer> streamer(new Streamer(graph, analysis, weights));
  GRUVE_ASSIGN_OR_RETURN(const auto runner, streamer->RunnerForFreeSize(1));
  streamer->default_format_ = runner->state_format();
  return streamer;
}

absl::StatusOr<StreamState> Streamer::BuildState(std::span<const NamedTensor> given) const {
  absl::StatusOr<Tensor> bytes = default_format_->Build(given);
  if (bytes.ok()) return StreamState{default_format_, *std::move(bytes)};
  // The state may be for a larger batch. Infer its size from an axis that differs.
  const NamedTensors defaults = default_format_->Views(default_format_->initial());
  for (const auto& [name, tensor] : given) {
    const Tensor* usual = FindTensor(defaults, name);
    if (usual == nullptr || usual->rank() != tensor.rank()) break;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.size(axis) <= usual->size(axis) || usual->size(axis) == 0) continue;
      const auto runner = RunnerForFreeSize(tensor.size(axis) / usual->size(axis));
      if (!runner.ok()) return bytes.status();
      const std::shared_ptr<const StateFormat>& format = (*runner)->state_format();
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
    if (analysis_.IsStateInput(index)) {
      return Invalid("input ", Quoted(port.name), " is state, which the session holds");
    }
    if (tensor.rank() == 0 || tensor.size(0) != row_count) {
      return Invalid("input ", Quoted(port.name), " has shape ", ShapeToString(tensor.shape()),
                     ", expected an axis of ", row_count, " rows and then ", port.DescribeAxes());
    }
    // Report the shape without the axis of rows, which the client library adds.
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
    const int axis = analysis_.input_axes[index];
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
  GRUVE_ASSIGN_OR_RETURN(auto runner, frames == 0 ? RunnerForFreeSize(1) : RunnerFor(shapes));
  return PreparedSteps{std::move(runner), {frames.value_or(1), std::move(inputs)}};
}

absl::StatusOr<std::shared_ptr<const StepRunner>> Streamer::RunnerForFreeSize(int64_t size) const {
  InputShapes shapes = WithFrames(DeclaredShapes(graph_, size), analysis_.length_axes(),
                                  analysis_.call ? analysis_.call->sample_length : 1);
  for (const StatePair& pair : analysis_.state) shapes[pair.input].reset();
  return RunnerFor(shapes);
}

absl::StatusOr<std::shared_ptr<const StepRunner>> Streamer::RunnerFor(
    const InputShapes& shapes) const {
  const std::string key = ShapesKey(shapes);
  if (auto runner = runners_.Find(key)) return runner;
  absl::Status first_error;
  for (InputShapes& guess : GuessOmittedShapes(graph_.inputs, shapes, analysis_.length_axes())) {
    auto runner = MakeRunner(std::move(guess));
    if (runner.ok()) {
      return runners_.Insert(key, *runner, kBytesPerRunner + (*runner)->state_format()->bytes());
    }
    first_error.Update(runner.status());
  }
  return first_error;
}

absl::StatusOr<std::shared_ptr<const StepRunner>> Streamer::MakeRunner(InputShapes shapes) const {
  GRUVE_ASSIGN_OR_RETURN(const TracePair traces,
                         MakeTracePair(graph_, shapes, analysis_.input_axes,
                                       analysis_.one_frame ? 1 : kShortProofFrames,
                                       analysis_.one_frame ? 1 : kLongProofFrames, weights_));
  if (analysis_.needs_proof()) {
    // A reshape that keeps frames apart at one batch size can mix them at another.
    const TimeFlow flow = FollowTime(graph_, traces, analysis_.input_axes, analysis_.state,
                                     static_cast<int>(analysis_.output_axes.size()));
    if (!flow.obstacle.empty() || flow.implicit_state != analysis_.implicit_state) {
      return Invalid("it does not stream with these inputs", flow.obstacle.empty() ? "" : ": ",
                     flow.obstacle);
    }
  }

  NamedTensors initial;
  for (const StatePair& pair : analysis_.state) {
    GRUVE_ASSIGN_OR_RETURN(
        Tensor value,
        analysis_.InitialState(graph_, pair.input, shapes[pair.input].value_or(Shape())));
    initial.push_back({graph_.inputs[pair.input].name, std::move(value)});
  }
  for (const ImplicitState& implicit : analysis_.implicit_state) {
    GRUVE_ASSIGN_OR_RETURN(Tensor value, InitialImplicitState(graph_.nodes[implicit.node], implicit,
                                                              traces.long_trace));
    initial.push_back({step_.graph.inputs[shapes.size()].name, value});
    shapes.emplace_back(value.shape());
  }
  GRUVE_ASSIGN_OR_RETURN(StateFormat format, StateFormat::Of(initial));
  return StepRunner::Make(step_, analysis_, std::move(shapes), std::move(format), weights_);
}

}  // namespace gruve
