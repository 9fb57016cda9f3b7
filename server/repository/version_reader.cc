#include "gruve/repository/version_reader.h"

#include <utility>

#include "gruve/import/import.h"
#include "gruve/import/model_config.h"
#include "gruve/repository/fingerprint.h"
#include "gruve/repository/prepare.h"

namespace gruve {
namespace {

std::string StampWithConfig(Paths files) {
  files.push_back(ModelConfigPathFor(files[0]));
  return StampOf(files);
}

absl::StatusOr<LoadedModel> ReadModelFiles(const Paths& files, ServedModel served,
                                           const EngineOptions& options, Paths& data_files) {
  if (files.size() > 1) {
    return Invalid("both ", Quoted(files[0].string()), " and ", Quoted(files[1].string()),
                   " claim that name");
  }
  GRUVE_ASSIGN_OR_RETURN(served.model, ImportModel(files[0], options, &data_files));
  GRUVE_ASSIGN_OR_RETURN(served.fingerprint, FingerprintOfFiles(files[0], data_files));
  return PrepareToServe(std::move(served), FormatOf(files[0]));
}

}  // namespace

std::string VersionReader::Stamp(const Paths& files) const {
  return StampWithConfig(files) + StampOf(data_files_);
}

std::optional<absl::StatusOr<std::string>> VersionReader::Outcome(const Paths& files) const {
  if (Stamp(files) != stamp_) return std::nullopt;
  return outcome_;
}

bool VersionReader::Confirm(const Paths& files, const std::string& fingerprint) {
  std::string stamp = Stamp(files);
  if (stamp == stamp_) return outcome_.ok() && *outcome_ == fingerprint;
  const absl::StatusOr<std::string> found = FingerprintOfFiles(files[0], data_files_);
  if (files.size() > 1 || !found.ok() || *found != fingerprint) return false;
  stamp_ = std::move(stamp);
  outcome_ = fingerprint;
  return true;
}

std::optional<absl::StatusOr<LoadedModel>> VersionReader::Read(
    const Paths& files, ServedModel blank, const EngineOptions& options,
    std::chrono::system_clock::time_point quiet_since) {
  const std::string own_before = StampWithConfig(files);
  const std::string data_before = StampOf(data_files_);
  const Paths known = std::exchange(data_files_, {});
  absl::StatusOr<LoadedModel> model = ReadModelFiles(files, std::move(blank), options, data_files_);
  const std::string data_after = StampOf(data_files_);
  const bool data_was_quiet =
      data_files_ == known ? data_after == data_before : !AnyChangedSince(data_files_, quiet_since);
  stamp_.clear();
  if (!data_was_quiet || StampWithConfig(files) != own_before) return std::nullopt;
  stamp_ = own_before + data_after;
  outcome_ = model.ok() ? absl::StatusOr<std::string>(model->served->fingerprint) : model.status();
  return model;
}

Paths VersionReader::Parts(const Paths& files) const {
  Paths parts = data_files_;
  parts.push_back(files[0]);
  return parts;
}

bool VersionReader::ForgetFailure(bool only_passing) {
  const absl::Status& status = outcome_.status();
  const bool may_pass =
      absl::IsResourceExhausted(status) || absl::IsUnavailable(status) || absl::IsUnknown(status);
  if (status.ok() || (only_passing && !may_pass)) return false;
  stamp_.clear();
  outcome_ = "";
  return true;
}

}  // namespace gruve
