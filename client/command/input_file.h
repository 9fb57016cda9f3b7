// Reads the user's files as a model's inputs or a session's state.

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
  // For a CSV, the model's input that it fills. It points into the ModelInfo.
  const v1::TensorInfo* csv_input = nullptr;
  // The timestamps of a CSV's rows, and notices for the user on how it was read.
  std::vector<std::string> times;
  std::vector<std::string> notices;
};

// Converts `tensor` to the type of `info`. Floats may be rounded. Fails if a value is out of range,
// or is a fraction where the model takes integers.
absl::StatusOr<Tensor> ConvertToModelType(const v1::TensorInfo& info, const Tensor& tensor);

// Fails if a float32 tensor holds NaN or infinity, and says where.
absl::Status CheckFinite(const NamedTensor& input);

// Returns the input that an unnamed array or a CSV fills. The result points into `model`.
absl::StatusOr<const v1::TensorInfo*> SoleInput(const v1::ModelInfo& model);

// Fails if the model names its columns, but takes a different number of features.
absl::Status CheckModelColumns(const v1::ModelInfo& model);

// Returns how to read a CSV for the model's sole input. Adds any warning to `notices`.
absl::StatusOr<CsvOptions> ChooseCsvOptions(const Arguments& arguments, const v1::ModelInfo& model,
                                            std::vector<std::string>& notices);

// Reads the file of --input. A CSV stays one tensor of [rows,columns], to be cut into steps.
absl::StatusOr<InputFile> ReadInputFile(const Arguments& arguments, const v1::ModelInfo& model);
// Like ReadInputFile, but gives a CSV the shape of the model's input.
absl::StatusOr<InputFile> ReadWholeSequences(const Arguments& arguments,
                                             const v1::ModelInfo& model);

// Reads a session's state, with the names and types of ModelInfo.state.
absl::StatusOr<NamedTensors> ReadStateFile(const std::string& path, const v1::ModelInfo& model);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_INPUT_FILE_H_
