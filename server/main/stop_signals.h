// Handles the signals that ask the server to stop.

#ifndef GRUVE_MAIN_STOP_SIGNALS_H_
#define GRUVE_MAIN_STOP_SIGNALS_H_

#include <chrono>
#include <thread>

namespace gruve {

// Receives SIGTERM and SIGINT, and also SIGHUP, SIGQUIT, SIGXCPU and SIGPWR unless the process was
// started with them ignored. It ignores the other signals that would end the process, except those
// that report a crash. Create it before any thread starts, so that all threads block the signals.
//
// Until Hold is called, a signal ends the process at once, with status 0: a load cannot be
// interrupted, and nothing has been accepted that could be lost.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals() { Hold(); }

  // After this call, a signal stays pending until Wait takes it.
  void Hold();
  // Returns whether a signal came within the time-out. Call it only after Hold.
  static bool Wait(std::chrono::nanoseconds timeout);

 private:
  std::thread listener_;
};

}  // namespace gruve

#endif  // GRUVE_MAIN_STOP_SIGNALS_H_
