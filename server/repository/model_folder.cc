#include "gruve/repository/model_folder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/match.h"
#include "gruve/import/import.h"
#include "gruve/import/model_config.h"
#include "gruve/log/log.h"
#include "gruve/persistence/model_archives.h"
#include "gruve/repository/model_archive.h"
#include "gruve/repository/prepare.h"

namespace gruve {
namespace {

// The number of attempts to read files that keep changing, when no later poll will retry.
constexpr int kMaxReadsAtOnce = 3;

absl::Status StillChanging() { return absl::UnavailableError("its files are still being written"); }

absl::Status FailedToLoad(const std::string& name, const absl::Status& status) {
  return Within("model " + Quoted(name) + " failed to load", status);
}

bool HasModelJson(const VersionFiles& files) { return !ModelConfigPathFor(files.model[0]).empty(); }

bool IsGone(const ModelFiles& files) {
  return files.versions.empty() && files.triton_config.empty();
}

// Returns the highest version that the files ask to be served, for messages.
int64_t WantedVersion(const ModelFiles& files) {
  if (files.policy.ok() && !files.policy->specific.empty()) return *files.policy->specific.rbegin();
  return files.versions.empty() ? 1 : files.versions.begin()->first;
}

// Returns an error if a config.pbtxt is refused, or asks for files that are not there.
absl::Status CheckPolicyCanBeMet(const ModelFiles& files) {
  GRUVE_RETURN_IF_ERROR(files.policy.status());
  for (const int64_t version : files.policy->specific) {
    if (files.versions.contains(version)) continue;
    return Invalid(kTritonConfigName, ": version_policy names version ", version,
                   ", which has no file");
  }
  if (!files.versions.empty()) return absl::OkStatus();
  return Invalid("it has a ", kTritonConfigName, ", but no VERSION/model.onnx");
}

bool IsPrintableName(const std::string& name) { return !absl::StrContains(Quoted(name), "\\x"); }

// Without this warning, nothing would explain why the models in such a folder are missing.
void WarnOfUnreadableFolders(const std::filesystem::path& folder, int depth) {
  std::error_code error;
  const Paths entries = VisibleEntries(folder, error);
  if (error == std::errc::permission_denied && folder.filename() != "lost+found") {
    LogWarning(absl::StrCat("cannot read ", Quoted(folder.string()), ": ", error.message()));
  }
  if (depth == 0) return;
  for (const std::filesystem::path& entry : entries) WarnOfUnreadableFolders(entry, depth - 1);
}

}  // namespace

absl::Status ModelFolder::LoadAll() {
  const MutexLock lock(mutex_);
  GRUVE_RETURN_IF_ERROR(Refresh());
  WarnOfUnreadableFolders(path_, /*depth=*/2);
  if (models_.empty()) LogWarning("there are no models in " + Quoted(path_.string()));
  for (auto& [name, model] : models_) {
    if (!IsPrintableName(name)) continue;
    const bool is_lone_file =
        !model.files.versions.empty() && model.files.versions.begin()->second.model[0] == path_;
    logs_failures_ = !is_lone_file;
    const absl::Status status = ServeNow(name, model);
    logs_failures_ = true;
    if (is_lone_file) return FailedToLoad(name, status);
  }
  return absl::OkStatus();
}

void ModelFolder::Poll() {
  const MutexLock lock(mutex_);
  const absl::Status status = Refresh();
  if (std::exchange(unreadable_, status) != status && !status.ok()) {
    LogError(absl::StrCat(status.message(), "; the models stay as they are"));
  }
  if (!status.ok()) return;
  for (auto next = models_.begin(); next != models_.end();) {
    auto& [name, model] = *next;
    Poll(name, model);
    next = model.settled && IsGone(model.files) ? models_.erase(next) : std::next(next);
  }
}

absl::Status ModelFolder::Load(const std::string& name) {
  const MutexLock lock(mutex_);
  GRUVE_RETURN_IF_ERROR(Refresh());
  const auto found = models_.find(name);
  if (found == models_.end() || IsGone(found->second.files) || !IsPrintableName(name)) {
    return absl::NotFoundError("there is no file for model " + Quoted(name));
  }
  WatchedModel& model = found->second;
  model.unloaded = false;
  // An explicit load implies that the files are complete.
  std::map<int64_t, ServedParts> parts_before = std::exchange(model.served_parts, {});
  for (auto& [version, reader] : model.readers) reader.ForgetFailure(/*only_transient=*/false);
  const absl::Status status = ServeNow(name, model);
  model.served_parts.merge(parts_before);
  return FailedToLoad(name, status);
}

absl::Status ModelFolder::Unload(const std::string& name) {
  const MutexLock lock(mutex_);
  const auto found = models_.find(name);
  const bool is_on_disk = found != models_.end();
  GRUVE_RETURN_IF_ERROR(table_.Withdraw(name, is_on_disk));
  if (is_on_disk) found->second.unloaded = true;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ServedModel>> ModelFolder::FindStored(
    const std::string& name, int64_t version, const std::string& fingerprint) {
  const MutexLock lock(mutex_);
  // Another call may have loaded it while this one waited.
  if (auto served = table_.WithFingerprint(name, version, fingerprint)) return served;
  // Another replica may have seen a new version first. If the path cannot be read, the store may
  // still have the model.
  if (!HasFiles(name, version)) Refresh().IgnoreError();
  return ReadForStored(name, version, fingerprint);
}

bool ModelFolder::HasFiles(const std::string& name, int64_t version) const {
  const auto found = models_.find(name);
  return found != models_.end() && found->second.files.versions.contains(version);
}

absl::StatusOr<std::shared_ptr<const ServedModel>> ModelFolder::ReadForStored(
    const std::string& name, int64_t version, const std::string& fingerprint) {
  const auto missing = [&](const std::string& why) {
    return absl::StrCat("version ", version, " of model ", Quoted(name), " with fingerprint ",
                        Quoted(fingerprint), " is not here: ", why);
  };
  if (!HasFiles(name, version)) return absl::FailedPreconditionError(missing("it has no file"));

  const VersionFiles& files = models_[name].files.versions[version];
  VersionReader& reader = models_[name].readers[version];
  for (int reads = 0; reads <= kMaxReadsAtOnce; ++reads) {
    if (const auto outcome = reader.Outcome(files); outcome && !outcome->ok()) {
      return absl::FailedPreconditionError(
          missing(absl::StrCat("it fails to load: ", outcome->status().message())));
    } else if (outcome && **outcome != fingerprint) {
      return absl::FailedPreconditionError(missing("its files have other weights, " + **outcome));
    }
    const auto read =
        Read(name, version, std::chrono::system_clock::now(), LoadPurpose::kStoredSessions);
    if (!read || !read->ok() || (*read)->served->fingerprint != fingerprint) continue;
    table_.KeepForSessions((*read)->served);
    ++loads_;
    LogLoadedForStoredSessions(*(*read)->served);
    return (*read)->served;
  }
  return absl::UnavailableError(missing(std::string(StillChanging().message())));
}

absl::Status ModelFolder::Refresh() {
  GRUVE_ASSIGN_OR_RETURN(auto found, FindModelFiles(path_));
  for (auto& [name, model] : models_) model.files = {};
  for (auto& [name, files] : found) {
    if (!models_.contains(name) && !IsPrintableName(name)) {
      LogWarning(absl::StrCat("ignored ", Quoted((path_ / name).string()),
                              ": its name is not printable UTF-8"));
    }
    models_[name].files = std::move(files);
  }
  return absl::OkStatus();
}

std::string ModelFolder::StampOfModel(WatchedModel& model, const LoadedVersions& served) {
  std::string stamp = model.files.triton_config_stamp;
  const VersionPolicy policy = model.files.policy.value_or(VersionPolicy());
  size_t served_count = 0;
  for (const auto& [version, files] : model.files.versions) {
    if (!policy.Allows(version)) continue;
    stamp += model.readers[version].Stamp(files);
    if (served.contains(version) && ++served_count == policy.count) break;
  }
  return stamp;
}

bool ModelFolder::HasLostFiles(const WatchedModel& model, const LoadedVersions& served) {
  const ModelFiles& files = model.files;
  if (files.versions.empty()) return true;
  if (model.had_triton_config && files.triton_config.empty()) return true;
  if (!served.empty() && files.versions.begin()->first < served.begin()->first) return true;
  const auto wanted = files.versions.find(WantedVersion(files));
  if (wanted == files.versions.end()) return false;
  // While an export is being replaced, the checkpoint beside it must not be served in its place.
  const std::filesystem::path& file = wanted->second.model[0];
  if (served.contains(wanted->first) && KindOfFile(file) != FileKind::kModel &&
      served.at(wanted->first).info->format() != FormatOf(file)) {
    return true;
  }
  return model.had_model_json && !HasModelJson(wanted->second);
}

void ModelFolder::Poll(const std::string& name, WatchedModel& model) {
  const LoadedVersions served = Served(name);
  std::string stamp = StampOfModel(model, served);
  if (stamp != model.stamp) {
    model.stamp = std::move(stamp);
    model.quiet_since = std::chrono::system_clock::now();
    model.quiet_polls = 0;
    model.settled = false;
    return;
  }
  // Retry with exponential back-off, since what seems a transient failure may be a model that is
  // too large.
  if (constexpr int kFirstRetry = 8;
      ++model.quiet_polls >= kFirstRetry &&
      std::has_single_bit(static_cast<uint64_t>(model.quiet_polls))) {
    for (auto& [version, reader] : model.readers) {
      if (reader.ForgetFailure(/*only_transient=*/true)) model.settled = false;
    }
  }
  if (model.awaits_parts && model.quiet_polls == kPollsToAwaitOtherParts) model.settled = false;
  // Retry a reload that stored sessions blocked, since they may have ended. Retry only every few
  // polls, because each attempt reads the model.
  if (constexpr int kPollsBetweenChecks = 10;
      !model.reload_blocker.ok() && model.quiet_polls % kPollsBetweenChecks == 0) {
    model.settled = false;
  }
  if (model.settled) return;
  const bool confirms_removal = model.quiet_polls >= kPollsToConfirmRemoval;
  if (!confirms_removal && HasLostFiles(model, served)) return;

  const auto& versions = model.files.versions;
  std::erase_if(model.readers, [&](const auto& one) { return !versions.contains(one.first); });
  // A config.pbtxt that is refused may name files that cannot be found without it.
  if (versions.empty() && model.files.policy.ok() && table_.Forget(name)) {
    LogInfo("unloaded model " + Quoted(name) + ": its files are gone", {{"model", name}});
  }
  model.settled = IsGone(model.files) || model.unloaded || !IsPrintableName(name) ||
                  table_.IsFromRpc(name) ||
                  ServeBest(name, model, model.quiet_since, confirms_removal).has_value();
}

LoadedVersions ModelFolder::Served(const std::string& name) const {
  return table_.IsFromRpc(name) ? LoadedVersions() : table_.Versions(name);
}

std::optional<absl::Status> ModelFolder::ServeBest(const std::string& name, WatchedModel& model,
                                                   WallTime quiet_since, bool may_drop_missing) {
  const LoadedVersions served = Served(name);
  const VersionPolicy policy = model.files.policy.value_or(VersionPolicy{.count = 0});
  const auto misses_one_above = [&](int64_t version) {
    return !may_drop_missing && std::ranges::any_of(served, [&](const auto& one) {
      return one.first > version && !model.files.versions.contains(one.first);
    });
  };
  model.awaits_parts = false;
  absl::Status problem;
  int64_t problem_version = WantedVersion(model.files);
  LoadedVersions next;
  for (const auto& [version, files] : model.files.versions) {
    if (next.size() == policy.count) break;
    if (!policy.Allows(version)) continue;
    if (misses_one_above(version)) return std::nullopt;
    const LoadedModel* old = served.contains(version) ? &served.at(version) : nullptr;
    const auto loaded = LoadVersion(name, version, old, model, quiet_since);
    if (!loaded) return std::nullopt;
    if (!loaded->ok() && problem.ok()) problem_version = version;
    problem.Update(loaded->status());
    // If a served version fails to reload, keep it rather than fall back to an older one.
    if (loaded->ok() || old != nullptr) next[version] = loaded->ok() ? **loaded : *old;
  }
  if (next.size() < policy.count && misses_one_above(-1)) return std::nullopt;
  const absl::Status unmet = CheckPolicyCanBeMet(model.files);
  if (std::exchange(model.unmet_policy, unmet) != unmet && !unmet.ok()) {
    ReportFailure(name, problem_version, unmet);
  }
  problem.Update(unmet);
  // The policy is read before the versions are, and must come from the same config.pbtxt.
  if (const ModelFiles& files = model.files;
      !files.triton_config.empty() && StampOf({files.triton_config}) != files.triton_config_stamp) {
    return std::nullopt;
  }
  const absl::Status strands = CheckStoredSessions(name, next, served);
  if (std::exchange(model.reload_blocker, strands) != strands && !strands.ok()) {
    ReportFailure(name, problem_version, strands);
  }
  problem.Update(strands);
  if (!next.empty() && strands.ok()) problem.Update(Publish(next, served, model));
  table_.SetProblem(name, problem_version, std::string(problem.message()));
  return problem;
}

std::optional<absl::StatusOr<LoadedModel>> ModelFolder::LoadVersion(const std::string& name,
                                                                    int64_t version,
                                                                    const LoadedModel* served,
                                                                    WatchedModel& model,
                                                                    WallTime quiet_since) {
  const VersionFiles& files = model.files.versions[version];
  VersionReader& reader = model.readers[version];
  const auto check_parts = [&] {
    const auto before = model.served_parts.find(version);
    if (served == nullptr || before == model.served_parts.end()) return absl::OkStatus();
    return before->second.CheckReplacedTogether(reader.Parts(files));
  };
  if (served != nullptr && reader.Confirm(files, *served->served)) {
    if (check_parts().ok()) model.served_parts[version].Record(reader.Parts(files));
    return *served;
  }
  if (const auto outcome = reader.Outcome(files); outcome && !outcome->ok()) {
    return outcome->status();
  }
  auto read = Read(name, version, quiet_since, LoadPurpose::kNewRequests);
  if (!read || !read->ok()) return read;
  const absl::Status mixed = check_parts();
  if (mixed.ok()) {
    model.served_parts[version].Record(reader.Parts(files));
  } else if ((*read)->served->fingerprint == served->served->fingerprint) {
    // Only the settings have changed, so old and new weights cannot have been mixed.
    return read;
  } else if (model.quiet_polls >= kPollsToAwaitOtherParts) {
    // `served_parts` is not updated, so that the other parts are loaded at once if they do come.
    LogWarning(absl::StrCat("model ", Quoted(name), ": ", mixed.message(), ", for ",
                            model.quiet_polls, " looks; the files are taken as they are"),
               {{"model", name}, {"version", version}});
  } else {
    const absl::Status waiting(mixed.code(),
                               absl::StrCat(mixed.message(), ": replace that too, or touch it"));
    ReportFailure(name, version, waiting);
    model.awaits_parts = true;
    return waiting;
  }
  return read;
}

absl::Status ModelFolder::CheckStoredSessions(const std::string& name, const LoadedVersions& next,
                                              const LoadedVersions& served) {
  if (persister_ == nullptr || next.empty()) return absl::OkStatus();
  const auto unarchived = FindUnarchivedModels(*persister_, name);
  if (!unarchived.ok()) {
    // The store is down. Allow the replacement, unless a served version is too large to archive.
    const bool has_large_version = std::ranges::any_of(served, [](const auto& one) {
      return one.second.served->archive == nullptr && one.second.served->model->streamer();
    });
    return has_large_version ? unarchived.status() : absl::OkStatus();
  }
  for (const StoredModel& needed : *unarchived) {
    const auto has_those_weights = [&](const auto& one) {
      return one.second.served->fingerprint == needed.fingerprint;
    };
    if (std::ranges::any_of(next, has_those_weights)) continue;
    if (ReadForStored(name, needed.version, needed.fingerprint).ok()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "stored sessions need the files that version ", needed.version, " had, with fingerprint ",
        needed.fingerprint, ", and the state store has no copy, since they are over ",
        kMaxArchivedBytes >> 20, " MiB or it was full: put them back and add the new files as a ",
        "new version, or close those sessions"));
  }
  return absl::OkStatus();
}

absl::Status ModelFolder::Publish(const LoadedVersions& next, const LoadedVersions& served,
                                  WatchedModel& model) {
  GRUVE_RETURN_IF_ERROR(table_.Publish(next, ModelTable::Source::kFiles));
  std::erase_if(model.served_parts, [&](const auto& one) { return !next.contains(one.first); });
  for (const auto& [version, loaded] : next) {
    if (served.contains(version) && served.at(version).served == loaded.served) continue;
    const VersionFiles& files = model.files.versions[version];
    if (version == next.begin()->first) model.had_model_json = HasModelJson(files);
    model.had_triton_config = !files.triton_config.empty();
    ++loads_;
    LogLoaded(*loaded.info);
  }
  return absl::OkStatus();
}

absl::Status ModelFolder::ServeNow(const std::string& name, WatchedModel& model) {
  for (int reads = 0; reads < kMaxReadsAtOnce; ++reads) {
    if (const auto status =
            ServeBest(name, model, std::chrono::system_clock::now(), /*may_drop_missing=*/true))
      return *status;
  }
  table_.SetProblem(name, WantedVersion(model.files), std::string(StillChanging().message()));
  model.settled = false;
  return StillChanging();
}

std::optional<absl::StatusOr<LoadedModel>> ModelFolder::Read(const std::string& name,
                                                             int64_t version, WallTime quiet_since,
                                                             LoadPurpose purpose) {
  WatchedModel& model = models_[name];
  // Versions that load together are not in the table yet, and must share their counters too.
  std::shared_ptr<ModelCounters> counters = model.counters.lock();
  if (counters == nullptr) model.counters = counters = table_.CountersFor(name);
  auto read = model.readers[version].Read(
      model.files.versions[version],
      {.name = name, .version = version, .counters = std::move(counters)}, options_, quiet_since,
      purpose);
  if (read && !read->ok()) ReportFailure(name, version, read->status());
  return read;
}

void ModelFolder::ReportFailure(const std::string& name, int64_t version, const absl::Status& why) {
  ++failures_;
  std::string message(FailedToLoad(name, why).message());
  if (models_[name].files.versions.size() > 1)
    absl::StrAppend(&message, " (in version ", version, ")");
  if (const LoadedVersions served = Served(name); !served.empty()) {
    absl::StrAppend(&message, "; still serving version ", served.begin()->first);
  }
  if (logs_failures_) LogError(message, {{"model", name}, {"version", version}});
}

}  // namespace gruve
