// Lets a command finish its step and save its work when it is told to stop.

#ifndef GRUVE_CLIENT_COMMAND_INTERRUPT_H_
#define GRUVE_CLIENT_COMMAND_INTERRUPT_H_

#include "absl/status/status.h"

namespace gruve::command {

// From now on, the first SIGINT or SIGTERM only makes the functions below fail, and a closed stdout
// only fails the writes to it. The same signal again ends the process.
void CatchInterrupts();

// CANCELLED once such a signal has come.
absl::Status CheckNotInterrupted();

// Waits until a read of stdin would not block, or such a signal comes.
absl::Status AwaitStdin();

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_INTERRUPT_H_
