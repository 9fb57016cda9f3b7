// The store keeps an archive of each model that its records refer to. Any server can then finish
// those sessions, whatever has become of the model's files.

#ifndef GRUVE_SESSION_MODEL_ARCHIVES_H_
#define GRUVE_SESSION_MODEL_ARCHIVES_H_

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "gruve/session/served_model.h"
#include "gruve/store/state_store.h"

namespace gruve {

class Keeper;

// Makes archives outlive the records that refer to them. It is for one thread.
class ArchiveWriter {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Notes that a record of `served` is about to be written with this lifetime.
  void Need(const std::shared_ptr<const ServedModel>& served, std::chrono::milliseconds lifetime);
  // Adds or renews the archives that have been noted. It must succeed before those records are
  // written. A model that is too large, or finds no room, is marked in the store as not archived.
  absl::Status Flush(StateStore& store, TimePoint now);

 private:
  absl::Status Keep(const ServedModel& served, std::chrono::milliseconds lifetime,
                    StateStore& store, TimePoint now);

  absl::flat_hash_map<std::shared_ptr<const ServedModel>, std::chrono::milliseconds> needed_;
  // By archive key and settings hash, how long this server has made each archive last.
  absl::flat_hash_map<std::string, TimePoint> kept_until_;
};

// These two wait for the keeper's thread, so they are not for workers.

absl::StatusOr<std::optional<std::string>> ReadModelArchive(Keeper& keeper, const std::string& name,
                                                            const std::string& fingerprint);

// Returns the fingerprints, each with a version, that records of the model `name` have and that no
// archive has. It reads through the records only if the model is marked as not archived.
absl::StatusOr<std::map<std::string, int64_t>> FindUnarchivedModels(Keeper& keeper,
                                                                    const std::string& name);

}  // namespace gruve

#endif  // GRUVE_SESSION_MODEL_ARCHIVES_H_
