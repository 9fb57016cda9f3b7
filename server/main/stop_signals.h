#ifndef GRUVE_MAIN_STOP_SIGNALS_H_
#define GRUVE_MAIN_STOP_SIGNALS_H_

#include <chrono>
#include <thread>

namespace gruve {

// Receives the signals that ask the server to stop: SIGTERM and SIGINT, and also SIGHUP, SIGQUIT,
// SIGXCPU and SIGPWR unless the process was started with them ignored. It ignores the other signals
// that would end the process, except those that report a crash. Make it before any thread starts,
// so that all threads leave the signals to it.
//
// Until Hold, a signal ends the process at once, with 0: a load cannot be interrupted, and nothing
// has been accepted that could be lost.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals() { Hold(); }

  // From here on, a signal waits to be asked for.
  void Hold();
  // After Hold. False if none came in that time.
  static bool Wait(std::chrono::nanoseconds most);

 private:
  std::thread listener_;
};

}  // namespace gruve

#endif  // GRUVE_MAIN_STOP_SIGNALS_H_
