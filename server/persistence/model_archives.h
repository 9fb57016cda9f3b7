// The store keeps an archive of each model that its records refer to. Any server can then finish
// those sessions, whatever has become of the model's files.

#ifndef GRUVE_PERSISTENCE_MODEL_ARCHIVES_H_
#define GRUVE_PERSISTENCE_MODEL_ARCHIVES_H_

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "gruve/session/session.h"
#include "gruve/store/state_store.h"

namespace gruve {

class SessionPersister;

// Keeps each archive in the store for longer than the records that refer to it. Not thread-safe.
class ArchiveWriter {
 public:
  // Notes that a record of `served` with this lifetime is about to be written.
  void Need(const std::shared_ptr<const ServedModel>& served, std::chrono::milliseconds lifetime);
  // Adds or renews the archives that have been noted. It must succeed before those records are
  // written. A model that is too large, or finds no room, is marked in the store as not archived.
  absl::Status Flush(StateStore& store, TimePoint now);

 private:
  struct Renewal {
    TimePoint due_at = TimePoint::min();
    // The archive outlives every record that expires by then.
    TimePoint covers_until = TimePoint::min();
  };

  absl::Status AddOrRenew(const ServedModel& served, std::chrono::milliseconds lifetime,
                          StateStore& store, TimePoint now);

  absl::flat_hash_map<std::shared_ptr<const ServedModel>, std::chrono::milliseconds> needed_;
  // The key is the archive's key and the settings hash.
  absl::flat_hash_map<std::string, Renewal> renewals_;
};

// A model that records refer to, and the longest lifetime among those records.
struct StoredModel {
  std::string name;
  int64_t version = 0;
  std::string fingerprint;
  std::chrono::milliseconds lifetime{};
};

// These three wait for the store, so workers must not call them.

absl::StatusOr<std::optional<std::string>> ReadModelArchive(SessionPersister& persister,
                                                            const std::string& name,
                                                            const std::string& fingerprint);

// Returns the versions of the model `name` that records refer to and that have no archive. It reads
// through the records only if the model is marked as not archived.
absl::StatusOr<std::vector<StoredModel>> FindUnarchivedModels(SessionPersister& persister,
                                                              const std::string& name);

// Adds the archives that records lack, as those of release 0.1.0 do, if their models can be found.
absl::Status ArchiveModelsOfStoredSessions(SessionPersister& persister,
                                           const std::stop_token& stop);

}  // namespace gruve

#endif  // GRUVE_PERSISTENCE_MODEL_ARCHIVES_H_
