// Accepts TCP connections up to a limit, which gRPC's own listener lacks.

#ifndef GRUVE_TRANSPORT_TCP_CONNECTION_ACCEPTOR_H_
#define GRUVE_TRANSPORT_TCP_CONNECTION_ACCEPTOR_H_

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "gruve/base/mutex.h"
#include "gruve/transport/tcp/listening_sockets.h"

namespace gruve {

// Accepts on a thread for each port, and holds all ports to one limit. Beyond the limit, a few excess connections are let in for a few
// seconds, so that their clients can be told why they are refused, and probes still work.
class ConnectionAcceptor {
 public:
  // The limit is lowered if the process may not open that many files.
  explicit ConnectionAcceptor(int max_connections);
  ~ConnectionAcceptor() { Close(); }

  // `serve` takes ownership of each socket. Call Open and Close from the same thread.
  void Open(ListeningSockets sockets, std::function<void(int socket)> serve);
  // Closes every port.
  void Close();

  // These are thread-safe.
  int64_t refused() const { return refused_; }
  int64_t CountConnections();
  bool has_excess() const { return has_excess_; }
  // Returns RESOURCE_EXHAUSTED for an excess connection. `peer` may be in the form that gRPC gives.
  absl::Status CheckNotExcess(const std::string& peer);

 private:
  using Clock = std::chrono::steady_clock;
  struct ExcessConnection {
    // A duplicate of the descriptor, through which the connection is shut down.
    OwnedDescriptor socket;
    std::string peer;
    Clock::time_point end;
  };

  void Run(const ListeningSockets& listening, const std::function<void(int)>& serve);
  bool Admit(int socket);
  void CloseExpiredExcess();
  void ForgetClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::deque<ListeningSockets> ports_;
  const int max_connections_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> has_excess_ = false;
  std::atomic<int64_t> refused_ = 0;
  std::vector<std::thread> threads_;

  Mutex mutex_;
  // The inode of each connection's descriptor. A transport does not report that it has closed a
  // connection, but the descriptor then has another inode, or none.
  std::map<int, ino_t> inodes_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_count_ ABSL_GUARDED_BY(mutex_);
  std::deque<ExcessConnection> excess_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_TCP_CONNECTION_ACCEPTOR_H_
