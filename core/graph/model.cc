#include "gruve/graph/model.h"

#include <algorithm>
#include <cmath>

#include "gruve/graph/loop/recover_cells.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/planner.h"
#include "gruve/graph/ports.h"
#include "gruve/graph/sample_checks.h"
#include "gruve/graph/simplify.h"
#include "gruve/graph/stream/call_analysis.h"
#include "gruve/graph/stream/session_kinds.h"
#include "gruve/graph/subgraphs.h"
#include "gruve/graph/trace.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Returns whether every element is denormal, as in an epsilon. A few tiny weights do not count.
bool IsDenormal(const Tensor& constant) {
  const auto is_denormal = [](float value) { return std::fpclassify(value) == FP_SUBNORMAL; };
  if (!constant.IsDefined() || constant.type() != DataType::kFloat32 ||
      constant.element_count() == 0 || !is_denormal(*constant.data<float>())) {
    return false;
  }
  const absl::StatusOr<Tensor> packed = Packed(constant, DataType::kFloat32);
  return packed.ok() && std::ranges::all_of(packed->values<const float>(), is_denormal);
}

bool HasDenormalConstant(const Graph& graph) {
  return std::ranges::any_of(graph.constants, IsDenormal) ||
         std::ranges::any_of(graph.inputs, IsDenormal, &Port::default_value);
}

// The analysis takes an input that has a default to be that constant, unless the hints say that it
// is state or has frames. Such an input is then traced like any other.
void RequireHintedInputs(Graph& graph, const ModelHints& hints) {
  for (Port& input : graph.inputs) {
    const bool is_hinted =
        hints.time_axis.contains(input.name) || (hints.state && hints.state->contains(input.name));
    if (is_hinted && input.default_value.IsDefined()) input.if_omitted = Port::IfOmitted::kRefuse;
  }
}

