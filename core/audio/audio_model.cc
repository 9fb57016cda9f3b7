#include "gruve/audio/audio_model.h"

#include <algorithm>

#include "gruve/audio/streamer.h"

namespace gruve {
namespace {

std::vector<Axis> FixedAxes(const Shape& shape) {
  std::vector<Axis> axes;
  for (const int64_t size : shape) axes.push_back({size});
  return axes;
}

Port SamplesPort(std::string name, DataType type, Port::IfOmitted if_omitted) {
  return {.name = std::move(name),
          .type = type,
          .axes = {{{1}, {.name = "samples"}}},
          .if_omitted = if_omitted};
}

std::vector<Port> InputsOf(const std::vector<AudioStage>& stages) {
  using enum Port::IfOmitted;
  std::vector<Port> inputs = {SamplesPort("audio", DataType::kFloat32, kRefuse),
                              SamplesPort("mulaw", DataType::kUint8, kAbsent),
                              SamplesPort("alaw", DataType::kUint8, kAbsent),
                              {.name = kSampleRateName,
                               .type = DataType::kInt64,
                               .axes = FixedAxes({1}),
                               .if_omitted = kAbsent}};
  for (const AudioStage& stage : stages) {
    for (const auto& [index, shape] : stage.layout().other_inputs) {
      const Port& own = stage.model().inputs()[index];
      inputs.push_back(
          {.name = stage.prefix() + own.name, .type = own.type, .axes = FixedAxes(shape)});
    }
  }
  return inputs;
}

std::vector<AudioPipeline::Output> OutputsOf(const std::vector<AudioStage>& stages) {
  std::optional<AudioPipeline::Output> audio;
  std::vector<AudioPipeline::Output> outputs;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const BlockLayout& layout = stages[stage].layout();
    for (size_t output = 0; output < layout.outputs.size(); ++output) {
      if (output == layout.audio_output) {
        audio = {stage, output};
      } else {
        outputs.push_back({stage, output});
      }
    }
  }
  if (audio) outputs.insert(outputs.begin(), *audio);
  return outputs;
}

Port OutputPort(const AudioPipeline& pipeline, const AudioPipeline::Output& source) {
  if (pipeline.IsAudio(source)) {
    return SamplesPort("audio", DataType::kFloat32, Port::IfOmitted::kRefuse);
  }
  const AudioStage& stage = pipeline.stages[source.stage];
  const BlockLayout::Output& own = stage.layout().outputs[source.output];
  std::vector<Axis> axes = FixedAxes(own.entry.Sizes());
  axes.insert(axes.begin(), Axis{.name = "blocks"});
  return {.name = stage.prefix() + stage.model().outputs()[own.index].name,
          .type = own.type,
          .axes = std::move(axes)};
}

absl::Status CheckNamesDiffer(const char* kind, const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    if (std::ranges::count(ports, port.name, &Port::name) == 1) continue;
    return Unsupported("with audio, two ", kind, " would be named ", Quoted(port.name));
  }
  return absl::OkStatus();
}

void AddToSummary(const AudioStage& stage, Model::Composition& whole) {
  const Model& model = stage.model();
  for (LayerSummary layer : model.summary().recurrent_layers) {
    layer.name.insert(0, stage.prefix());
    for (std::string& state : layer.states) state.insert(0, stage.prefix());
    whole.summary.recurrent_layers.push_back(std::move(layer));
  }
  for (const auto& [op, count] : model.summary().operator_counts) {
    whole.summary.operator_counts[op] += count;
  }
  whole.summary.parameter_count += model.summary().parameter_count;
  whole.precision_error = std::max(whole.precision_error, model.precision_error());
  std::ranges::copy(model.warnings(), std::back_inserter(whole.ports.warnings));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Model>> MakeAudioModel(std::vector<AudioStage> stages) {
  Model::Composition whole = {.options = stages[0].model().options()};
  whole.ports.inputs = InputsOf(stages);
  std::vector<AudioPipeline::Output> outputs = OutputsOf(stages);
  GRUVE_ASSIGN_OR_RETURN(auto streamer, AudioStreamer::Make({std::move(stages), whole.ports.inputs,
                                                             std::move(outputs)}));
  const AudioPipeline& pipeline = streamer->pipeline();

  whole.analysis.input_axes.resize(pipeline.inputs.size(), kNoTimeAxis);
  std::fill_n(whole.analysis.input_axes.begin(), AudioPipeline::kSampleRate, 1);
  AudioSummary& audio = whole.summary.audio.emplace(AudioSummary{pipeline.sample_rate()});
  for (int index = 0; index < std::ssize(pipeline.outputs); ++index) {
    const AudioPipeline::Output& source = pipeline.outputs[index];
    whole.ports.outputs.push_back(OutputPort(pipeline, source));
    whole.analysis.output_axes.push_back(streamer->default_runner().output(index).axis);
    audio.outputs.push_back({pipeline.stages[source.stage].HopSeconds(source.output),
                             streamer->default_runner().DelaySeconds(index)});
  }
  audio.gives_audio = pipeline.IsAudio(pipeline.outputs[0]);
  GRUVE_RETURN_IF_ERROR(CheckNamesDiffer("inputs", whole.ports.inputs));
  GRUVE_RETURN_IF_ERROR(CheckNamesDiffer("outputs", whole.ports.outputs));
  for (const AudioStage& stage : pipeline.stages) AddToSummary(stage, whole);
  whole.streamer = std::move(streamer);
  return Model::Compose(std::move(whole));
}

}  // namespace gruve
