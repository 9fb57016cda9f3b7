#include "gruve/persistence/model_archives.h"

#include <algorithm>
#include <map>
#include <utility>

#include "gruve/persistence/session_persister.h"
#include "gruve/record/record.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

std::string ArchiveKey(const std::string& name, std::string_view fingerprint) {
  return absl::StrCat(Piece(fingerprint), ":", name);
}

// The key of an empty archive, which says that some records of the model have no archive.
std::string UnarchivedMarkKey(const std::string& name) { return ArchiveKey(name, "unarchived"); }

// Returns false if there is no room for `bytes`. With `may_differ`, an archive that is there may be
// of the same weights with other settings, and is then replaced.
absl::StatusOr<bool> RenewOrPut(StateStore& store, const std::string& key, std::string_view bytes,
                                std::chrono::milliseconds lifetime, bool may_differ) {
  GRUVE_ASSIGN_OR_RETURN(const bool is_there, store.RenewArchive(key, lifetime));
  if (is_there && !may_differ) return true;
  if (is_there) {
    GRUVE_ASSIGN_OR_RETURN(const std::optional<std::string> stored, store.ReadArchive(key));
    if (stored == bytes) return true;
  }
  return store.PutArchive(key, bytes, lifetime);
}

absl::StatusOr<bool> HasArchive(SessionPersister& persister, const std::string& key) {
  absl::StatusOr<bool> is_there;
  GRUVE_RETURN_IF_ERROR(persister.CallStore([&](StateStore& store) {
    is_there = store.RenewArchive(key, /*lifetime=*/{});
    return is_there.status();
  }));
  return is_there;
}

// Reads through all records, and returns those of their models that have no archive.
absl::StatusOr<std::vector<StoredModel>> ScanForUnarchived(SessionPersister& persister,
                                                           const std::stop_token& stop) {
  // Each page is a separate request, so that steps can be stored in between.
  constexpr int kPageSize = 512;
  std::map<std::string, StoredModel> by_key;
  StateStore::Page page;
  do {
    if (stop.stop_requested()) return std::vector<StoredModel>();
    GRUVE_RETURN_IF_ERROR(persister.CallStore([&](StateStore& store) -> absl::Status {
      GRUVE_ASSIGN_OR_RETURN(page, store.List("", page.last_key, kPageSize));
      return absl::OkStatus();
    }));
    for (const StateStore::Listed& listed : page.records) {
      const absl::StatusOr<Record> record = DecodeRecordStart(listed.head);
      if (!record.ok()) continue;
      const std::string name(record->model);
      StoredModel& model = by_key[ArchiveKey(name, record->fingerprint)];
      model = {name, record->head.model_version, std::string(record->fingerprint),
               std::max(model.lifetime, listed.lifetime)};
    }
  } while (!page.last_key.empty());
  std::vector<StoredModel> unarchived;
  for (const auto& [key, model] : by_key) {
    GRUVE_ASSIGN_OR_RETURN(const bool is_archived, HasArchive(persister, key));
    if (!is_archived) unarchived.push_back(model);
  }
  return unarchived;
}

}  // namespace

void ArchiveWriter::Need(const std::shared_ptr<const ServedModel>& served,
                         std::chrono::milliseconds lifetime) {
  std::chrono::milliseconds& longest = needed_[served];
  longest = std::max(longest, lifetime);
}

absl::Status ArchiveWriter::Flush(StateStore& store, TimePoint now) {
  absl::erase_if(renewals_, [now](const auto& one) { return one.second.covers_until < now; });
  for (const auto& [served, lifetime] : std::exchange(needed_, {})) {
    GRUVE_RETURN_IF_ERROR(AddOrRenew(*served, lifetime, store, now));
  }
  return absl::OkStatus();
}

absl::Status ArchiveWriter::AddOrRenew(const ServedModel& served,
                                       std::chrono::milliseconds lifetime, StateStore& store,
                                       TimePoint now) {
  // An archive in use is renewed this often, which also puts it back if the store has lost it.
  constexpr std::chrono::seconds kRenewalInterval(5);
  // A record's lifetime starts when the store gets to it, which can be this much later.
  constexpr std::chrono::seconds kMaxWriteDelay(30);
  const std::string key = ArchiveKey(served.name, served.fingerprint);
  Renewal& last = renewals_[key + served.settings_hash];
  if (now < last.due_at && now + lifetime <= last.covers_until) return absl::OkStatus();

  // If the store has lost the archive, the new one must outlive the earlier records too.
  const TimePoint covers_until = std::max(last.covers_until, now + lifetime + kRenewalInterval);
  const auto stored_lifetime =
      std::chrono::ceil<std::chrono::milliseconds>(covers_until - now + kMaxWriteDelay);
  bool is_archived = false;
  if (served.archive != nullptr) {
    const bool is_first = last.covers_until == TimePoint::min();
    GRUVE_ASSIGN_OR_RETURN(is_archived,
                           RenewOrPut(store, key, *served.archive, stored_lifetime, is_first));
  }
  if (!is_archived) {
    GRUVE_ASSIGN_OR_RETURN(const bool is_marked, RenewOrPut(store, UnarchivedMarkKey(served.name),
                                                            "", stored_lifetime, false));
    // A store this full takes no new record either. The next write tries again.
    if (!is_marked) return absl::OkStatus();
  }
  last = {now + kRenewalInterval, covers_until};
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> ReadModelArchive(SessionPersister& persister,
                                                            const std::string& name,
                                                            const std::string& fingerprint) {
  std::optional<std::string> archive;
  GRUVE_RETURN_IF_ERROR(persister.CallStore([&](StateStore& store) -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(archive, store.ReadArchive(ArchiveKey(name, fingerprint)));
    return absl::OkStatus();
  }));
  return archive;
}

absl::StatusOr<std::vector<StoredModel>> FindUnarchivedModels(SessionPersister& persister,
                                                              const std::string& name) {
  GRUVE_ASSIGN_OR_RETURN(const bool is_marked, HasArchive(persister, UnarchivedMarkKey(name)));
  if (!is_marked) return std::vector<StoredModel>();
  GRUVE_ASSIGN_OR_RETURN(std::vector<StoredModel> models, ScanForUnarchived(persister, {}));
  std::erase_if(models, [&](const StoredModel& model) { return model.name != name; });
  return models;
}

absl::Status ArchiveModelsOfStoredSessions(SessionPersister& persister,
                                           const std::stop_token& stop) {
  GRUVE_ASSIGN_OR_RETURN(const std::vector<StoredModel> models, ScanForUnarchived(persister, stop));
  ArchiveWriter writer;
  for (const StoredModel& model : models) {
    const auto served = persister.find_model()(model.name, model.version, model.fingerprint);
    if (served.ok()) writer.Need(*served, model.lifetime);
  }
  return persister.CallStore(
      [&](StateStore& store) { return writer.Flush(store, std::chrono::steady_clock::now()); });
}

}  // namespace gruve
