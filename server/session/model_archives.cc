#include "gruve/session/model_archives.h"

#include <algorithm>
#include <utility>

#include "gruve/session/keeper.h"
#include "gruve/session/record.h"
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

}  // namespace

void ArchiveWriter::Need(const std::shared_ptr<const ServedModel>& served,
                         std::chrono::milliseconds lifetime) {
  std::chrono::milliseconds& longest = needed_[served];
  longest = std::max(longest, lifetime);
}

absl::Status ArchiveWriter::Flush(StateStore& store, TimePoint now) {
  absl::erase_if(kept_until_, [now](const auto& kept) { return kept.second < now; });
  for (const auto& [served, lifetime] : std::exchange(needed_, {})) {
    GRUVE_RETURN_IF_ERROR(Keep(*served, lifetime, store, now));
  }
  return absl::OkStatus();
}

absl::Status ArchiveWriter::Keep(const ServedModel& served, std::chrono::milliseconds lifetime,
                                 StateStore& store, TimePoint now) {
  // An archive is renewed this often, which also puts it back if the store has lost it.
  constexpr std::chrono::seconds kRenewalInterval(5);
  // A record's lifetime starts when the store gets to it, which can be this much later.
  constexpr std::chrono::seconds kMaxWriteDelay(30);
  const std::string key = ArchiveKey(served.name, served.fingerprint);
  const std::string key_and_settings = key + served.settings_hash;
  const auto kept = kept_until_.find(key_and_settings);
  const bool is_new = kept == kept_until_.end();
  if (!is_new && kept->second >= now + lifetime) return absl::OkStatus();

  const auto stored_lifetime = lifetime + kRenewalInterval + kMaxWriteDelay;
  bool is_archived = false;
  if (served.archive != nullptr) {
    GRUVE_ASSIGN_OR_RETURN(is_archived,
                           RenewOrPut(store, key, *served.archive, stored_lifetime, is_new));
  }
  if (!is_archived) {
    GRUVE_RETURN_IF_ERROR(
        RenewOrPut(store, UnarchivedMarkKey(served.name), "", stored_lifetime, false).status());
  }
  kept_until_[key_and_settings] = now + lifetime + kRenewalInterval;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> ReadModelArchive(Keeper& keeper, const std::string& name,
                                                            const std::string& fingerprint) {
  std::optional<std::string> archive;
  GRUVE_RETURN_IF_ERROR(keeper.Visit([&](StateStore& store) -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(archive, store.ReadArchive(ArchiveKey(name, fingerprint)));
    return absl::OkStatus();
  }));
  return archive;
}

absl::StatusOr<std::map<std::string, int64_t>> FindUnarchivedModels(Keeper& keeper,
                                                                    const std::string& name) {
  const auto has_archive = [&keeper](const std::string& key) -> absl::StatusOr<bool> {
    absl::StatusOr<bool> is_there;
    GRUVE_RETURN_IF_ERROR(keeper.Visit([&](StateStore& store) {
      is_there = store.RenewArchive(key, /*lifetime=*/{});
      return is_there.status();
    }));
    return is_there;
  };
  std::map<std::string, int64_t> unarchived;
  GRUVE_ASSIGN_OR_RETURN(const bool is_marked, has_archive(UnarchivedMarkKey(name)));
  if (!is_marked) return unarchived;

  // Each page is a visit of its own, so that steps can be stored in between.
  constexpr int kPageSize = 2048;
  std::map<std::string, int64_t> in_records;
  StateStore::Page page;
  do {
    GRUVE_RETURN_IF_ERROR(keeper.Visit([&](StateStore& store) -> absl::Status {
      GRUVE_ASSIGN_OR_RETURN(page, store.List("", page.last_key, kPageSize));
      return absl::OkStatus();
    }));
    for (const StateStore::Listed& listed : page.records) {
      const absl::StatusOr<Record> record = DecodeRecordStart(listed.head);
      if (!record.ok() || record->model != name) continue;
      in_records[std::string(record->fingerprint)] = record->head.model_version;
    }
  } while (!page.last_key.empty());
  for (const auto& [fingerprint, version] : in_records) {
    GRUVE_ASSIGN_OR_RETURN(const bool is_archived, has_archive(ArchiveKey(name, fingerprint)));
    if (!is_archived) unarchived[fingerprint] = version;
  }
  return unarchived;
}

}  // namespace gruve
