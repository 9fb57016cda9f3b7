// The files that the command reads, as a model's inputs or a session's state.

#ifndef GRUVE_CLIENT_COMMAND_INPUT_FILE_H_
#define GRUVE_CLIENT_COMMAND_INPUT_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/command/arguments.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve::command {

// The path that stands for stdin.
inline constexpr char kStdin[] = "-";

// A file's tensors, with the names and types of a model's inputs.
struct InputFile {
  NamedTensors tensors;
  // For a CSV, the input that it is for. The one tensor is then still [rows,columns].
  const v1::TensorInfo* csv_input = nullptr;
  // As CsvReader gives them.
  std::vector<std::string> times;
  std::vector<std::string> notices;
};

// The input that an .npy or a CSV goes to. It points into `model`, as InputFile::csv_input does.
absl::StatusOr<const v1::TensorInfo*> SoleInput(const v1::ModelInfo& model);

// An error if the model names its columns, and has another number of features.
absl::Status CheckModelColumns(const v1::ModelInfo& model);

// How to read a CSV for the model's sole input. Adds to `notices` what the user should be told.
absl::StatusOr<CsvOptions> ChooseCsvOptions(const Arguments& arguments, const v1::ModelInfo& model,
                                            std::vector<std::string>& notices);

// Reads the file of --input.
absl::StatusOr<InputFile> ReadInputFile(const Arguments& arguments, const v1::ModelInfo& model);

// Pieces of a session's state, with the names and types of ModelInfo.state.
absl::StatusOr<NamedTensors> ReadStateFile(const std::string& path, const v1::ModelInfo& model);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_INPUT_FILE_H_
