#include "gruve/repository/repository.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "gruve/describe/describe.h"
#include "gruve/import/bare_weights.h"
#include "gruve/import/import.h"
#include "gruve/log/log.h"
#include "gruve/repository/model_files.h"

namespace gruve {
namespace {

absl::Status CheckModelName(const std::string& name) {
  constexpr size_t kLongestName = 128;
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (name.empty() || name.size() > kLongestName || !std::ranges::all_of(name, is_allowed)) {
    return Invalid("the model's name is ", Quoted(name), ", expected 1 to ", kLongestName,
                   " letters, digits, '.', '_' and '-'");
  }
  return absl::OkStatus();
}

void LogLoaded(const v1::ModelInfo& info) {
  const std::string model = "model " + Quoted(info.name());
  LogInfo(absl::StrCat("loaded ", model, ", version ", info.version(), ": ", info.parameter_count(),
                       " parameters; ", info.streams() ? "streams" : "whole sequences only"));
  for (const std::string& warning : info.warnings())
    LogInfo(absl::StrCat(model, ": warning: ", warning));
}

}  // namespace

absl::StatusOr<Repository::Entry> Repository::MakeEntry(
    const std::string& name, int64_t version, std::string_view format,
    absl::StatusOr<std::shared_ptr<const Model>> model) {
  GRUVE_RETURN_IF_ERROR(model.status());
  Entry entry;
  GRUVE_ASSIGN_OR_RETURN(entry.info, DescribeModel(**model));
  entry.info.set_name(name);
  entry.info.set_version(version);
  entry.info.set_format(std::string(format));
  entry.served = std::make_shared<const ServedModel>(ServedModel{name, *std::move(model)});
  return entry;
}

absl::Status Repository::LoadFiles(const std::filesystem::path& path) {
  GRUVE_ASSIGN_OR_RETURN(const auto models, FindModelFiles(path));
  if (models.empty()) LogInfo(absl::StrCat("there are no models in ", Quoted(path.string())));
  for (const auto& [name, found] : models) {
    const auto& [version, files] = found;
    if (absl::StrContains(Quoted(name), "\\x")) {
      LogInfo(
          absl::StrCat("ignored ", Quoted(files[0].string()), ": its name is not printable UTF-8"));
      continue;
    }
    absl::StatusOr<Entry> entry =
        files.size() == 1
            ? MakeEntry(name, version, FormatOf(files[0]), ImportModel(files[0], options_))
            : Invalid("both ", Quoted(files[0].string()), " and ", Quoted(files[1].string()),
                      " claim that name");
    if (entry.ok()) {
      LogLoaded(entry->info);
    } else {
      absl::Status failure = Within("model " + Quoted(name) + " failed to load", entry.status());
      if (files[0] == path) return failure;
      LogInfo(std::string(failure.message()));
      v1::ModelInfo info;
      info.set_name(name);
      info.set_version(version);
      info.set_error(std::string(entry.status().message()));
      entry = Entry{info};
    }
    const std::unique_lock lock(mutex_);
    entries_[name] = *std::move(entry);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ModelInfo> Repository::LoadWeights(const std::string& name,
                                                      std::span<const NamedTensor> weights,
                                                      ResetForm reset) {
  GRUVE_RETURN_IF_ERROR(CheckModelName(name));
  absl::StatusOr<Graph> graph = GraphOfWeights(weights, reset);
  const absl::StatusOr<Entry> entry =
      graph.ok() ? MakeEntry(name, 1, "weights", Model::Compile(*std::move(graph), options_))
                 : graph.status();
  if (!entry.ok()) return Within("model " + Quoted(name), entry.status());
  {
    const std::unique_lock lock(mutex_);
    Entry& place = entries_[name];
    if (place.served != nullptr) {
      return absl::AlreadyExistsError("model " + Quoted(name) +
                                      " is already loaded; unload it first");
    }
    place = *entry;
  }
  LogLoaded(entry->info);
  return entry->info;
}

absl::Status Repository::Unload(const std::string& name) {
  std::unique_lock lock(mutex_);
  // Freed after the lock, so that no request waits for it.
  const auto removed = entries_.extract(name);
  if (removed.empty()) return UnknownModel(name);
  lock.unlock();
  LogInfo("unloaded model " + Quoted(name));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ServedModel>> Repository::Find(const std::string& name) const {
  const std::shared_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return UnknownModel(name);
  if (found->second.served != nullptr) return found->second.served;
  return absl::FailedPreconditionError(
      absl::StrCat("model ", Quoted(name), " failed to load: ", found->second.info.error()));
}

absl::StatusOr<v1::ModelInfo> Repository::Describe(const std::string& name) const {
  const std::shared_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return UnknownModel(name);
  return found->second.info;
}

std::vector<v1::ModelInfo> Repository::List() const {
  const std::shared_lock lock(mutex_);
  std::vector<v1::ModelInfo> all;
  for (const auto& [name, entry] : entries_) all.push_back(entry.info);
  return all;
}

absl::Status Repository::UnknownModel(const std::string& name) const {
  constexpr size_t kMostListed = 8;
  std::string message = "there is no model " + Quoted(name);
  const char* separator = "; the models are ";
  for (auto entry = entries_.begin(); entry != entries_.end() && entries_.size() <= kMostListed;
       ++entry) {
    absl::StrAppend(&message, std::exchange(separator, ", "), Quoted(entry->first));
  }
  return absl::NotFoundError(message);
}

}  // namespace gruve
