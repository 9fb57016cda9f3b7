#ifndef GRUVE_CLIENT_COMMAND_PROFILE_H_
#define GRUVE_CLIENT_COMMAND_PROFILE_H_

#include "absl/status/status.h"
#include "gruve/client/command/arguments.h"
#include "gruve/graph/model.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve::command {

// Runs `model` on this thread, and prints the time by operator and by node: for a whole sequence
// and, if it streams, for a step of one frame.
absl::Status PrintProfiles(const Model& model, const v1::ModelInfo& info,
                           const Arguments& arguments);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_PROFILE_H_
