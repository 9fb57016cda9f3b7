// Writes the command's results to a file, or as tables to stdout.

#ifndef GRUVE_CLIENT_COMMAND_OUTPUT_H_
#define GRUVE_CLIENT_COMMAND_OUTPUT_H_

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/tensor/tensor.h"

namespace gruve::command {

class Output {
 public:
  // Checks that the tensors of `infos` could be written to `path`, before any work is done.
  // An empty path means stdout.
  static absl::StatusOr<Output> Prepare(const std::string& path, const TensorInfos& infos);

  // `times` is empty, or has the timestamp of each input frame from CsvReader::TakeTimes. They are
  // written only to a CSV file.
  absl::Status Write(const NamedTensors& tensors, std::span<const std::string> times = {}) const;

 private:
  Output(std::string path, TensorInfos infos) : path_(std::move(path)), infos_(std::move(infos)) {}

  std::string path_;
  TensorInfos infos_;
  // If the format holds only one tensor, this is the name of the one to write.
  std::optional<std::string> only_tensor_;
};

// Returns the extension in lower case, with its dot.
std::string ExtensionOf(const std::string& path);

// Calls `write`, which creates or replaces the file at `path`, and makes sure that only the owner
// can read that file or any temporary one.
absl::Status WritePrivately(const std::string& path, absl::FunctionRef<absl::Status()> write);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_OUTPUT_H_
