#include "gruve/audio/streamer.h"

#include <algorithm>
#include <cstring>

#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

std::string KeyOf(const SampleFormat& format) {
  return absl::StrCat(format.rate, " ", format.encoding);
}

// Any shape is taken, since not every protocol can send a scalar.
absl::StatusOr<int64_t> ReadSampleRate(const Tensor& tensor) {
  if (tensor.element_count() == 1 && tensor.type() == DataType::kInt64)
    return *tensor.data<int64_t>();
  if (tensor.element_count() == 1 && tensor.type() == DataType::kInt32)
    return *tensor.data<int32_t>();
  return Invalid(Quoted(kSampleRateName), " is ", tensor.Describe(), ", expected one int64");
}

absl::StatusOr<SampleEncoding> EncodingOf(int input, const Port& port, const Tensor& samples) {
  const DataType type = samples.type();
  if (input == AudioPipeline::kAudio && type == DataType::kFloat32) return SampleEncoding::kFloat32;
  if (input == AudioPipeline::kAudio && type == DataType::kInt16) return SampleEncoding::kPcm16;
  if (input == AudioPipeline::kMuLaw && type == DataType::kUint8) return SampleEncoding::kMuLaw;
  if (input == AudioPipeline::kALaw && type == DataType::kUint8) return SampleEncoding::kALaw;
  return Invalid("input ", Quoted(port.name), " has type ", TypeName(type), ", expected ",
                 input == AudioPipeline::kAudio
                     ? R"(float32 or int16; send G.711 as input "mulaw" or "alaw")"
                     : "uint8");
}

}  // namespace

absl::StatusOr<std::unique_ptr<const AudioStreamer>> AudioStreamer::Make(AudioPipeline pipeline) {
  std::unique_ptr<AudioStreamer> streamer(new AudioStreamer(std::move(pipeline)));
  GRUVE_ASSIGN_OR_RETURN(streamer->default_runner_,
                         streamer->RunnerFor(streamer->FormatOf(nullptr)));
  return streamer;
}

absl::StatusOr<std::shared_ptr<const AudioRunner>> AudioStreamer::RunnerFor(
    SampleFormat format) const {
  const std::string key = KeyOf(format);
  if (auto runner = runners_.Find(key)) return runner;
  GRUVE_ASSIGN_OR_RETURN(auto runner, AudioRunner::Make(pipeline_, format));
  return runners_.Insert(key, std::move(runner), /*cost=*/1);
}

SampleFormat AudioStreamer::FormatOf(const std::byte* state) const {
  SampleFormat format = {pipeline_.sample_rate()};
  if (state != nullptr) std::memcpy(static_cast<void*>(&format), state, sizeof(format));
  return format;
}

int64_t AudioStreamer::SampleRateOf(const std::byte* state) const { return FormatOf(state).rate; }

absl::StatusOr<StreamState> AudioStreamer::BuildState(std::span<const NamedTensor> given) const {
  SampleFormat format = FormatOf(nullptr);
  NamedTensors others(given.begin(), given.end());
  if (const auto rate = std::ranges::find(others, kSampleRateName, &NamedTensor::name);
      rate != others.end()) {
    GRUVE_ASSIGN_OR_RETURN(format.rate, ReadSampleRate(rate->tensor));
    rate->tensor = Tensor::Borrow(DataType::kInt64, Dims::Packed({}).value(), &format.rate);
  }
  GRUVE_ASSIGN_OR_RETURN(const auto runner, RunnerFor(format));
  GRUVE_ASSIGN_OR_RETURN(Tensor bytes, runner->state_format()->Build(others));
  return StreamState{runner->state_format(), std::move(bytes)};
}

