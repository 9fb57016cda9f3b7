#include "gruve/client/command/input_file.h"

#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

absl::StatusOr<std::string> ReadBytes(const std::string& path) {
  return ReadFile(path == kStdin ? "/dev/stdin" : path);
}

std::string FileLabel(const std::string& path) { return path == kStdin ? "stdin" : Quoted(path); }

}  // namespace

absl::StatusOr<InputFile> ReadInputFile(const Arguments& arguments, const v1::ModelInfo& model) {
  const std::string& path = arguments.input;
  GRUVE_ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(path));
  absl::StatusOr<InputFile> file = ParseInputs(bytes, arguments, model);
  return file.ok() ? std::move(file) : Within(FileLabel(path), file.status());
}

absl::StatusOr<InputFile> ReadWholeSequences(const Arguments& arguments,
                                             const v1::ModelInfo& model) {
  GRUVE_ASSIGN_OR_RETURN(InputFile file, ReadInputFile(arguments, model));
  GRUVE_RETURN_IF_ERROR(LayOutWholeSequences(file));
  return file;
}

absl::StatusOr<NamedTensors> ReadStateFile(const std::string& path, const v1::ModelInfo& model) {
  GRUVE_ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(path));
  absl::StatusOr<NamedTensors> state = ParseState(bytes, model);
  return state.ok() ? std::move(state) : Within(FileLabel(path), state.status());
}

}  // namespace gruve::command
