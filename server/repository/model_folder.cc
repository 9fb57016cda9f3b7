#include "gruve/repository/model_folder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/match.h"
#include "gruve/import/model_config.h"
#include "gruve/log/log.h"
#include "gruve/repository/prepare.h"
#include "gruve/repository/triton_config.h"

namespace gruve {
namespace {

// For files that change while they are read, when there is no later look to wait for.
constexpr int kMostReadsAtOnce = 3;

absl::Status StillChanging() { return absl::UnavailableError("its files are still being written"); }

absl::Status FailedToLoad(const std::string& name, const absl::Status& status) {
  return Within("model " + Quoted(name) + " failed to load", status);
}

bool HasConfig(const Paths& files) { return !ModelConfigPathFor(files[0]).empty(); }

bool IsPrintableName(const std::string& name) { return !absl::StrContains(Quoted(name), "\\x"); }

std::set<std::string> StampsOfEach(const Paths& parts) {
  std::set<std::string> stamps;
  for (const std::filesystem::path& part : parts) stamps.insert(StampOf({part}));
  return stamps;
}

// An ONNX file and its data files each hold weights, and nothing in them shows that they belong
// together. So if one has been written since `before`, all must have been.
absl::Status CheckReplacedTogether(const Paths& parts, const std::set<std::string>& before) {
  const auto is_old = [&](const auto& part) { return before.contains(StampOf({part})); };
  const auto old = std::ranges::find_if(parts, is_old);
  const auto fresh = std::ranges::find_if_not(parts, is_old);
  if (old == parts.end() || fresh == parts.end()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(Quoted(fresh->filename().string()), " has been replaced, but not ",
                   Quoted(old->filename().string()), ": replace that too, or touch it"));
}

// Nothing else would tell why the models in it are missing.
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
  const std::lock_guard lock(mutex_);
  GRUVE_RETURN_IF_ERROR(Refresh());
  std::error_code ignored;
  for (const std::filesystem::path& entry : VisibleEntries(path_, ignored)) {
    WarnOfTritonConfig(entry, models_.contains(entry.filename().string()));
  }
  WarnOfUnreadableFolders(path_, /*depth=*/2);
  if (models_.empty()) LogWarning("there are no models in " + Quoted(path_.string()));
  for (auto& [name, model] : models_) {
    if (!IsPrintableName(name)) continue;
    const bool is_lone_file = model.files.begin()->second[0] == path_;
    logs_failures_ = !is_lone_file;
    const absl::Status status = ServeNow(name, model);
    logs_failures_ = true;
    if (is_lone_file) return FailedToLoad(name, status);
  }
  return absl::OkStatus();
}

void ModelFolder::Look() {
  const std::lock_guard lock(mutex_);
  const absl::Status status = Refresh();
  if (std::exchange(unreadable_, status) != status && !status.ok()) {
    LogError(absl::StrCat(status.message(), "; the models stay as they are"));
  }
  if (!status.ok()) return;
  for (auto next = models_.begin(); next != models_.end();) {
    auto& [name, model] = *next;
    Look(name, model);
    next = model.settled && model.files.empty() ? models_.erase(next) : std::next(next);
  }
}

absl::Status ModelFolder::Load(const std::string& name) {
  const std::lock_guard lock(mutex_);
  GRUVE_RETURN_IF_ERROR(Refresh());
  const auto found = models_.find(name);
  if (found == models_.end() || found->second.files.empty() || !IsPrintableName(name)) {
    return absl::NotFoundError("there is no file for model " + Quoted(name));
  }
  Watched& model = found->second;
  model.unloaded = false;
  // Whoever asks for a load says that the files are complete.
  std::set<std::string> parts_before = std::exchange(model.served_parts, {});
  for (auto& [version, reader] : model.readers) reader.ForgetFailure(/*only_passing=*/false);
  const absl::Status status = ServeNow(name, model);
  if (model.served_parts.empty()) model.served_parts = std::move(parts_before);
  return FailedToLoad(name, status);
}

absl::Status ModelFolder::Unload(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = models_.find(name);
  const bool is_on_disk = found != models_.end();
  GRUVE_RETURN_IF_ERROR(table_.Withdraw(name, is_on_disk));
  if (is_on_disk) found->second.unloaded = true;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ServedModel>> ModelFolder::FindStored(
    const std::string& name, int64_t version, const std::string& fingerprint) {
  const std::lock_guard lock(mutex_);
  // Another call may have loaded it while this one waited.
  if (auto served = table_.WithFingerprint(name, fingerprint)) return served;
  const auto missing = [&](const std::string& why) {
    return absl::StrCat("version ", version, " of model ", Quoted(name), " with fingerprint ",
                        Quoted(fingerprint), " is not here: ", why);
  };
  const auto is_known = [&] {
    return models_.contains(name) && models_[name].files.contains(version);
  };
  // Another replica may have seen a new version first.
  if (const absl::Status status = is_known() ? absl::OkStatus() : Refresh(); !status.ok()) {
    return absl::UnavailableError(missing(std::string(status.message())));
  }
  if (!is_known()) return absl::FailedPreconditionError(missing("it has no file"));

  const Paths& files = models_[name].files[version];
  VersionReader& reader = models_[name].readers[version];
  for (int reads = 0; reads <= kMostReadsAtOnce; ++reads) {
    if (const auto outcome = reader.Outcome(files); outcome && !outcome->ok()) {
      return absl::FailedPreconditionError(
          missing(absl::StrCat("it fails to load: ", outcome->status().message())));
    } else if (outcome && **outcome != fingerprint) {
      return absl::FailedPreconditionError(missing("its files have other weights, " + **outcome));
    }
    const auto read = Read(name, version, std::chrono::system_clock::now());
    if (!read || !read->ok() || (*read)->served->fingerprint != fingerprint) continue;
    table_.Keep((*read)->served);
    ++loads_;
    LogInfo(absl::StrCat("loaded model ", Quoted(name), ", version ", version,
                         ", for its stored sessions"),
            {{"model", name}, {"version", version}, {"fingerprint", fingerprint}});
    return (*read)->served;
  }
  return absl::UnavailableError(missing(std::string(StillChanging().message())));
}

absl::Status ModelFolder::Refresh() {
  GRUVE_ASSIGN_OR_RETURN(auto found, FindModelFiles(path_));
  for (auto& [name, model] : models_) model.files.clear();
  for (auto& [name, files] : found) {
    if (!models_.contains(name) && !IsPrintableName(name)) {
      LogWarning(absl::StrCat("ignored ", Quoted(files.begin()->second[0].string()),
                              ": its name is not printable UTF-8"));
    }
    models_[name].files = std::move(files);
  }
  return absl::OkStatus();
}

void ModelFolder::Look(const std::string& name, Watched& model) {
  const auto served = Served(name);
  std::string stamp;
  for (const auto& [version, files] : model.files) {
    stamp += model.readers[version].Stamp(files);
    if (served != nullptr && version == served->version) break;
  }
  if (stamp != model.stamp) {
    model.stamp = std::move(stamp);
    model.quiet_since = std::chrono::system_clock::now();
    model.quiet_looks = 0;
    model.settled = false;
    return;
  }
  // Ever more seldom, since what looks like a passing failure may be a model that is too large.
  if (constexpr int kFirstRetry = 8;
      ++model.quiet_looks >= kFirstRetry &&
      std::has_single_bit(static_cast<uint64_t>(model.quiet_looks))) {
    for (auto& [version, reader] : model.readers) {
      if (reader.ForgetFailure(/*only_passing=*/true)) model.settled = false;
    }
  }
  if (model.settled) return;
  const bool has_lost = model.files.empty() ||
                        (served != nullptr && model.files.begin()->first < served->version) ||
                        (model.had_config && !HasConfig(model.files.begin()->second));
  const bool believes_loss = model.quiet_looks >= kLooksToBelieveALoss;
  if (has_lost && !believes_loss) return;

  std::erase_if(model.readers, [&](const auto& one) { return !model.files.contains(one.first); });
  if (model.files.empty() && table_.Forget(name)) {
    LogInfo("unloaded model " + Quoted(name) + ": its files are gone", {{"model", name}});
  }
  model.settled = model.files.empty() || model.unloaded || !IsPrintableName(name) ||
                  table_.IsFromRpc(name) ||
                  ServeBest(name, model, model.quiet_since, believes_loss).has_value();
}

std::shared_ptr<const ServedModel> ModelFolder::Served(const std::string& name) const {
  return table_.IsFromRpc(name) ? nullptr : table_.Find(name).value_or(nullptr);
}

std::optional<absl::Status> ModelFolder::ServeBest(const std::string& name, Watched& model,
                                                   WallTime quiet_since, bool may_go_back) {
  const auto served = Served(name);
  absl::Status highest;
  for (const auto& [version, files] : model.files) {
    if (!may_go_back && served != nullptr && version < served->version) return std::nullopt;
    const std::optional<absl::Status> status = ServeVersion(name, version, model, quiet_since);
    if (!status) return std::nullopt;
    highest.Update(*status);
    // What is in memory is better than an older version.
    if (status->ok() || (served != nullptr && version == served->version)) break;
  }
  table_.SetProblem(name, model.files.begin()->first, std::string(highest.message()));
  return highest;
}

std::optional<absl::Status> ModelFolder::ServeVersion(const std::string& name, int64_t version,
                                                      Watched& model, WallTime quiet_since) {
  const Paths& files = model.files[version];
  VersionReader& reader = model.readers[version];
  const auto served = Served(name);
  if (served != nullptr && served->version == version &&
      reader.Confirm(files, served->fingerprint)) {
    // A part that was written with the same bytes may be the first of a new export.
    if (const Paths parts = reader.Parts(files);
        CheckReplacedTogether(parts, model.served_parts).ok()) {
      model.served_parts = StampsOfEach(parts);
    }
    return absl::OkStatus();
  }
  if (const auto outcome = reader.Outcome(files); outcome && !outcome->ok()) {
    return outcome->status();
  }
  const auto read = Read(name, version, quiet_since);
  if (!read) return std::nullopt;
  GRUVE_RETURN_IF_ERROR(read->status());
  const Paths parts = reader.Parts(files);
  if (absl::Status mixed = CheckReplacedTogether(parts, model.served_parts); !mixed.ok()) {
    ReportFailure(name, version, mixed);
    return mixed;
  }
  GRUVE_RETURN_IF_ERROR(table_.Publish(**read, ModelTable::Source::kFiles));
  model.served_parts = StampsOfEach(parts);
  model.had_config = HasConfig(files);
  ++loads_;
  LogLoaded(*(*read)->info);
  return absl::OkStatus();
}

absl::Status ModelFolder::ServeNow(const std::string& name, Watched& model) {
  for (int reads = 0; reads < kMostReadsAtOnce; ++reads) {
    if (const auto status =
            ServeBest(name, model, std::chrono::system_clock::now(), /*may_go_back=*/true))
      return *status;
  }
  table_.SetProblem(name, model.files.begin()->first, std::string(StillChanging().message()));
  model.settled = false;
  return StillChanging();
}

std::optional<absl::StatusOr<LoadedModel>> ModelFolder::Read(const std::string& name,
                                                             int64_t version,
                                                             WallTime quiet_since) {
  Watched& model = models_[name];
  auto read = model.readers[version].Read(
      model.files[version],
      {.name = name, .version = version, .counters = table_.CountersFor(name)}, options_,
      quiet_since);
  if (read && !read->ok()) ReportFailure(name, version, read->status());
  return read;
}

void ModelFolder::ReportFailure(const std::string& name, int64_t version, const absl::Status& why) {
  ++failures_;
  std::string message(FailedToLoad(name, why).message());
  if (models_[name].files.size() > 1) absl::StrAppend(&message, " (in version ", version, ")");
  if (const auto served = Served(name)) {
    absl::StrAppend(&message, "; still serving version ", served->version);
  }
  if (logs_failures_) LogError(message, {{"model", name}, {"version", version}});
}

}  // namespace gruve
