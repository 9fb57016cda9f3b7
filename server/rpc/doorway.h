#ifndef GRUVE_RPC_DOORWAY_H_
#define GRUVE_RPC_DOORWAY_H_

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "gruve/rpc/listening_sockets.h"

namespace gruve {

// Accepts connections on a thread of its own, up to a limit, which gRPC's listener lacks. A few
// more are let in for a moment as surplus, so that they can be told why, and probes still work.
class Doorway {
 public:
  // The limit is lowered to what the process may open.
  Doorway(ListeningSockets sockets, int max_connections);
  ~Doorway() { Close(); }

  // `serve` takes over each connection. These two are for one thread.
  void Open(std::function<void(int socket)> serve);
  void Close();

  // These are thread-safe.
  int max_connections() const { return max_connections_; }
  int64_t refused() const { return refused_; }
  int64_t CountConnections();
  bool has_surplus() const { return has_surplus_; }
  // `peer` is as gRPC gives it.
  bool IsSurplus(const std::string& peer);

 private:
  using Clock = std::chrono::steady_clock;
  struct Surplus {
    // A second descriptor, by which it is ended.
    OwnedDescriptor socket;
    std::string peer;
    Clock::time_point end;
  };

  void Run(const std::function<void(int)>& serve);
  bool Admit(int socket);
  void EndSurplus();
  // With the mutex held.
  void ForgetClosed();

  ListeningSockets listening_;
  const int max_connections_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> has_surplus_ = false;
  std::atomic<int64_t> refused_ = 0;
  std::thread thread_;

  std::mutex mutex_;
  // gRPC does not say when it closes a connection, but its descriptor then leads elsewhere.
  std::map<int, ino_t> inodes_;
  Clock::time_point next_count_;
  std::deque<Surplus> surplus_;
};

}  // namespace gruve

#endif  // GRUVE_RPC_DOORWAY_H_
