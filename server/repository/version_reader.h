// Turns the files of one version of a model into a model that is ready to serve.

#ifndef GRUVE_REPOSITORY_VERSION_READER_H_
#define GRUVE_REPOSITORY_VERSION_READER_H_

#include <chrono>
#include <optional>
#include <string>

#include "gruve/repository/model_files.h"
#include "gruve/repository/model_table.h"

namespace gruve {

// If the analysis cannot tell whether an input is state, the model takes no new sessions. Sessions
// that were stored earlier treated that input as data, and kStoredSessions loads the model so that
// they can finish.
enum class LoadPurpose : uint8_t { kNewRequests, kStoredSessions };

struct LoadOptions {
  EngineOptions engine;
  // Whether to give each model that takes sessions its ServedModel::archive.
  bool makes_archives = false;
};

// Loads a model for stored sessions from files that nothing else writes to. `identity` has the
// name, version and counters.
absl::StatusOr<LoadedModel> ReadModelCopy(const VersionFiles& files, ServedModel identity,
                                          const LoadOptions& options);

// Reads one version of a model from disk, and caches the result, so that files which have not
// changed need not be read again. `files` are that version's, as FindModelFiles has just given
// them. Not thread-safe.
class VersionReader {
 public:
  // The files that the model's file or config.pbtxt refers to. They are known only after a read.
  struct NamedFiles {
    Paths data;
    Paths initial_state;

    Paths All() const;
  };

  // Returns a stamp of the model's file, model.json, config.pbtxt and, after a read, the named
  // files.
  std::string Stamp(const VersionFiles& files) const;

  // Returns the result of the last read: the fingerprint, or why the files did not load. Returns
  // nothing if they have changed since.
  std::optional<absl::StatusOr<std::string>> Outcome(const VersionFiles& files) const;

  // Returns whether reading `files` would give `served` again. It only hashes them.
  bool Confirm(const VersionFiles& files, const ServedModel& served);

  // Completes `identity`, which has the name, version and counters. Returns nothing if a file
  // changed while it was read, or if a newly discovered file has changed since `quiet_since`.
  std::optional<absl::StatusOr<LoadedModel>> Read(const VersionFiles& files, ServedModel identity,
                                                  const LoadOptions& options,
                                                  std::chrono::system_clock::time_point quiet_since,
                                                  LoadPurpose purpose);

  // Returns the files that hold the weights: the model's own and, after a read, its data files.
  Paths Parts(const VersionFiles& files) const;

  // Forgets a failure, so that the files are read again. With `only_transient`, it forgets only a
  // failure that the machine may have caused, such as a lack of file descriptors. Returns whether
  // it forgot one.
  bool ForgetFailure(bool only_transient);

 private:
  NamedFiles named_;
  std::string stamp_;
  absl::StatusOr<std::string> outcome_ = "";
  std::string settings_hash_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_VERSION_READER_H_
