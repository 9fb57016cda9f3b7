#include "gruve/describe/describe.h"

#include "gruve/graph/model.h"
#include "gruve/model/model_of_file.h"
#include "gruve/proto/convert.h"

namespace gruve {
namespace {

void DescribePort(const Port& port, int time_axis, v1::TensorInfo& info) {
  info.set_name(port.name);
  info.set_type(TypeToProto(port.type));
  info.set_unknown_rank(!port.axes);
  info.set_optional(port.if_omitted != Port::IfOmitted::kRefuse);
  if (time_axis != kNoTimeAxis) info.set_time_axis(time_axis);
  for (const Axis& axis : port.axes.value_or(std::vector<Axis>())) {
    v1::Axis& described = *info.add_axes();
    described.set_size(axis.size);
    described.set_name(axis.name);
  }
}

void DescribePorts(const Model& model, v1::ModelInfo& info) {
  const StreamAnalysis& analysis = model.analysis();
  // Steps that are calls have no time axes, but a whole run may.
  const bool has_whole_axes = analysis.call && !analysis.call->whole_input_axes.empty();
  const auto& input_axes = has_whole_axes ? analysis.call->whole_input_axes : analysis.input_axes;
  const auto& output_axes =
      has_whole_axes ? analysis.call->whole_output_axes : analysis.output_axes;
  for (size_t index = 0; index < model.inputs().size(); ++index) {
    DescribePort(model.inputs()[index], input_axes[index], *info.add_inputs());
  }
  for (size_t index = 0; index < model.outputs().size(); ++index) {
    DescribePort(model.outputs()[index], output_axes[index], *info.add_outputs());
  }
  for (const auto [input, output] :
       analysis.state.empty() ? analysis.whole_state : analysis.state) {
    info.mutable_inputs(input)->set_is_state(true);
    info.mutable_outputs(output)->set_is_state(true);
    info.mutable_outputs(output)->set_fed_back_to(model.inputs()[input].name);
  }
  if (!analysis.one_frame || model.streamer() == nullptr) return;
  // The file declares exactly one frame, but gruve runs it on any number of frames.
  for (auto* ports : {info.mutable_inputs(), info.mutable_outputs()}) {
    for (v1::TensorInfo& port : *ports) {
      if (!port.has_time_axis() || port.time_axis() >= port.axes_size()) continue;
      port.mutable_axes(port.time_axis())->set_size(Axis::kFree);
      port.mutable_axes(port.time_axis())->set_name("time");
    }
  }
}

// Sets the fields that RecurrentLayerInfo and GruInfo share.
template <typename Info>
void DescribeLayer(const LayerSummary& layer, Info& described) {
  described.set_name(layer.name);
  described.set_input_size(layer.input_size);
  described.set_hidden_size(layer.hidden_size);
  described.set_direction(layer.direction);
  described.set_reset_after(layer.reset_after);
  described.set_engine(EngineName(layer.engine));
}

void DescribeLayers(const ModelSummary& summary, v1::ModelInfo& info) {
  for (const LayerSummary& layer : summary.recurrent_layers) {
    if (layer.cell == "GRU") DescribeLayer(layer, *info.add_grus());
    v1::RecurrentLayerInfo& described = *info.add_recurrent_layers();
    DescribeLayer(layer, described);
    described.set_cell(layer.cell);
    for (const std::string& state : layer.states) described.add_states(state);
    described.set_projection_size(layer.projection_size);
    described.set_peepholes(layer.peepholes);
    described.set_coupled_gates(layer.coupled_gates);
  }
  for (const auto& [name, count] : summary.operator_counts) {
    v1::OperatorCount& described = *info.add_operators();
    described.set_name(name);
    described.set_count(count);
  }
  info.set_parameter_count(summary.parameter_count);
}

void DescribeState(const StateFormat& format, v1::ModelInfo& info) {
  info.set_state_bytes(format.bytes());
  for (const StateFormat::Piece& piece : format.pieces()) {
    v1::TensorInfo& described = *info.add_state();
    described.set_name(piece.name);
    described.set_type(TypeToProto(piece.type));
    for (const int64_t size : piece.dims.Sizes()) described.add_axes()->set_size(size);
  }
}

void DescribeSessions(const Model& model, v1::SessionLayout& layout) {
  const StreamAnalysis& analysis = model.analysis();
  const StepRunner& runner = model.streamer()->default_runner();
  layout.set_kind(SessionKindOf(model));
  layout.set_frame_counts_vary(runner.counts_vary());
  layout.set_window(analysis.windows ? analysis.windows->frames : 0);
  layout.set_hop(runner.block_size().frames);
  if (analysis.kind() == SessionKind::kCalls || model.summary().audio) return;
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    if (!analysis.IsStepOutput(index)) continue;
    const FrameSchedule& schedule = runner.output(index).schedule;
    v1::OutputTiming& timing = *layout.add_outputs();
    timing.set_name(model.outputs()[index].name);
    timing.set_delay(std::max<int64_t>(runner.block_size().FramesIn(schedule.BlocksFor(1)) - 1, 0));
    timing.set_frames_per_hop(schedule.per_block);
  }
}

void DescribeAudio(const Model& model, const AudioSummary& audio, v1::AudioInfo& info) {
  info.set_sample_rate(static_cast<int32_t>(audio.sample_rate));
  info.set_gives_audio(audio.gives_audio);
  for (size_t index = 0; index < audio.outputs.size(); ++index) {
    v1::AudioTiming& timing = *info.add_outputs();
    timing.set_name(model.outputs()[index].name);
    timing.set_hop_seconds(audio.outputs[index].hop_seconds);
    timing.set_delay_seconds(audio.outputs[index].delay_seconds);
  }
}

}  // namespace

