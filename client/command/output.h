// The files and tables that the command writes.

#ifndef GRUVE_CLIENT_COMMAND_OUTPUT_H_
#define GRUVE_CLIENT_COMMAND_OUTPUT_H_

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gruve/client/command/model_info.h"
#include "gruve/tensor/tensor.h"

namespace gruve::command {

// Where result tensors go: a file, or tables on stdout.
class Output {
 public:
  // Checks that the tensors of `infos` could be written to `path`, so that no work is done in vain.
  // An empty path is stdout.
  static absl::StatusOr<Output> Prepare(const std::string& path, const TensorInfos& infos);

  // `times` has the time of each frame of the input, as CsvReader gives it, or is empty. Only a CSV
  // gets them.
  absl::Status Write(const NamedTensors& tensors, std::span<const std::string> times = {}) const;

 private:
  Output(std::string path, TensorInfos infos) : path_(std::move(path)), infos_(std::move(infos)) {}

  std::string path_;
  TensorInfos infos_;
  // For a format that holds one tensor, the name of that one.
  std::optional<std::string> sole_;
};

// Calls `write`, which creates or replaces the file at `path`, so that only its owner can read that
// file or any temporary one.
absl::Status WritePrivately(const std::string& path, absl::FunctionRef<absl::Status()> write);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_OUTPUT_H_
