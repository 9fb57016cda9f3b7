#include "gruve/repository/model_table.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

v1::ModelInfo WithProblem(v1::ModelInfo info, const std::string& problem) {
  if (!problem.empty()) info.add_warnings(problem);
  info.set_why_stale(problem);
  return info;
}

}  // namespace

absl::StatusOr<LoadedModel> ModelTable::Lookup(const std::string& name,
                                               std::optional<int64_t> version) const {
  const ReaderLock lock(mutex_);
  GRUVE_ASSIGN_OR_RETURN(const LoadedModel* model, ServedVersion(name, version));
  return *model;
}

absl::StatusOr<std::shared_ptr<const ServedModel>> ModelTable::Find(
    const std::string& name, std::optional<int64_t> version) const {
  const ReaderLock lock(mutex_);
  GRUVE_ASSIGN_OR_RETURN(const LoadedModel* model, ServedVersion(name, version));
  return model->served;
}

LoadedVersions ModelTable::Versions(const std::string& name) const {
  const ReaderLock lock(mutex_);
  const Entry* entry = ListedEntry(name);
  return entry != nullptr ? entry->versions : LoadedVersions();
}

absl::StatusOr<v1::ModelInfo> ModelTable::Describe(const std::string& name) const {
  const ReaderLock lock(mutex_);
  const Entry* entry = ListedEntry(name);
  if (entry == nullptr) return UnknownModel(name);
  return WithProblem(*entry->model.info, entry->problem);
}

std::vector<v1::ModelInfo> ModelTable::List() const {
  const ReaderLock lock(mutex_);
  std::vector<v1::ModelInfo> all;
  for (const auto& [name, entry] : entries_) {
    if (!entry.unloaded) all.push_back(WithProblem(*entry.model.info, entry.problem));
  }
  return all;
}

std::vector<ModelState> ModelTable::Index() const {
  const ReaderLock lock(mutex_);
  std::vector<ModelState> all;
  for (const auto& [name, entry] : entries_) {
    const auto& [served, info] = entry.model;
    const std::string& reason = served != nullptr ? entry.problem : info->error();
    all.push_back({name, info->version(), served != nullptr, entry.unloaded ? "unloaded" : reason});
  }
  return all;
}

std::vector<std::shared_ptr<const ServedModel>> ModelTable::InMemory() const {
  const ReaderLock lock(mutex_);
  std::vector<std::shared_ptr<const ServedModel>> all;
  for (const auto& [name, entry] : entries_) {
    for (const auto& [version, model] : entry.versions) all.push_back(model.served);
  }
  for (const Retired& retired : retired_) all.push_back(retired.served);
  return all;
}

void ModelTable::FreeUnused() {
  // A version that was loaded for one stored session is likely to be wanted for the next.
  constexpr int kUnusedCallsToFree = 3;
  // Declared before the lock, so that the models are freed after it is released.
  std::vector<std::shared_ptr<const ServedModel>> unused;
  const WriterLock lock(mutex_);
  for (Retired& retired : retired_) {
    retired.unused_calls = retired.served.use_count() == 1 ? retired.unused_calls + 1 : 0;
    if (retired.unused_calls == kUnusedCallsToFree) unused.push_back(std::move(retired.served));
  }
  std::erase_if(retired_, [](const Retired& retired) { return retired.served == nullptr; });
}

std::shared_ptr<ModelCounters> ModelTable::CountersFor(const std::string& name) const {
  const ReaderLock lock(mutex_);
  const Entry* entry = ListedEntry(name);
  if (entry != nullptr && entry->model.served != nullptr) return entry->model.served->counters;
  for (const Retired& retired : retired_) {
    if (retired.served->name == name) return retired.served->counters;
  }
  return std::make_shared<ModelCounters>();
}

std::shared_ptr<const ServedModel> ModelTable::WithFingerprint(
    const std::string& name, int64_t version, const std::string& fingerprint) const {
  std::shared_ptr<const ServedModel> best;
  const auto offer = [&](const std::shared_ptr<const ServedModel>& served) {
    if (served->name != name || served->fingerprint != fingerprint) return;
    // A model with ambiguous state takes no sessions. See LoadPurpose::kStoredSessions.
    if (served->model->analysis().has_doubtful_state) return;
    if (best == nullptr || (best->version != version && served->version == version)) best = served;
  };
  const ReaderLock lock(mutex_);
  if (const Entry* entry = ListedEntry(name)) {
    for (const auto& [number, model] : entry->versions) offer(model.served);
  }
  for (const Retired& retired : retired_) offer(retired.served);
  return best;
}

