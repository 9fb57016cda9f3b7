#include "gruve/graph/stream/forecast.h"

#include <algorithm>
#include <array>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Returns the index of the port called `name` or, without a name, of the only candidate.
absl::StatusOr<int> ChooseFedPort(std::span<const Port> ports, const std::vector<int>& candidates,
                                  const std::string& name, const char* role) {
  if (name.empty() && candidates.size() == 1) return candidates[0];
  std::string names;
  for (const int index : candidates) {
    if (ports[index].name == name) return index;
    absl::StrAppend(&names, names.empty() ? "" : ", ", Quoted(ports[index].name));
  }
  return Invalid("the ", role, " of the forecast's feedback is ",
                 name.empty() ? "not named" : Quoted(name), ", expected one of ", names);
}

Shape SizesAboveOne(const Tensor& tensor) {
  Shape sizes;
  for (const int64_t size : tensor.shape()) {
    if (size != 1) sizes.push_back(size);
  }
  return sizes;
}

std::string DescribeFrame(const Tensor& frame) {
  const Shape sizes = SizesAboveOne(frame);
  return absl::StrCat(TypeName(frame.type()), " ", ShapeToString(sizes.empty() ? Shape{1} : sizes));
}

}  // namespace

absl::StatusOr<Forecast> Forecast::Prepare(const Model& model, const StateFormat& format,
                                           const std::byte* state,
                                           std::span<const NamedTensor> first,
                                           const ForecastOptions& options) {
  if (options.frames < 1 || options.frames > kMaxForecastFrames) {
    return Invalid("a forecast of ", options.frames, " frames was asked for, expected 1 to ",
                   kMaxForecastFrames);
  }
  if (model.summary().audio) return absl::FailedPreconditionError("audio models take no forecasts");
  NamedTensors inputs;
  for (const auto& [name, tensor] : first) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor copy, CopyOf(tensor));
    if (copy.type() == DataType::kFloat32 && !AllFinite(copy.values<const float>())) {
      return Invalid("input ", Quoted(name), " holds NaN or infinity");
    }
    inputs.push_back({name, copy.View(copy.dims().By(1))});
  }
  Forecast forecast;
  forecast.frames_ = options.frames;
  GRUVE_ASSIGN_OR_RETURN(forecast.steps_, model.streamer()->Prepare(inputs, 1, {}));
  const auto& [runner, tensors] = forecast.steps_;
  forecast.steps_.tensors.requester = options.requester;
  if (tensors.frames != 1)
    return Invalid("a forecast starts from one frame, and was given ", tensors.frames);
  if (runner->block_size().frames != 1 || (runner->counts_vary() && !model.analysis().windows)) {
    const char* why = model.analysis().windows          ? "hop"
                      : runner->block_size().frames > 1 ? "stride"
                                                        : "delay";
    return absl::FailedPreconditionError(absl::StrCat(
        "a forecast needs an answer to each frame at once, and this model has a ", why));
  }
  const StateFormat& needed = *runner->state_format();
  if (state != nullptr && !format.HasShapesOf(needed)) {
    return Invalid("it has state ", format.Describe(), ", but these inputs need ",
                   needed.Describe());
  }
  GRUVE_ASSIGN_OR_RETURN(forecast.state_, Tensor::Allocate(DataType::kUint8, {needed.bytes()}));
  std::copy_n(state != nullptr ? state : needed.initial(), needed.bytes(), forecast.state_.data());
  GRUVE_RETURN_IF_ERROR(forecast.BindOutputs(model));
  GRUVE_RETURN_IF_ERROR(forecast.ChooseFeedback(model, options));
  return forecast;
}

absl::Status Forecast::BindOutputs(const Model& model) {
  auto& [runner, tensors] = steps_;
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    if (!model.analysis().IsStepOutput(index)) continue;
    GRUVE_RETURN_IF_ERROR(runner->AllocateRows(index, 1, tensors));
    const DataType type = tensors.outputs[index].type();
    Shape shape = tensors.outputs[index].shape();
    // The axis of windows already has an entry for each answer.
    if (model.analysis().windows) shape.erase(shape.begin());
    shape[0] = frames_;
    results_.push_back({model.outputs()[index].name, type, shape});
    output_indices_.push_back(index);
  }
  return absl::OkStatus();
}

absl::Status Forecast::ChooseFeedback(const Model& model, const ForecastOptions& options) {
  const StreamAnalysis& analysis = model.analysis();
  const StepTensors& tensors = steps_.tensors;
  std::vector<int> inputs;
  for (int index = 0; index < std::ssize(tensors.inputs); ++index) {
    const bool can_vary = analysis.kind() == SessionKind::kCalls
                              ? !analysis.DecidesShape(index)
                              : analysis.input_axes[index] != kNoTimeAxis;
    if (tensors.inputs[index].IsDefined() && can_vary) inputs.push_back(index);
  }
  GRUVE_ASSIGN_OR_RETURN(const int input,
                         ChooseFedPort(model.inputs(), inputs, options.input, "input"));
  GRUVE_ASSIGN_OR_RETURN(const int output,
                         ChooseFedPort(model.outputs(), output_indices_, options.output, "output"));
  fed_to_ = tensors.inputs[input];
  fed_from_ = tensors.outputs[output];
  // A window's answer may have a frame for each of the window's. The last one is the newest.
  if (const int axis = analysis.output_axes[output]; analysis.windows && axis != kNoTimeAxis) {
    fed_from_ = fed_from_.At(fed_from_.size(axis + 2) - 1, axis + 2);
  }
  if (fed_from_.type() != fed_to_.type() || SizesAboveOne(fed_from_) != SizesAboveOne(fed_to_)) {
    return Invalid("a frame of output ", Quoted(model.outputs()[output].name), " is ",
                   DescribeFrame(fed_from_), ", so it cannot feed input ",
                   Quoted(model.inputs()[input].name), ", whose frame is ", DescribeFrame(fed_to_));
  }
  GRUVE_ASSIGN_OR_RETURN(const Dims as_output, Dims::Packed(fed_from_.shape()));
  fed_to_ = fed_to_.View(as_output);
  return absl::OkStatus();
}

absl::Status Forecast::Run(std::span<const Tensor> destinations, Workspace& workspace) {
  const auto& [runner, tensors] = steps_;
  GRUVE_ASSIGN_OR_RETURN(Tensor next, CopyOf(state_));
  for (int64_t frame = 0; frame < frames_; ++frame) {
    GRUVE_RETURN_IF_ERROR(tensors.CheckWanted());
    StepRow row = {&tensors, 0, state_.data(), next.data()};
    runner->Advance(std::array{&row}, workspace);
    GRUVE_RETURN_IF_ERROR(row.status);
    if (runner->counts_vary() && *tensors.output_frames[output_indices_[0]].data<int64_t>() == 0) {
      return absl::FailedPreconditionError(
          "its first window is not full yet, so step it further before a forecast");
    }
    for (size_t index = 0; index < destinations.size(); ++index) {
      const Tensor& answer = tensors.outputs[output_indices_[index]];
      std::copy_n(answer.data(), answer.byte_count(),
                  destinations[index].data() + frame * answer.byte_count());
    }
    GRUVE_RETURN_IF_ERROR(Copy(fed_from_, fed_to_));
    std::swap(state_, next);
  }
  return absl::OkStatus();
}

}  // namespace gruve
