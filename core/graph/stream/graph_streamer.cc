#include "gruve/graph/stream/graph_streamer.h"

#include <algorithm>

#include "gruve/graph/operator.h"
#include "gruve/graph/stream/block_runner.h"
#include "gruve/graph/stream/window_runner.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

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

GraphStreamer::GraphStreamer(const Graph& graph, const StreamAnalysis& analysis,
                             PackedWeights& weights)
    : graph_(graph), analysis_(analysis), weights_(weights) {
  if (analysis.windows) window_graphs_ = SplitAtWindow(graph, analysis, weights);
  if (analysis.has_step_graph()) {
    step_ =
        std::make_shared<StepGraph>(MakeStepGraph(graph, analysis, KeptOutputs(graph, analysis)));
  }
}

absl::StatusOr<std::unique_ptr<const GraphStreamer>> GraphStreamer::Make(
    const Graph& graph, const StreamAnalysis& analysis, PackedWeights& weights) {
  std::unique_ptr<GraphStreamer> streamer(new GraphStreamer(graph, analysis, weights));
  GRUVE_ASSIGN_OR_RETURN(streamer->default_runner_, streamer->RunnerForFreeSize(1));
  return streamer;
}

absl::StatusOr<StreamState> GraphStreamer::BuildState(std::span<const NamedTensor> given) const {
  if (const Tensor* piece = FindTensor(given, kFrameShapesPiece);
      piece != nullptr && !analysis_.has_step_graph()) {
    GRUVE_ASSIGN_OR_RETURN(const InputShapes shapes, ReadFrameShapes(*piece, graph_.inputs));
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (!shapes[index]) continue;
      const int axis = analysis_.input_axes[index];
      GRUVE_RETURN_IF_ERROR(CheckShape(graph_.inputs[index], *shapes[index], axis));
      if (axis != kNoTimeAxis && (*shapes[index])[axis] != 1)
        return Invalid("its state is not of one frame");
    }
    GRUVE_ASSIGN_OR_RETURN(const auto runner, RunnerFor(AsPlanInputs(shapes)));
    GRUVE_ASSIGN_OR_RETURN(Tensor bytes, runner->state_format()->Build(given));
    return StreamState{runner->state_format(), std::move(bytes)};
  }
  absl::StatusOr<Tensor> bytes = default_format()->Build(given);
  if (bytes.ok()) return StreamState{default_format(), *std::move(bytes)};
  // The state may be for a larger batch. Infer its size from an axis that differs.
  const NamedTensors defaults = default_format()->Views(default_format()->initial());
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

absl::StatusOr<PreparedSteps> GraphStreamer::Prepare(std::span<const NamedTensor> inputs,
                                                     int64_t row_count,
                                                     const StepOptions& options) const {
  if (options.finishes && inputs.empty()) {
    const auto& frame =
        (options.format != nullptr ? *options.format : *default_format()).step_inputs();
    if (!frame) return Invalid("its state does not show the shape of a frame; reset it instead");
    GRUVE_ASSIGN_OR_RETURN(auto runner, RunnerFor(*frame));
    return PreparedSteps{std::move(runner), {.finishes = true}};
  }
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
                     port.DescribeAxes(), analysis_.windows ? ", with any number of frames" : "");
    }
  }
  return PrepareMatched(std::move(matched), options);
}

absl::StatusOr<PreparedSteps> GraphStreamer::PrepareMatched(std::vector<Tensor> inputs,
                                                            const StepOptions& options) const {
  std::optional<int64_t> frames;
  std::vector<PlanInput> frame(inputs.size());
  for (int index = 0; index < std::ssize(inputs); ++index) {
    if (!inputs[index].IsDefined()) continue;
    const Port& port = graph_.inputs[index];
    const int axis = analysis_.input_axes[index];
    Shape& shape = frame[index].shape.emplace(inputs[index].dims().Next().Sizes());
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
    if (analysis_.DecidesShape(index)) frame[index].constant = inputs[index].At(options.row);
  }
  StepTensors tensors = {
      .frames = frames.value_or(1), .inputs = std::move(inputs), .finishes = options.finishes};
  // A step that does nothing gets no runner of its own, whatever its other sizes are.
  GRUVE_ASSIGN_OR_RETURN(auto runner,
                         tensors.positions() == 0 ? default_runner_ : RunnerFor(frame));
  return PreparedSteps{std::move(runner), std::move(tensors)};
}

std::string GraphStreamer::RowKey(std::span<const NamedTensor> inputs,
                                  const StepOptions& options) const {
  if (options.finishes && inputs.empty()) {
    return (options.format != nullptr ? *options.format : *default_format()).Describe();
  }
  std::string key;
  if (!analysis_.call) return key;
  for (const auto& [input, sample] : analysis_.call->sample_values) {
    const Tensor* given = FindTensor(inputs, graph_.inputs[input].name);
    if (given == nullptr) given = FindTensor(inputs, "");
    if (given != nullptr && given->rank() > 0 && options.row < given->size(0)) {
      key += given->At(options.row).bytes();
    }
  }
  return key;
}

absl::StatusOr<std::shared_ptr<const StepRunner>> GraphStreamer::RunnerForFreeSize(
    int64_t size) const {
  std::vector<PlanInput> inputs =
      AsPlanInputs(WithFrames(DeclaredShapes(graph_, size), analysis_.length_axes(),
                              analysis_.call ? analysis_.call->sample_length : 1));
  for (const StatePair& pair : analysis_.state) inputs[pair.input] = {};
  if (analysis_.call) {
    for (const auto& [input, value] : analysis_.call->sample_values)
      inputs[input] = {value.shape(), value};
  }
  return RunnerFor(inputs);
}