v1::SessionKind SessionKindOf(const Model& model) {
  switch (model.analysis().kind()) {
    case SessionKind::kFrames:
      return v1::SESSION_KIND_FRAMES;
    case SessionKind::kWindows:
      return v1::SESSION_KIND_WINDOWS;
    case SessionKind::kCalls:
      return v1::SESSION_KIND_CALLS;
  }
  return v1::SESSION_KIND_UNSPECIFIED;
}

absl::StatusOr<v1::ModelInfo> DescribeModel(const Model& model) {
  v1::ModelInfo info;
  DescribePorts(model, info);
  DescribeLayers(model.summary(), info);
  info.set_streams(model.streamer() != nullptr);
  info.set_why_not_streaming(model.analysis().obstacle);
  if (info.streams()) {
    DescribeState(*model.streamer()->default_format(), info);
    DescribeSessions(model, *info.mutable_session());
  }
  if (const auto& audio = model.summary().audio)
    DescribeAudio(model, *audio, *info.mutable_audio());
  info.set_precision(PrecisionName(model.options().precision));
  if (const std::optional<double> error = model.precision_error()) info.set_precision_error(*error);
  for (const std::string& column : model.columns()) info.add_columns(column);
  for (const std::string& warning : model.warnings()) info.add_warnings(warning);
  // Protobuf cannot parse a string that is not UTF-8, so one bad name would break ListModels.
  const google::protobuf::LogSilencer silencer;
  if (!v1::ModelInfo().ParseFromString(info.SerializeAsString())) {
    return Invalid("the name of an input, output or axis is not UTF-8");
  }
  return info;
}

absl::StatusOr<v1::ModelInfo> DescribeModelOfFile(const ModelOfFile& file, const Model& form) {
  GRUVE_ASSIGN_OR_RETURN(v1::ModelInfo info, DescribeModel(form));
  info.set_name(file.name);
  info.set_version(file.version);
  info.set_format(file.format);
  info.set_fingerprint(file.fingerprint);
  return info;
}

}  // namespace gruve