bool ModelTable::IsFromRpc(const std::string& name) const {
  const ReaderLock lock(mutex_);
  const Entry* entry = ListedEntry(name);
  return entry != nullptr && entry->source == Source::kRpc;
}

absl::Status ModelTable::Publish(LoadedVersions versions, Source source) {
  LoadedModel model = versions.begin()->second;
  const std::string name = model.served->name;
  const WriterLock lock(mutex_);
  Entry& entry = entries_[name];
  if (entry.model.served != nullptr && (source == Source::kRpc || entry.source == Source::kRpc)) {
    return absl::AlreadyExistsError("model " + Quoted(name) +
                                    " is already loaded; unload it first");
  }
  Retire(entry, versions);
  entry = {std::move(model), std::move(versions), source};
  return absl::OkStatus();
}

void ModelTable::SetProblem(const std::string& name, int64_t version, const std::string& problem) {
  const WriterLock lock(mutex_);
  Entry& entry = entries_[name];
  if (entry.model.served == nullptr) {
    const auto info = std::make_shared<v1::ModelInfo>();
    info->set_name(name);
    info->set_version(version);
    info->set_error(problem);
    entry = {.model = {.info = info}};
  } else if (entry.source == Source::kFiles) {
    entry.problem = problem.empty()
                        ? ""
                        : absl::StrCat("the files of version ", version,
                                       " failed to load, and are not served: ", problem);
  }
}

void ModelTable::KeepForSessions(std::shared_ptr<const ServedModel> served) {
  const WriterLock lock(mutex_);
  retired_.push_back({std::move(served)});
}

absl::Status ModelTable::Withdraw(const std::string& name, bool stays_listed) {
  const WriterLock lock(mutex_);
  if (ListedEntry(name) == nullptr) return UnknownModel(name);
  Entry& entry = entries_[name];
  Retire(entry);
  entry = {.model = entry.model, .unloaded = true};
  if (!stays_listed) entries_.erase(name);
  return absl::OkStatus();
}

bool ModelTable::Forget(const std::string& name) {
  const WriterLock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.source == Source::kRpc) return false;
  const bool was_served = found->second.model.served != nullptr;
  Retire(found->second);
  entries_.erase(found);
  return was_served;
}

const ModelTable::Entry* ModelTable::ListedEntry(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() || found->second.unloaded ? nullptr : &found->second;
}

absl::StatusOr<const LoadedModel*> ModelTable::ServedVersion(const std::string& name,
                                                             std::optional<int64_t> version) const {
  const Entry* entry = ListedEntry(name);
  if (entry == nullptr) return UnknownModel(name);
  const auto& [served, info] = entry->model;
  if (served == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("model ", Quoted(name), " failed to load: ", info->error()));
  }
  if (!version) return &entry->model;
  if (const auto found = entry->versions.find(*version); found != entry->versions.end()) {
    return &found->second;
  }
  const auto append = [](std::string* text, const auto& one) { absl::StrAppend(text, one.first); };
  const bool is_one = entry->versions.size() == 1;
  return absl::NotFoundError(absl::StrCat("version ", *version, " of model ", Quoted(name),
                                          " is not served; ", is_one ? "version " : "versions ",
                                          absl::StrJoin(entry->versions, ", ", append),
                                          is_one ? " is" : " are"));
}

absl::Status ModelTable::UnknownModel(const std::string& name) const {
  constexpr size_t kMaxListed = 8;
  std::string message = "there is no model " + Quoted(name);
  const char* separator = "; the models are ";
  for (auto entry = entries_.begin(); entry != entries_.end() && entries_.size() <= kMaxListed;
       ++entry) {
    if (entry->second.unloaded) continue;
    absl::StrAppend(&message, std::exchange(separator, ", "), Quoted(entry->first));
  }
  return absl::NotFoundError(message);
}

void ModelTable::Retire(Entry& entry, const LoadedVersions& staying) {
  for (auto& [version, model] : std::exchange(entry.versions, {})) {
    const auto next = staying.find(version);
    if (next == staying.end() || next->second.served != model.served) {
      retired_.push_back({std::move(model.served)});
    }
  }
  entry.model.served = nullptr;
}

}  // namespace gruve
