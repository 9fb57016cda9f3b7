// The subcommands of `gruve`. Each prints its result, and returns any error for main to print.

#ifndef GRUVE_CLIENT_COMMAND_COMMANDS_H_
#define GRUVE_CLIENT_COMMAND_COMMANDS_H_

#include "absl/status/status.h"
#include "gruve/client/client.h"
#include "gruve/client/command/arguments.h"
#include "gruve/client/command/terminal.h"
#include "gruve/json/message_json.h"

namespace gruve::command {

inline Client Connect(const Arguments& arguments) {
  return Client(arguments.server, arguments.client, arguments.extras);
}

// For --json. With `field`, it prints just that field's value.
inline absl::Status PrintJson(const google::protobuf::Message& message,
                              const std::string& field = "") {
  Print(MessageToJson(message, field) + "\n");
  return absl::OkStatus();
}

absl::Status Infer(const Arguments& arguments);
absl::Status Stream(const Arguments& arguments);
absl::Status Bench(const Arguments& arguments);

absl::Status ListModels(const Arguments& arguments);
absl::Status Inspect(const Arguments& arguments);
absl::Status LoadModel(const Arguments& arguments);
absl::Status UnloadModel(const Arguments& arguments);
absl::Status ShowStatus(const Arguments& arguments);
absl::Status Health(const Arguments& arguments);

absl::Status ListSessions(const Arguments& arguments);
absl::Status ShowSession(const Arguments& arguments);
absl::Status OpenSession(const Arguments& arguments);
absl::Status GetSessionState(const Arguments& arguments);
absl::Status SetSessionState(const Arguments& arguments);
absl::Status ResetSession(const Arguments& arguments);
absl::Status ForkSession(const Arguments& arguments);
absl::Status CloseSessions(const Arguments& arguments);
absl::Status ExportSessions(const Arguments& arguments);
absl::Status ImportSessions(const Arguments& arguments);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_COMMANDS_H_
