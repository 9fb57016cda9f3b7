#include "gruve/client/command/audio_input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "gruve/audio/settings.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/terminal.h"

namespace gruve::command {
namespace {

// A step this long counts as a recording, which a server runs without delaying live streams.
constexpr int64_t kFileStepSamples = 1 << 16;
constexpr int64_t kMaxStepSamples = 1 << 24;
constexpr int kLiveStepsInSecond = 50;

}  // namespace

bool NamesAudioInput(const Arguments& arguments) {
  const std::string extension = ExtensionOf(arguments.input);
  return arguments.encoding || extension == ".wav" || extension == ".flac";
}

bool MayNameAudioInput(const Arguments& arguments) {
  const std::string extension = ExtensionOf(arguments.input);
  return extension != ".npy" && extension != ".npz";
}

AudioInput::AudioInput(const Arguments& arguments)
    : arguments_(arguments),
      is_stdin_(arguments.input.empty() || arguments.input == kStdin),
      label_(is_stdin_ ? "stdin" : Quoted(arguments.input)) {}

AudioInput::~AudioInput() {
  file_.reset();
  if (!is_stdin_ && descriptor_ >= 0) close(descriptor_);
}

absl::Status AudioInput::Open() { return Within(label_, OpenUnlabelled()); }

absl::Status AudioInput::OpenUnlabelled() {
  descriptor_ = is_stdin_ ? STDIN_FILENO : open(arguments_.input.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat facts {};
  if (descriptor_ < 0 || fstat(descriptor_, &facts) != 0) {
    return absl::ErrnoToStatus(errno, "cannot read it");
  }
  if (S_ISDIR(facts.st_mode)) return Invalid("it is a folder, expected a file");
  is_live_ = !S_ISREG(facts.st_mode);
  if (arguments_.encoding) {
    format_ = {arguments_.sample_rate, std::max(arguments_.channels, 1), *arguments_.encoding};
    if (!is_live_) length_ = facts.st_size / raw_frame_bytes();
    return CheckSampleRate(format_.sample_rate);
  }
  absl::StatusOr<SoundReader> file = SoundReader::Open(descriptor_);
  if (!file.ok() && ExtensionOf(arguments_.input) != ".wav" &&
      ExtensionOf(arguments_.input) != ".flac") {
    return Invalid(file.status().message(), is_live_ ? " FLAC cannot be read from a pipe." : "",
                   " For raw samples, give --encoding and --sample-rate");
  }
  GRUVE_ASSIGN_OR_RETURN(file_, std::move(file));
  format_ = file_->format();
  length_ = file_->length();
  if (arguments_.sample_rate != 0 && arguments_.sample_rate != format_.sample_rate) {
    return Invalid("its sample rate is ", format_.sample_rate, " Hz, but --sample-rate is ",
                   arguments_.sample_rate);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> AudioInput::Read() {
  if (arguments_.chunk > kMaxStepSamples) {
    return TooLarge("--chunk is above the limit of ", kMaxStepSamples, " samples");
  }
  GRUVE_RETURN_IF_ERROR(AwaitInput(descriptor_));
  const int64_t usual = is_live_ ? format_.sample_rate / kLiveStepsInSecond : kFileStepSamples;
  absl::StatusOr<Tensor> samples =
      file_ ? file_->Read(arguments_.chunk.value_or(usual)) : ReadRaw();
  const absl::Status status = samples.ok() ? CheckRange(*samples) : samples.status();
  if (!status.ok()) return Within(label_, status);
  position_ += samples->size(1);
  return samples;
}

// A session would refuse these too, but only after the channels before it had taken their step.
absl::Status AudioInput::CheckRange(const Tensor& samples) const {
  const std::span frames(samples.data<const float>(), samples.element_count());
  const auto wrong = std::ranges::find_if_not(
      frames, [](float sample) { return std::abs(sample) <= kMaxFloatSample; });
  if (wrong == frames.end()) return absl::OkStatus();
  const int64_t index = wrong - frames.begin();
  return Invalid("sample ", position_ + index / format_.channels, " of channel ",
                 1 + index % format_.channels, " is ", *wrong, ", expected -1 to 1");
}

// Without --chunk, it returns whatever has arrived.
absl::StatusOr<Tensor> AudioInput::ReadRaw() {
  const int64_t most = arguments_.chunk.value_or(kFileStepSamples) * raw_frame_bytes();
  std::string bytes(std::min(most, kFileStepSamples), '\0');
  while (std::ssize(pending_) < (arguments_.chunk || !is_live_ ? most : raw_frame_bytes())) {
    GRUVE_RETURN_IF_ERROR(AwaitInput(descriptor_));
    const ssize_t count =
        read(descriptor_, bytes.data(), std::min(bytes.size(), most - pending_.size()));
    if (count < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count == 0) break;
    pending_.append(bytes, 0, std::max<ssize_t>(count, 0));
  }
  if (!std::exchange(has_begun_, true) &&
      (pending_.starts_with("RIFF") || pending_.starts_with("fLaC"))) {
    return Invalid("it is a WAV or FLAC file, but --encoding is for raw samples");
  }
  const int64_t count = std::ssize(pending_) / raw_frame_bytes();
  if (count == 0 && !pending_.empty()) {
    return Invalid("it ends inside a sample; check --encoding and --channels");
  }
  GRUVE_ASSIGN_OR_RETURN(const Tensor frames,
                         Tensor::Allocate(DataType::kFloat32, {count, format_.channels}));
  DecodeSamples(format_.encoding, reinterpret_cast<const std::byte*>(pending_.data()),
                frames.values<float>());
  pending_.erase(0, count * raw_frame_bytes());
  return frames.Transposed({1, 0});
}

}  // namespace gruve::command
