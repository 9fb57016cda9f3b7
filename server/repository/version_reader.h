// From the files of one version of a model to a model that is ready to serve.

#ifndef GRUVE_REPOSITORY_VERSION_READER_H_
#define GRUVE_REPOSITORY_VERSION_READER_H_

#include <chrono>
#include <optional>
#include <string>

#include "gruve/repository/model_files.h"
#include "gruve/repository/model_table.h"

namespace gruve {

// A stored session was opened before its model had to name doubtful state, and its client sends
// that as data. It can finish in the same way.
enum class LoadPurpose : uint8_t { kNewRequests, kStoredSessions };

struct LoadOptions {
  EngineOptions engine;
  // Whether to give each model that takes sessions its ServedModel::archive.
  bool makes_archives = false;
};

// Loads a model for stored sessions from files that nothing else writes to. `blank` has the name,
// version and counters.
absl::StatusOr<LoadedModel> ReadModelCopy(const VersionFiles& files, ServedModel blank,
                                          const LoadOptions& options);

// Reads one version of a model from disk, and remembers how that went, so that files which have
// not changed need not be read again. `files` are that version's, as FindModelFiles has just given
// them. Not thread-safe.
class VersionReader {
 public:
  // The files that only a read discovers, since other files name them.
  struct NamedFiles {
    Paths data;
    Paths initial_state;

    Paths All() const;
  };

  // Covers its model.json and config.pbtxt and, once it has been read, the files that are named.
  std::string Stamp(const VersionFiles& files) const;

  // The fingerprint of `files`, or why they cannot be loaded. Empty unless they are as they were
  // when they were last read.
  std::optional<absl::StatusOr<std::string>> Outcome(const VersionFiles& files) const;

  // Whether reading `files` would give `served` again. It takes only a hash of them.
  bool Confirm(const VersionFiles& files, const ServedModel& served);

  // Completes `blank`, which has the name, version and counters. Empty if a file changed while it
  // was read, or if a named file that was not known before has changed since `quiet_since`.
  std::optional<absl::StatusOr<LoadedModel>> Read(const VersionFiles& files, ServedModel blank,
                                                  const LoadOptions& options,
                                                  std::chrono::system_clock::time_point quiet_since,
                                                  LoadPurpose purpose);

  // The files that hold its weights: its own and, once it has been read, its data files.
  Paths Parts(const VersionFiles& files) const;

  // Forgets a failure. With `only_passing`, just one that the machine may have caused, such as a
  // lack of file descriptors. False if there was none.
  bool ForgetFailure(bool only_passing);

 private:
  NamedFiles named_;
  std::string stamp_;
  absl::StatusOr<std::string> outcome_ = "";
  std::string settings_hash_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_VERSION_READER_H_
