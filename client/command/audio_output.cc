#include "gruve/client/command/audio_output.h"

#include <unistd.h>

#include "gruve/client/command/input_file.h"
#include "gruve/client/command/output.h"
#include "gruve/io/file_writer.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/join.h"

namespace gruve::command {
namespace {

// Returns [channels,count].
absl::StatusOr<Tensor> AudioOfChannels(const std::vector<NamedTensors>& channels) {
  std::vector<Tensor> parts;
  for (const NamedTensors& outputs : channels) {
    const Tensor* audio = FindTensor(outputs, "audio");
    if (audio == nullptr || (!parts.empty() && audio->shape() != parts[0].shape())) {
      return absl::DataLossError("the sessions of the channels are not at the same position");
    }
    parts.push_back(*audio);
  }
  return Concatenate(parts, 0);
}

}  // namespace

absl::StatusOr<AudioOutput> AudioOutput::Prepare(const Arguments& arguments,
                                                 const v1::ModelInfo& model,
                                                 const SoundFormat& format) {
  AudioOutput output(arguments, model, format);
  GRUVE_RETURN_IF_ERROR(output.ChooseKind());
  const bool gives_audio = model.audio().gives_audio();
  if (output.kind_ == Kind::kArrays) return output;
  if (output.kind_ != Kind::kRows && !gives_audio) {
    return Invalid("model ", Quoted(model.name()),
                   " gives no audio, so write a .csv, .npy or .npz file, or name its ",
                   R"("output" under "audio" in its settings)");
  }
  std::vector<BlockTable::Output> columns;
  for (int index = gives_audio ? 1 : 0; index < model.audio().outputs_size(); ++index) {
    const v1::AudioTiming& timing = model.audio().outputs(index);
    columns.push_back({timing.name(), timing.hop_seconds()});
  }
  if (output.kind_ == Kind::kRows && columns.empty()) {
    return Invalid("model ", Quoted(model.name()),
                   " gives only audio, so --output must be a .wav, ",
                   ".flac, .raw, .npy or .npz file, or - for raw samples on stdout");
  }
  if (columns.empty() || arguments.output == kStdin) return output;
  GRUVE_ASSIGN_OR_RETURN(output.table_, BlockTable::Make(std::move(columns)));
  return output;
}

absl::Status AudioOutput::ChooseKind() {
  const std::string& path = arguments_->output;
  const std::string extension = ExtensionOf(path);
  if (path.empty() || extension == ".csv") {
    kind_ = Kind::kRows;
  } else if (extension == ".wav" || extension == ".flac") {
    kind_ = Kind::kSoundFile;
  } else if (path == kStdin || extension == ".raw" || extension == ".pcm") {
    kind_ = Kind::kRaw;
    format_.encoding = arguments_->encoding.value_or(SampleEncoding::kPcm16);
  } else if (extension == ".npy" || extension == ".npz") {
    kind_ = Kind::kArrays;
    return Output::Prepare(path, model_->outputs()).status();
  } else {
    return Invalid("cannot write ", Quoted(path),
                   ": expected a name that ends in .wav, .flac, .raw, .csv, .npy or .npz");
  }
  if (path == kStdin && isatty(STDOUT_FILENO) != 0) {
    return Invalid("raw samples are not written to a terminal, so pipe them to a program");
  }
  return absl::OkStatus();
}

std::string AudioOutput::file() const {
  return kind_ == Kind::kArrays || arguments_->output == kStdin ? "" : arguments_->output;
}

absl::Status AudioOutput::Start(int descriptor, int64_t first_entry) {
  descriptor_ = descriptor;
  if (table_) table_->set_next_row(first_entry);
  if (kind_ != Kind::kSoundFile) return absl::OkStatus();
  using enum SoundWriter::Container;
  GRUVE_ASSIGN_OR_RETURN(
      sound_,
      SoundWriter::Open(descriptor, ExtensionOf(file()) == ".flac" ? kFlac : kWav, format_));
  return absl::OkStatus();
}

absl::Status AudioOutput::WriteAudio(const std::vector<NamedTensors>& channels) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor audio, AudioOfChannels(channels));
  if (sound_) return sound_->Write(audio);
  GRUVE_ASSIGN_OR_RETURN(const Tensor frames, Packed(audio.Transposed({1, 0}), DataType::kFloat32));
  std::string bytes(frames.element_count() * ElementBytes(TypeOfSamples(format_.encoding)), '\0');
  EncodeSamples(format_.encoding, frames.values<const float>(),
                reinterpret_cast<std::byte*>(bytes.data()));
  return WriteAll(descriptor_, bytes);
}

absl::Status AudioOutput::Add(const std::vector<NamedTensors>& channels) {
  if (kind_ == Kind::kArrays) {
    for (size_t channel = 0; channel < channels.size(); ++channel) {
      for (const auto& [name, tensor] : channels[channel]) {
        arrays_[name].resize(channels.size());
        arrays_[name][channel] += tensor.bytes();
      }
    }
    return absl::OkStatus();
  }
  if (kind_ != Kind::kRows) {
    GRUVE_RETURN_IF_ERROR(Within("cannot write the audio", WriteAudio(channels)));
  }
  if (!table_) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const std::string rows, table_->Add(channels));
  return Within("cannot write the rows",
                WriteAll(kind_ == Kind::kRows ? descriptor_ : STDOUT_FILENO, rows));
}

// Audio has a row for each channel. The other outputs gain that axis if there are several.
absl::Status AudioOutput::WriteArrays() const {
  NamedTensors tensors;
  for (const v1::TensorInfo& info : model_->outputs()) {
    GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromProto(info.type()));
    Shape shape = {1};
    for (const v1::Axis& axis : info.axes()) shape.push_back(std::max<int64_t>(axis.size(), 1));
    GRUVE_ASSIGN_OR_RETURN(const Dims entry, Dims::Packed(shape));
    const auto found = arrays_.find(info.name());
    std::vector<Tensor> parts;
    for (int channel = 0; channel < format_.channels; ++channel) {
      const std::string_view bytes =
          found != arrays_.end() ? found->second[channel] : std::string_view();
      shape[info.time_axis() + 1] =
          std::ssize(bytes) / std::max<int64_t>(entry.element_count() * ElementBytes(type), 1);
      GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
      parts.push_back(Tensor::Borrow(type, dims, bytes.data()));
    }
    GRUVE_ASSIGN_OR_RETURN(const Tensor all, Concatenate(parts, 0));
    const bool is_audio = model_->audio().gives_audio() && tensors.empty();
    tensors.push_back({info.name(), is_audio                ? all.At(0, 1)
                                    : format_.channels == 1 ? all.At(0)
                                                            : all});
  }
  return ToFile(arguments_->output, tensors);
}

absl::Status AudioOutput::Close() {
  if (sound_) return sound_->Close();
  return kind_ == Kind::kArrays ? WriteArrays() : absl::OkStatus();
}

}  // namespace gruve::command
