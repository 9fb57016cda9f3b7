// Runs a model's file in the command's own process.

#ifndef GRUVE_CLIENT_COMMAND_LOCAL_BACKEND_H_
#define GRUVE_CLIENT_COMMAND_LOCAL_BACKEND_H_

#include "gruve/client/command/backend.h"
#include "gruve/model/local_model.h"

namespace gruve::command {

// Returns whether the argument is a path, and not the name of a served model. A bare name of a
// folder, or of a file that is not a model's, is still a name.
bool NamesModelFile(const Arguments& arguments);

absl::StatusOr<LocalModel> LoadModelFile(const Arguments& arguments);

absl::StatusOr<std::unique_ptr<Backend>> MakeLocalBackend(const Arguments& arguments);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_LOCAL_BACKEND_H_