absl::StatusOr<std::vector<Tensor>> AudioStreamer::Match(std::span<const NamedTensor> inputs,
                                                         int64_t row_count) const {
  const AudioStage& first = pipeline_.stages[0];
  const std::string& features = first.model().inputs()[first.layout().input].name;
  std::vector<Tensor> matched(pipeline_.inputs.size());
  for (const auto& [name, tensor] : inputs) {
    const absl::StatusOr<size_t> index = FindPort(pipeline_.inputs, name);
    if (!index.ok() && name == features) {
      return Invalid("input ", Quoted(name), R"( is computed from input "audio"; to send it )",
                     R"(yourself, write {"audio": false} in model.json)");
    }
    GRUVE_RETURN_IF_ERROR(index.status());
    if (matched[*index].IsDefined()) return Invalid("input ", Quoted(name), " is given twice");
    if (tensor.rank() == 0 || tensor.size(0) != row_count) {
      return Invalid("input ", Quoted(name), " has shape ", ShapeToString(tensor.shape()),
                     ", expected an axis of ", row_count, " rows and then ",
                     pipeline_.inputs[*index].DescribeAxes());
    }
    GRUVE_ASSIGN_OR_RETURN(matched[*index], Packed(tensor, tensor.type()));
  }
  return matched;
}

absl::Status AudioStreamer::CheckOtherInputs(const std::vector<Tensor>& matched) const {
  for (size_t index = AudioPipeline::kFirstOtherInput; index < matched.size(); ++index) {
    const Port& port = pipeline_.inputs[index];
    const Tensor& tensor = matched[index];
    if (!tensor.IsDefined() || tensor.type() != port.type) {
      return Invalid("input ", Quoted(port.name), " is ",
                     tensor.IsDefined() ? TypeName(tensor.type()) : "missing", ", expected ",
                     TypeName(port.type), " ", port.DescribeAxes());
    }
    GRUVE_RETURN_IF_ERROR(CheckShape(port, tensor.dims().Next().Sizes()));
  }
  return absl::OkStatus();
}

absl::StatusOr<PreparedSteps> AudioStreamer::Prepare(std::span<const NamedTensor> inputs,
                                                     int64_t row_count,
                                                     const StepOptions& options) const {
  StepTensors tensors = {.finishes = options.finishes};
  GRUVE_ASSIGN_OR_RETURN(tensors.inputs, Match(inputs, row_count));
  SampleFormat format = FormatOf(options.state);
  if (const Tensor& stated = tensors.inputs[AudioPipeline::kSampleRate]; stated.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(const int64_t rate, ReadSampleRate(stated.At(options.row)));
    if (options.state != nullptr && rate != format.rate) {
      return Invalid("the step's sample rate is ", rate, " Hz, but its session's is ", format.rate);
    }
    format.rate = rate;
  }
  int given = 0;
  for (const int input : {AudioPipeline::kAudio, AudioPipeline::kMuLaw, AudioPipeline::kALaw}) {
    const Tensor& samples = tensors.inputs[input];
    if (!samples.IsDefined()) continue;
    const Port& port = pipeline_.inputs[input];
    GRUVE_ASSIGN_OR_RETURN(const SampleEncoding encoding, EncodingOf(input, port, samples));
    if (samples.rank() != 2 && (samples.rank() != 3 || samples.size(1) != 1)) {
      return Invalid("input ", Quoted(port.name), " has shape ",
                     ShapeToString(samples.dims().Next().Sizes()), ", expected ",
                     port.DescribeAxes(), "; each channel needs a session or a request of its own");
    }
    format.encoding = static_cast<int64_t>(encoding);
    tensors.frames = samples.size(samples.rank() - 1);
    ++given;
  }
  if (given > 1 || (given == 0 && !options.finishes)) {
    return Invalid(R"(expected one of the inputs "audio", "mulaw" and "alaw", and got )", given);
  }
  if (given > 0) GRUVE_RETURN_IF_ERROR(CheckOtherInputs(tensors.inputs));
  GRUVE_ASSIGN_OR_RETURN(auto runner, RunnerFor(format));
  return PreparedSteps{std::move(runner), std::move(tensors)};
}

std::string AudioStreamer::RowKey(std::span<const NamedTensor> inputs,
                                  const StepOptions& options) const {
  std::string key;
  if (options.state != nullptr) {
    const SampleFormat format = FormatOf(options.state);
    // Samples have an encoding of their own, so only a finish depends on the last one.
    key = KeyOf({format.rate, options.finishes ? format.encoding : 0});
  }
  const Tensor* stated = FindTensor(inputs, kSampleRateName);
  if (stated != nullptr && stated->rank() > 0 && options.row < stated->size(0)) {
    absl::StrAppend(&key, "/", ReadSampleRate(stated->At(options.row)).value_or(0));
  }
  return key;
}

}  // namespace gruve
