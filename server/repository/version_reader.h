#ifndef GRUVE_REPOSITORY_VERSION_READER_H_
#define GRUVE_REPOSITORY_VERSION_READER_H_

#include <chrono>
#include <optional>
#include <string>

#include "gruve/repository/model_files.h"
#include "gruve/repository/model_table.h"

namespace gruve {

// Reads one version of a model from disk, and remembers how that went, so that files which have
// not changed need not be read again. `files` are that version's, as FindModelFiles has just given
// them. Not thread-safe.
class VersionReader {
 public:
  // Covers its model.json and, once it has been read, its data files.
  std::string Stamp(const Paths& files) const;

  // The fingerprint of `files`, or why they cannot be loaded. Empty unless they are as they were
  // when they were last read.
  std::optional<absl::StatusOr<std::string>> Outcome(const Paths& files) const;

  // Whether `files` have `fingerprint`. It takes only a hash of them.
  bool Confirm(const Paths& files, const std::string& fingerprint);

  // Completes `blank`, which has the name, version and counters. Empty if a file changed while it
  // was read, or if a data file that was not known before has changed since `quiet_since`.
  std::optional<absl::StatusOr<LoadedModel>> Read(
      const Paths& files, ServedModel blank, const EngineOptions& options,
      std::chrono::system_clock::time_point quiet_since);

  // The files that hold its weights: its own and, once it has been read, its data files.
  Paths Parts(const Paths& files) const;

  // Forgets a failure. With `only_passing`, just one that the machine may have caused, such as a
  // lack of file descriptors. False if there was none.
  bool ForgetFailure(bool only_passing);

 private:
  Paths data_files_;
  std::string stamp_;
  absl::StatusOr<std::string> outcome_ = "";
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_VERSION_READER_H_