// A model that is too large even with free axes of size 1 could answer no request.
absl::Status CheckSmallestPlanFits(const Graph& graph, PackedWeights& weights) {
  if (!std::ranges::all_of(graph.inputs, [](const Port& port) { return port.axes.has_value(); })) {
    return absl::OkStatus();
  }
  const auto plan = MakePlan(graph, AsPlanInputs(DeclaredShapes(graph, 1)), weights);
  return absl::IsResourceExhausted(plan.status()) ? plan.status() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Model>> Model::Compile(Graph graph,
                                                            const EngineOptions& options,
                                                            const ModelHints& hints) {
  Prune(graph);
  const absl::Status ports = CheckPorts(graph, kMaxPorts);
  const absl::Status nodes = CheckGraph(graph);
  if (!ports.ok() && !nodes.ok()) {
    return absl::Status(ports.code(), absl::StrCat(ports.message(), "; ", nodes.message()));
  }
  GRUVE_RETURN_IF_ERROR(ports);
  GRUVE_RETURN_IF_ERROR(nodes);
  GRUVE_RETURN_IF_ERROR(FoldConstants(graph));
  graph.needs_denormals = std::ranges::any_of(
      GraphAndSubgraphs(graph), [](const Graph* one) { return HasDenormalConstant(*one); });
  RequireHintedInputs(graph, hints);
  RecoverCells(graph);
  GRUVE_RETURN_IF_ERROR(CheckPackedWeightCount(graph));
  // The analysis runs in float32, where rounding cannot be mistaken for a failure to stream.
  EngineOptions exact_options = options;
  exact_options.precision = Precision::kFloat32;
  std::shared_ptr<Model> model(new Model(std::move(graph), exact_options));
  GRUVE_RETURN_IF_ERROR(model->Analyze(hints));
  if (options.precision != Precision::kFloat32) {
    const std::shared_ptr<const Model> exact = model;
    model = std::shared_ptr<Model>(new Model(exact->graph_, options));
    GRUVE_RETURN_IF_ERROR(model->CopyAnalysisFrom(*exact));
  }
  model->columns_ = hints.columns;
  // The streamer must be made again, since its copy of the graph keeps the released weights alive.
  if (ReleasePackedWeights(model->graph_, model->weights_) && model->streamer_ != nullptr) {
    GRUVE_ASSIGN_OR_RETURN(model->streamer_,
                           GraphStreamer::Make(model->graph_, model->analysis_, model->weights_));
  }
  return model;
}

std::shared_ptr<const Model> Model::Compose(Composition whole) {
  std::shared_ptr<Model> model(new Model(std::move(whole.ports), whole.options));
  model->output_count_ = static_cast<int>(model->graph_.outputs.size());
  model->summary_ = std::move(whole.summary);
  model->analysis_ = std::move(whole.analysis);
  model->precision_error_ = whole.precision_error;
  model->composed_ = std::move(whole.streamer);
  return model;
}

absl::Status Model::CheckHasFinalStates() const {
  if (composed_ == nullptr) return absl::OkStatus();
  return Unsupported("an audio model gives no final states; read the state of a session instead");
}

absl::Status Model::CopyAnalysisFrom(const Model& exact) {
  output_count_ = exact.output_count_;
  decides_shape_ = exact.decides_shape_;
  analysis_ = exact.analysis_;
  summary_ = exact.summary_;
  GRUVE_ASSIGN_OR_RETURN(ModelSummary own, Summarize(graph_, weights_));
  summary_.recurrent_layers = std::move(own.recurrent_layers);
  if (exact.streamer_ != nullptr) {
    GRUVE_ASSIGN_OR_RETURN(streamer_, GraphStreamer::Make(graph_, analysis_, weights_));
  }
  precision_error_ = MeasurePrecisionError(*this, exact);
  return absl::OkStatus();
}

absl::Status Model::Analyze(const ModelHints& hints) {
  GRUVE_ASSIGN_OR_RETURN(summary_, Summarize(graph_, weights_));
  output_count_ = static_cast<int>(graph_.outputs.size());
  ExposeFinalStates(graph_);
  Fuse(graph_);
  decides_shape_ = FindShapeInputs(graph_);
  GRUVE_RETURN_IF_ERROR(CheckSmallestPlanFits(graph_, weights_));

  if (hints.carries_state) {
    GRUVE_ASSIGN_OR_RETURN(const StreamAnalysis fixed,
                           AnalyzeFrameSessions(graph_, output_count_, hints, weights_));
    GRUVE_RETURN_IF_ERROR(FreeTimeAxes(graph_, fixed, weights_));
  }
  const absl::Status frames = AnalyzeFrames(hints);
  // Implicit state persists between frames, but is reset by each call.
  const bool frames_equal_calls = streamer_ != nullptr && analysis_.implicit_state.empty();
  if (hints.calls == ModelHints::Calls::kAlways ||
      (hints.calls == ModelHints::Calls::kUnlessProvedEqual && !frames_equal_calls)) {
    GRUVE_RETURN_IF_ERROR(AnalyzeCalls(hints));
  } else {
    GRUVE_RETURN_IF_ERROR(frames);
    if (streamer_ == nullptr || hints.window) AnalyzeOtherKinds(hints);
  }
  if ((hints.window || hints.hop) && !analysis_.windows) {
    return Invalid(
        "model.json has ", hints.window ? R"("window")" : R"("hop")",
        ", but the model has no sessions of windows",
        analysis_.obstacle.empty() ? R"(; give it a "window" too, or remove "hop")" : ": ",
        analysis_.obstacle);
  }
  if (hints.carries_state && streamer_ == nullptr) {
    return Invalid(R"(remove "carry_state" from model.json, since )", analysis_.obstacle);
  }
  graph_.has_no_sessions = streamer_ == nullptr;
  std::ranges::copy(analysis_.warnings, std::back_inserter(graph_.warnings));
  return absl::OkStatus();
}

void Model::ApplyInitialState(const ModelHints& hints) {
  for (const StatePair& pair : analysis_.state) {
    Port& input = graph_.inputs[pair.input];
    input.if_omitted = Port::IfOmitted::kZeros;
    if (input.default_value.IsDefined()) analysis_.initial_state[pair.input] = input.default_value;
    const auto initial = hints.initial_state.find(input.name);
    if (initial != hints.initial_state.end()) analysis_.initial_state[pair.input] = initial->second;
  }
}

absl::Status Model::AnalyzeCalls(const ModelHints& hints) {
  streamer_ = nullptr;
  GRUVE_ASSIGN_OR_RETURN(
      analysis_, AnalyzeCallSessions(graph_, output_count_, hints, analysis_.input_axes, weights_));
  ApplyInitialState(hints);
  GRUVE_ASSIGN_OR_RETURN(streamer_, GraphStreamer::Make(graph_, analysis_, weights_));
  return absl::OkStatus();
}

void Model::AnalyzeOtherKinds(const ModelHints& hints) {
  streamer_ = nullptr;
  absl::StatusOr<StreamAnalysis> other = AnalyzeOtherSessions(graph_, analysis_, hints, weights_);
  absl::Status streams = other.status();
  if (other.ok()) {
    // The streamer refers to `analysis_`, so the analysis must be in place before it is tried.
    std::swap(analysis_, *other);
    const std::vector<Port> inputs = graph_.inputs;
    ApplyInitialState(hints);
    auto streamer = GraphStreamer::Make(graph_, analysis_, weights_);
    streams = streamer.status();
    if (streams.ok() && analysis_.blocks) streams = CheckBlocksMatchWhole(*this, **streamer);
    if (streams.ok()) {
      streamer_ = *std::move(streamer);
      return;
    }
    graph_.inputs = inputs;
    std::swap(analysis_, *other);
  }
  analysis_.obstacle = std::string(streams.message());
}

absl::Status Model::AnalyzeFrames(const ModelHints& hints) {
  GRUVE_ASSIGN_OR_RETURN(analysis_, AnalyzeFrameSessions(graph_, output_count_, hints, weights_));
  ApplyInitialState(hints);
  CorrectOutputs(graph_, analysis_, weights_);
  if (!analysis_.obstacle.empty()) return absl::OkStatus();

  auto streamer = GraphStreamer::Make(graph_, analysis_, weights_);
  absl::Status streams = streamer.status();
  if (streams.ok() && !analysis_.one_frame) streams = CheckChunksMatchWhole(*this, **streamer);
  if (streams.ok()) streamer_ = *std::move(streamer);
  analysis_.obstacle = std::string(streams.message());
  return absl::OkStatus();
}

absl::StatusOr<Inference> Model::Prepare(std::span<const NamedTensor> inputs) const {
  if (composed_ != nullptr) return Inference::InOneStep(*composed_, inputs, output_count_);
  GRUVE_ASSIGN_OR_RETURN(std::vector<Tensor> matched, MatchInputs(graph_.inputs, inputs));
  if (auto batch = PrepareBatchOfWindows(matched)) return *std::move(batch);
  const bool frame_by_frame = analysis_.one_frame && !analysis_.call && streamer_ != nullptr;
  bool has_more_frames = false;
  int64_t frames = 0;
  for (size_t index = 0; index < matched.size(); ++index) {
    if (!matched[index].IsDefined()) continue;
    const Shape shape = matched[index].shape();
    const int axis = analysis_.input_axes[index];
    const bool is_longer =
        frame_by_frame && axis != kNoTimeAxis && axis < std::ssize(shape) && shape[axis] > 1;
    const absl::Status fits =
        CheckShape(graph_.inputs[index], shape, is_longer ? axis : kNoTimeAxis);
    if (!fits.ok() && frame_by_frame && axis == kNoTimeAxis &&
        !analysis_.IsStateInput(static_cast<int>(index))) {
      return Invalid(fits.message(),
                     "; if that is several frames, give it a \"time_axis\" in model.json");
    }
    GRUVE_RETURN_IF_ERROR(fits);
    has_more_frames |= is_longer;
    if (axis != kNoTimeAxis && axis < std::ssize(shape)) frames = std::max(frames, shape[axis]);
  }
  if (has_more_frames) return Inference::InSteps(*streamer_, analysis_, std::move(matched));
  GRUVE_ASSIGN_OR_RETURN(auto plan, PlanFor(matched));
  Inference inference = Inference::Whole(std::move(plan), std::move(matched), frames);
  if (streamer_ != nullptr && analysis_.has_step_graph())
    inference.PreferStepsIfLong(*streamer_, analysis_);
  return inference;
}

std::optional<absl::StatusOr<Inference>> Model::PrepareBatchOfWindows(
    const std::vector<Tensor>& inputs) const {
  if (!analysis_.windows) return std::nullopt;
  // The windows lie along an extra first axis, or along a first axis that the model fixes at 1.
  std::optional<int64_t> count;
  bool has_extra_axis = true;
  std::vector<Tensor> first(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    const Port& port = graph_.inputs[index];
    if (!input.IsDefined()) continue;
    if (input.rank() == 0 || input.size(0) == 0 || input.size(0) != count.value_or(input.size(0)))
      return std::nullopt;
    count = input.size(0);
    const bool is_extra = input.rank() > std::ssize(*port.axes);
    first[index] = is_extra ? input.At(0) : input.Slice(0, 0, 1);
    if (CheckShape(port, input.shape()).ok() || !CheckShape(port, first[index].shape()).ok())
      return std::nullopt;
    has_extra_axis &= is_extra;
  }
  const absl::StatusOr<std::shared_ptr<const Plan>> plan = PlanFor(first);
  if (!plan.ok()) return plan.status();
  return Inference::BatchOfWhole(*plan, inputs, analysis_.windows->frames, count.value_or(1),
                                 has_extra_axis);
}

absl::StatusOr<NamedTensors> Model::Infer(std::span<const NamedTensor> inputs, Workspace& workspace,
                                          bool with_final_states) const {
  if (with_final_states) GRUVE_RETURN_IF_ERROR(CheckHasFinalStates());
  GRUVE_ASSIGN_OR_RETURN(Inference inference, Prepare(inputs));
  return inference.RunAlone(with_final_states ? outputs_and_final_states() : outputs(), workspace);
}

absl::StatusOr<std::shared_ptr<const Plan>> Model::PlanFor(
    const std::vector<Tensor>& inputs) const {
  constexpr int64_t kMaxShapeBytes = 1 << 20;
  // A small plan is made in microseconds, so keeping thousands would only hold memory.
  constexpr int64_t kMaxPlans = 256;
  InputShapes shapes(inputs.size());
  std::string values;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].IsDefined()) continue;
    shapes[index] = inputs[index].shape();
    if (!decides_shape_[index]) continue;
    if (inputs[index].byte_count() > kMaxShapeBytes) {
      return TooLarge("input ", Quoted(graph_.inputs[index].name),
                      " decides a shape, so it may have at most ", kMaxShapeBytes, " bytes");
    }
    values += inputs[index].bytes();
  }
  const std::string key = ShapesKey(shapes) + values;
  if (auto plan = plans_.Find(key)) return plan;

  absl::Status first_error;
  for (const InputShapes& guess :
       GuessOmittedShapes(graph_.inputs, shapes, analysis_.length_axes())) {
    const auto plan = MakePlanFor(inputs, guess);
    if (plan.ok()) {
      const int64_t bytes = (*plan)->held_bytes() + 3 * std::ssize(key);
      return plans_.Insert(key, *plan, std::max(bytes, kPlanCacheBytes / kMaxPlans));
    }
    first_error.Update(plan.status());
  }
  return first_error;
}

