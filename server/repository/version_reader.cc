#include "gruve/repository/version_reader.h"

#include <algorithm>
#include <utility>

#include "gruve/import/fingerprint.h"
#include "gruve/import/import.h"
#include "gruve/import/model_config.h"
#include "gruve/repository/model_archive.h"
#include "gruve/repository/prepare.h"
#include "gruve/repository/triton_config.h"
#include "gruve/repository/triton_rewrite.h"

namespace gruve {
namespace {

std::string StampWithConfig(const VersionFiles& files) {
  return StampOf(files.model) + StampOf({ModelConfigPathFor(files.model[0]), files.triton_config});
}

Paths SettingsFiles(const VersionFiles& files, const VersionReader::NamedFiles& named) {
  Paths settings = {ModelConfigPathFor(files.model[0]), files.triton_config};
  std::erase(settings, std::filesystem::path());
  settings.insert(settings.end(), named.initial_state.begin(), named.initial_state.end());
  return settings;
}

absl::StatusOr<std::string> HashOfSettings(const Paths& settings) {
  std::string hashes;
  for (const std::filesystem::path& file : settings) {
    GRUVE_ASSIGN_OR_RETURN(const std::string hash, HashOfFile(file));
    hashes += hash;
  }
  return hashes;
}

// The time-out is capped at the longest that a session may ask for, which cannot overflow a clock.
std::chrono::nanoseconds IdleTimeoutIn(const triton::Config& config) {
  constexpr uint64_t kMaxMicroseconds = 1'000'000'000ULL * 1'000'000;
  return std::chrono::microseconds(
      std::min(config.sequence_batching().max_sequence_idle_microseconds(), kMaxMicroseconds));
}

bool DescribesTensors(const triton::Config& config) {
  return config.max_batch_size() > 0 || !config.input().empty() || !config.output().empty() ||
         !config.sequence_batching().state().empty() ||
         !config.sequence_batching().control_input().empty();
}

absl::StatusOr<ImportedGraph> ImportWithTritonConfig(const VersionFiles& files, ServedModel& served,
                                                     VersionReader::NamedFiles& named) {
  GRUVE_ASSIGN_OR_RETURN(const triton::Config config, ReadTritonConfig(files.triton_config));
  const std::filesystem::path folder = files.triton_config.parent_path();
  if (std::error_code error; !config.default_model_filename().empty() &&
                             ModelConfigPathFor(files.model[0]).empty() &&
                             std::filesystem::exists(folder / "model.json", error)) {
    return Invalid("with default_model_filename, model.json must be beside the model's file");
  }
  GRUVE_ASSIGN_OR_RETURN(ImportedGraph model, ImportGraph(files.model[0], &named.data));
  if (model.audio && DescribesTensors(config)) {
    return Invalid(R"(with "audio" in model.json, config.pbtxt must not describe any tensors)");
  }
  // Triton's clients send what config.pbtxt lists, whatever the file's metadata says.
  model.refuses_audio = !model.audio;
  GRUVE_ASSIGN_OR_RETURN(TritonSettings settings,
                         ApplyTritonConfig(config, folder, model, named.initial_state));
  served.triton = std::make_shared<const TritonSettings>(std::move(settings));
  served.idle_timeout = IdleTimeoutIn(config);
  return model;
}

absl::StatusOr<CompiledModel> CompileFiles(const VersionFiles& files, ServedModel& served,
                                           const LoadOptions& options, LoadPurpose purpose,
                                           VersionReader::NamedFiles& named) {
  const std::filesystem::path& file = files.model[0];
  if (KindOfFile(file) == FileKind::kChain) {
    if (!files.triton_config.empty()) return Unsupported("a chain takes no config.pbtxt");
    return ImportForms(file, options.engine, &named.data);
  }
  GRUVE_ASSIGN_OR_RETURN(ImportedGraph imported,
                         files.triton_config.empty()
                             ? ImportGraph(file, &named.data)
                             : ImportWithTritonConfig(files, served, named));
  imported.hints.takes_doubtful_state_for_data = purpose == LoadPurpose::kStoredSessions;
  return CompileImported(std::move(imported), options.engine);
}

absl::StatusOr<LoadedModel> ReadModelFiles(const VersionFiles& files, ServedModel served,
                                           const LoadOptions& options, LoadPurpose purpose,
                                           VersionReader::NamedFiles& named) {
  const std::filesystem::path& file = files.model[0];
  if (files.model.size() > 1) {
    return Invalid("both ", Quoted(file.string()), " and ", Quoted(files.model[1].string()),
                   " claim that name");
  }
  // A pipe would block. A file that is missing gets its reason from the read.
  if (std::error_code error; std::filesystem::is_other(file, error)) {
    return Invalid(Quoted(file.string()), " is not a regular file");
  }
  GRUVE_ASSIGN_OR_RETURN(CompiledModel compiled,
                         CompileFiles(files, served, options, purpose, named));
  served.model = std::move(compiled.model);
  GRUVE_ASSIGN_OR_RETURN(served.fingerprint, FingerprintOfFiles(file, named.data));
  const Paths settings = SettingsFiles(files, named);
  GRUVE_ASSIGN_OR_RETURN(served.settings_hash, HashOfSettings(settings));
  if (options.makes_archives && served.model->streamer() != nullptr) {
    Paths all = {file};
    all.insert(all.end(), named.data.begin(), named.data.end());
    all.insert(all.end(), settings.begin(), settings.end());
    GRUVE_ASSIGN_OR_RETURN(served.archive, ArchiveOfFiles(std::move(all)));
  }
  return PrepareToServe(std::move(served), FormatOf(file), std::move(compiled.other_form));
}

}  // namespace

absl::StatusOr<LoadedModel> ReadModelCopy(const VersionFiles& files, ServedModel identity,
                                          const LoadOptions& options) {
  VersionReader::NamedFiles named;
  return ReadModelFiles(files, std::move(identity), options, LoadPurpose::kStoredSessions, named);
}

Paths VersionReader::NamedFiles::All() const {
  Paths all = data;
  all.insert(all.end(), initial_state.begin(), initial_state.end());
  return all;
}

std::string VersionReader::Stamp(const VersionFiles& files) const {
  return StampWithConfig(files) + StampOf(named_.All());
}

std::optional<absl::StatusOr<std::string>> VersionReader::Outcome(const VersionFiles& files) const {
  if (Stamp(files) != stamp_) return std::nullopt;
  return outcome_;
}

bool VersionReader::Confirm(const VersionFiles& files, const ServedModel& served) {
  std::string stamp = Stamp(files);
  if (stamp == stamp_) {
    return outcome_.ok() && *outcome_ == served.fingerprint &&
           settings_hash_ == served.settings_hash;
  }
  if (files.model.size() > 1 ||
      HashOfSettings(SettingsFiles(files, named_)).value_or("?") != served.settings_hash ||
      FingerprintOfFiles(files.model[0], named_.data).value_or("") != served.fingerprint) {
    return false;
  }
  stamp_ = std::move(stamp);
  outcome_ = served.fingerprint;
  settings_hash_ = served.settings_hash;
  return true;
}

std::optional<absl::StatusOr<LoadedModel>> VersionReader::Read(
    const VersionFiles& files, ServedModel identity, const LoadOptions& options,
    std::chrono::system_clock::time_point quiet_since, LoadPurpose purpose) {
  const std::string own_before = StampWithConfig(files);
  const Paths known = std::exchange(named_, {}).All();
  const std::string named_before = StampOf(known);
  absl::StatusOr<LoadedModel> model =
      ReadModelFiles(files, std::move(identity), options, purpose, named_);
  const Paths named = named_.All();
  const std::string named_after = StampOf(named);
  const bool named_were_quiet =
      named == known ? named_after == named_before : !AnyChangedSince(named, quiet_since);
  stamp_.clear();
  if (!named_were_quiet || StampWithConfig(files) != own_before) return std::nullopt;
  stamp_ = own_before + named_after;
  outcome_ = model.ok() ? absl::StatusOr<std::string>(model->served->fingerprint) : model.status();
  settings_hash_ = model.ok() ? model->served->settings_hash : "";
  return model;
}

Paths VersionReader::Parts(const VersionFiles& files) const {
  // The files of a chain are models of their own, and each may be replaced alone.
  Paths parts = KindOfFile(files.model[0]) == FileKind::kChain ? Paths() : named_.data;
  parts.push_back(files.model[0]);
  return parts;
}

bool VersionReader::ForgetFailure(bool only_transient) {
  const absl::Status& status = outcome_.status();
  const bool is_transient =
      absl::IsResourceExhausted(status) || absl::IsUnavailable(status) || absl::IsUnknown(status);
  if (status.ok() || (only_transient && !is_transient)) return false;
  stamp_.clear();
  outcome_ = "";
  return true;
}

}  // namespace gruve
