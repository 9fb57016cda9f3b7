// Reads a user's NumPy or CSV file as a model's inputs or a session's state, for the command and
// for uploads. docs/files.md gives the rules.

#ifndef GRUVE_FILES_INPUTS_H_
#define GRUVE_FILES_INPUTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

// What the user has said about a file. Errors name these as the command's flags.
struct InputOptions {
  std::vector<std::string> columns;
  MissingFrames missing = MissingFrames::kStop;
  // It is 0 unless it is given.
  int sample_rate = 0;
};

// `list` is one line of CSV, so a name with a comma goes in double quotes.
absl::StatusOr<std::vector<std::string>> ParseColumnNames(std::string_view list);
absl::StatusOr<MissingFrames> ParseMissing(std::string_view word);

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
absl::StatusOr<Tensor> ConvertChecked(const std::string& name, const Tensor& tensor, DataType type);

// Fails if a float32 tensor holds NaN or infinity, and says where.
absl::Status CheckFinite(const NamedTensor& input);

// Returns the input that an unnamed array or a CSV fills. The result points into `model`.
absl::StatusOr<const v1::TensorInfo*> SoleInput(const v1::ModelInfo& model);

// Fails if the model names its columns, but takes a different number of features.
absl::Status CheckModelColumns(const v1::ModelInfo& model);

// Returns how to read a CSV for the model's sole input. Adds any warning to `notices`.
absl::StatusOr<CsvOptions> ChooseCsvOptions(const InputOptions& given, const v1::ModelInfo& model,
                                            std::vector<std::string>& notices);

// A CSV stays one tensor of [rows,columns], to be cut into steps.
absl::StatusOr<InputFile> ParseInputs(std::string_view bytes, const InputOptions& given,
                                      const v1::ModelInfo& model);
// Gives the table of a CSV the shape of the model's input.
absl::Status LayOutWholeSequences(InputFile& file);

// Gives the state the names and types of ModelInfo.state.
absl::StatusOr<NamedTensors> ParseState(std::string_view bytes, const v1::ModelInfo& model);

}  // namespace gruve

#endif  // GRUVE_FILES_INPUTS_H_