absl::StatusOr<std::shared_ptr<const StepRunner>> GraphStreamer::RunnerFor(
    const std::vector<PlanInput>& inputs) const {
  constexpr int64_t kMaxDecidingBytes = 4096;
  InputShapes shapes;
  shapes.reserve(inputs.size());
  std::string values;
  for (const auto& [shape, constant] : inputs) {
    shapes.push_back(shape);
    if (constant.IsDefined()) values += constant.bytes();
  }
  if (std::ssize(values) > kMaxDecidingBytes) {
    return TooLarge("the inputs that decide a shape may have at most ", kMaxDecidingBytes,
                    " bytes");
  }
  const std::string key = ShapesKey(shapes) + values;
  if (auto runner = runners_.Find(key)) return runner;

  // The runner outlives the request that the values came with.
  std::vector<PlanInput> owned = inputs;
  for (PlanInput& input : owned) {
    if (!input.constant.IsDefined()) continue;
    GRUVE_ASSIGN_OR_RETURN(input.constant, CopyOf(input.constant));
  }
  absl::Status first_error;
  for (const InputShapes& guess :
       GuessOmittedShapes(graph_.inputs, shapes, analysis_.length_axes())) {
    auto runner = MakeRunner(owned, guess);
    if (runner.ok()) {
      return runners_.Insert(key, *runner, kBytesPerRunner + (*runner)->state_format()->bytes());
    }
    first_error.Update(runner.status());
  }
  return first_error;
}

absl::StatusOr<std::shared_ptr<const StepRunner>> GraphStreamer::MakeRunner(
    const std::vector<PlanInput>& inputs, const InputShapes& shapes) const {
  if (window_graphs_) return WindowRunner::Make(*window_graphs_, analysis_, shapes, weights_);
  if (!analysis_.blocks) return MakeFrameRunner(inputs, shapes);
  const WholeModel model = {graph_, shapes, analysis_.input_axes,
                            static_cast<int>(analysis_.output_axes.size()), weights_};
  const auto runner = BlockRunner::Make(model, *analysis_.blocks);
  if (default_runner_ == nullptr) return runner;
  if (!runner.ok()) return Within("it does not stream with these inputs", runner.status());
  // Records and clients expect the same pieces and the same kind of reply for every shape.
  const auto name = &StateFormat::Piece::name;
  if ((*runner)->counts_vary() != default_runner_->counts_vary() ||
      !std::ranges::equal((*runner)->state_format()->pieces(), default_format()->pieces(), {}, name,
                          name)) {
    return Invalid("it does not stream with these inputs, since they need other state");
  }
  return runner;
}

absl::StatusOr<std::vector<Tensor>> GraphStreamer::InitialImplicitStates(
    const InputShapes& shapes) const {
  std::vector<Tensor> states;
  if (!analysis_.needs_proof()) return states;
  GRUVE_ASSIGN_OR_RETURN(const TracePair traces,
                         MakeTracePair(graph_, shapes, analysis_.input_axes,
                                       analysis_.one_frame ? 1 : kShortProofFrames,
                                       analysis_.one_frame ? 1 : kLongProofFrames, weights_));
  // A reshape that keeps frames apart at one batch size can mix them at another.
  const TimeFlow flow = FollowTime(graph_, traces, analysis_.input_axes, analysis_.state,
                                   static_cast<int>(analysis_.output_axes.size()));
  if (!flow.obstacle.empty() || flow.implicit_state != analysis_.implicit_state) {
    return Invalid("it does not stream with these inputs", flow.obstacle.empty() ? "" : ": ",
                   flow.obstacle);
  }
  for (const ImplicitState& implicit : analysis_.implicit_state) {
    GRUVE_ASSIGN_OR_RETURN(
        states.emplace_back(),
        InitialImplicitState(graph_.nodes[implicit.node], implicit, traces.long_trace));
  }
  return states;
}

absl::StatusOr<std::shared_ptr<const StepRunner>> GraphStreamer::MakeFrameRunner(
    const std::vector<PlanInput>& inputs, const InputShapes& shapes) const {
  GRUVE_ASSIGN_OR_RETURN(const std::vector<Tensor> implicit_states, InitialImplicitStates(shapes));
  std::vector<PlanInput> with_state = inputs;
  for (size_t index = 0; index < shapes.size(); ++index) with_state[index].shape = shapes[index];
  NamedTensors initial;
  for (const StatePair& pair : analysis_.state) {
    GRUVE_ASSIGN_OR_RETURN(
        Tensor value,
        analysis_.InitialState(graph_, pair.input, shapes[pair.input].value_or(Shape())));
    initial.push_back({graph_.inputs[pair.input].name, std::move(value)});
  }
  for (const Tensor& value : implicit_states) {
    initial.push_back({step_->graph.inputs[with_state.size()].name, value});
    with_state.push_back({value.shape()});
  }
  GRUVE_ASSIGN_OR_RETURN(StateFormat format, StateFormat::Of(initial, inputs));
  return FrameRunner::Make(step_, std::move(with_state), std::move(format), weights_);
}

}  // namespace gruve
