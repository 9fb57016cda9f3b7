// Reads the user's files as a model's inputs or a session's state.

#ifndef GRUVE_CLIENT_COMMAND_INPUT_FILE_H_
#define GRUVE_CLIENT_COMMAND_INPUT_FILE_H_

#include <string>

#include "gruve/client/command/arguments.h"
#include "gruve/files/inputs.h"

namespace gruve::command {

// The path that stands for stdin.
inline constexpr char kStdin[] = "-";

// Reads the file of --input. A CSV stays one tensor of [rows,columns], to be cut into steps.
absl::StatusOr<InputFile> ReadInputFile(const Arguments& arguments, const v1::ModelInfo& model);
// Like ReadInputFile, but gives a CSV the shape of the model's input.
absl::StatusOr<InputFile> ReadWholeSequences(const Arguments& arguments,
                                             const v1::ModelInfo& model);

// Reads a session's state, with the names and types of ModelInfo.state.
absl::StatusOr<NamedTensors> ReadStateFile(const std::string& path, const v1::ModelInfo& model);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_INPUT_FILE_H_
