#include "gruve/import/audio_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "gruve/io/text.h"

namespace gruve {
namespace {

constexpr Choice<AudioFeatures> kFeatureNames[] = {{"samples", AudioFeatures::kSamples},
                                                   {"stft", AudioFeatures::kStft},
                                                   {"log_mel", AudioFeatures::kLogMel}};
constexpr Choice<AudioWindow> kWindowNames[] = {{"hann", AudioWindow::kHann},
                                                {"sqrt_hann", AudioWindow::kSqrtHann},
                                                {"hamming", AudioWindow::kHamming},
                                                {"vorbis", AudioWindow::kVorbis}};
constexpr Choice<MelSettings::Scale> kScaleNames[] = {{"slaney", MelSettings::Scale::kSlaney},
                                                      {"htk", MelSettings::Scale::kHtk}};
constexpr Choice<bool> kNormNames[] = {{"slaney", true}, {"none", false}};
constexpr Choice<MelSettings::Logarithm> kLogarithmNames[] = {
    {"ln", MelSettings::Logarithm::kNatural},
    {"log10", MelSettings::Logarithm::kBase10},
    {"db", MelSettings::Logarithm::kDecibels}};

absl::Status ReadPortName(const Json& value, std::string& name) {
  name = value.is_string() ? value.get<std::string>() : "";
  return name.empty() ? Invalid("it is ", Quoted(value.dump()), ", expected a name")
                      : absl::OkStatus();
}

absl::Status ReadAmount(const Json& value, double& amount) {
  if (!value.is_number() || value < 0 || value > 1e30) {
    return Invalid("it is ", Quoted(value.dump()), ", expected a number of 0 or more");
  }
  amount = value.get<double>();
  return absl::OkStatus();
}

// Returns nothing if `key` is not a setting of log_mel.
std::optional<absl::Status> ReadMelSetting(const std::string& key, const Json& value,
                                           MelSettings& mel) {
  constexpr int64_t kMaxSize = AudioSettings::kMaxBlockSize;
  if (key == "mels") return ReadCount(value, 1, kMaxSize, mel.bands.emplace());
  if (key == "fft_size") return ReadCount(value, 1, kMaxSize, mel.fft_size.emplace());
  if (key == "min_hz") return ReadAmount(value, mel.min_hz);
  if (key == "max_hz") return ReadAmount(value, mel.max_hz.emplace());
  if (key == "mel_scale") return ReadChoice(value, kScaleNames, mel.scale);
  if (key == "mel_norm") return ReadChoice(value, kNormNames, mel.has_equal_areas);
  if (key == "power") return ReadCount(value, 1, 2, mel.power);
  if (key == "log") return ReadChoice(value, kLogarithmNames, mel.logarithm);
  if (key == "log_offset") return ReadAmount(value, mel.offset);
  if (key == "log_floor") return ReadAmount(value, mel.floor);
  return std::nullopt;
}

absl::Status ReadAudioSetting(const std::string& key, const Json& value, bool is_log_mel,
                              AudioSettings& settings) {
  constexpr int64_t kMaxSize = AudioSettings::kMaxBlockSize;
  if (key == "sample_rate") {
    return ReadCount(value, kMinSampleRate, kMaxSampleRate, settings.sample_rate);
  }
  if (key == "input") return ReadPortName(value, settings.input);
  if (key == "output") return ReadPortName(value, settings.output.emplace());
  if (key == "features") return ReadChoice(value, kFeatureNames, settings.features);
  if (key == "size") return ReadCount(value, 1, kMaxSize, settings.size);
  if (key == "hop") return ReadCount(value, 1, kMaxSize, settings.hop);
  if (key == "window") return ReadChoice(value, kWindowNames, settings.window.emplace());
  if (const std::optional<absl::Status> read = ReadMelSetting(key, value, settings.mel)) {
    return is_log_mel ? *read : Invalid(R"(it is only for "log_mel" features)");
  }
  return Invalid(R"(unknown key; expected "sample_rate", "input", "features", "size", "hop", )",
                 R"("window" or "output")",
                 is_log_mel ? R"(, or "mels", "fft_size", "min_hz", "max_hz", "mel_scale", )"
                              R"("mel_norm", "power", "log", "log_offset" or "log_floor")"
                            : "");
}

// DPDFNet's state starts with the first values of two running means.
absl::Status ReadInitialValues(const Metadata& metadata, std::vector<float>& values) {
  for (const char* key : {"erb_norm_init", "spec_norm_init"}) {
    if (!metadata.contains(key)) continue;
    for (const absl::string_view text : absl::StrSplit(metadata.at(key), ',')) {
      if (!absl::SimpleAtof(text, &values.emplace_back()) || !std::isfinite(values.back())) {
        return Invalid(Quoted(key), " is not a list of numbers");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<AudioSettings> ReadAudioSettings(const Json& json) {
  if (!json.is_object()) {
    return Invalid(R"(expected false, or an object such as {"sample_rate": 16000, )",
                   R"("features": "stft", "size": 512, "hop": 256, "window": "hann"})");
  }
  AudioSettings settings;
  const bool is_log_mel = json.contains("features") && json["features"] == "log_mel";
  for (const auto& [key, value] : json.items()) {
    GRUVE_RETURN_IF_ERROR(Within(Quoted(key), ReadAudioSetting(key, value, is_log_mel, settings)));
  }
  for (const char* key : {"sample_rate", "features", "size", "hop"}) {
    if (!json.contains(key)) return Invalid(Quoted(key), " is missing");
  }
  if (settings.features != AudioFeatures::kSamples && !settings.window) {
    return Invalid(R"("window" is missing, expected "hann", "sqrt_hann", "hamming" or "vorbis")");
  }
  if (static_cast<float>(settings.mel.offset + settings.mel.floor) < 1e-37F) {
    return Invalid(R"("log_offset" or "log_floor" must be above 0, or silence has no logarithm)");
  }
  return settings;
}

bool HasAudioMetadata(const Metadata& metadata) {
  return std::ranges::all_of(
      std::array{"sample_rate", "n_fft", "hop_length", "window_length", "window_type"},
      [&](const char* key) { return metadata.contains(key); });
}

absl::StatusOr<AudioSettings> ReadAudioMetadata(const Metadata& metadata) {
  const auto read_count = [&](const char* key, int64_t least, int64_t most, int64_t& count) {
    return absl::SimpleAtoi(metadata.at(key), &count) && count >= least && count <= most
               ? absl::OkStatus()
               : Invalid(Quoted(key), " is ", Quoted(metadata.at(key)), ", expected ", least,
                         " to ", most);
  };
  constexpr int64_t kMaxSize = AudioSettings::kMaxBlockSize;
  AudioSettings settings = {.output = "", .features = AudioFeatures::kStft};
  int64_t window_length = 0;
  GRUVE_RETURN_IF_ERROR(
      read_count("sample_rate", kMinSampleRate, kMaxSampleRate, settings.sample_rate));
  GRUVE_RETURN_IF_ERROR(read_count("n_fft", 1, kMaxSize, settings.size));
  GRUVE_RETURN_IF_ERROR(read_count("hop_length", 1, kMaxSize, settings.hop));
  GRUVE_RETURN_IF_ERROR(read_count("window_length", 1, kMaxSize, window_length));
  if (window_length != settings.size) {
    return Unsupported(R"("window_length" is )", window_length, R"(, expected "n_fft", )",
                       settings.size);
  }
  if (const auto scaled = metadata.find("normalized");
      scaled != metadata.end() && scaled->second != "0") {
    return Unsupported(R"("normalized" is )", Quoted(scaled->second), ", expected 0");
  }
  const std::string& window = metadata.at("window_type");
  const Json name = window == "hann_sqrt" ? "sqrt_hann" : Printable(window);
  GRUVE_RETURN_IF_ERROR(
      Within(R"("window_type")", ReadChoice(name, kWindowNames, settings.window.emplace())));
  GRUVE_RETURN_IF_ERROR(ReadInitialValues(metadata, settings.initial_state));
  return settings;
}

}  // namespace gruve