absl::StatusOr<std::shared_ptr<const Plan>> Model::MakePlanFor(const std::vector<Tensor>& inputs,
                                                               const InputShapes& shapes) const {
  std::vector<PlanInput> known = AsPlanInputs(shapes);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!shapes[index]) continue;
    if (!inputs[index].IsDefined()) {
      GRUVE_ASSIGN_OR_RETURN(
          known[index].constant,
          analysis_.InitialState(graph_, static_cast<int>(index), *shapes[index]));
    } else if (decides_shape_[index]) {
      GRUVE_ASSIGN_OR_RETURN(known[index].constant, CopyOf(inputs[index]));
    }
  }
  return MakePlan(graph_, known, weights_);
}

absl::StatusOr<NamedTensors> Model::RandomInputs(int64_t frames, uint64_t seed) const {
  constexpr int64_t kMaxElements = 1 << 24;
  NamedTensors inputs;
  for (size_t index = 0; index < graph_.inputs.size(); ++index) {
    const Port& port = graph_.inputs[index];
    if (port.if_omitted != Port::IfOmitted::kRefuse) continue;
    if (!port.axes) return Invalid("input ", Quoted(port.name), " has no declared shape");
    Shape shape = ShapeWithFreeSize(port, 1);
    const int axis = analysis_.input_axes[index];
    if (axis != kNoTimeAxis && (analysis_.one_frame || (*port.axes)[axis].is_free())) {
      shape[axis] = composed_ ? frames * composed_->default_runner().block_size().frames : frames;
    }
    if (analysis_.call && analysis_.call->length_axes[index] != kNoTimeAxis) {
      shape[analysis_.call->length_axes[index]] = std::max(frames, analysis_.call->sample_length);
    }
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
    if (dims.element_count() > kMaxElements) {
      return TooLarge("input ", Quoted(port.name), " is too large for a sample");
    }
    GRUVE_ASSIGN_OR_RETURN(Tensor values,
                           Random(shape, seed + index, 0, IsFloating(port.type) ? 1 : 1.99F));
    GRUVE_ASSIGN_OR_RETURN(values, Packed(values, port.type));
    inputs.push_back({port.name, std::move(values)});
  }
  return inputs;
}

}  // namespace gruve
