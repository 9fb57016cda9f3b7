// Accepts TCP connections up to a limit, which gRPC's own listener lacks.

#ifndef GRUVE_TRANSPORT_TCP_CONNECTION_ACCEPTOR_H_
#define GRUVE_TRANSPORT_TCP_CONNECTION_ACCEPTOR_H_

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "gruve/base/mutex.h"
#include "gruve/transport/tcp/connection_table.h"
#include "gruve/transport/tcp/listening_sockets.h"

namespace gruve {

// Accepts on a thread for each port, and holds all ports to one limit. Beyond the limit, a few
// excess connections are let in for a few seconds, so that their clients can be told why they are
// refused, and probes still work.
class ConnectionAcceptor {
 public:
  // The limit is lowered if the process may not open that many files. If the server
  // `needs_credentials`, a connection that has shown none gives way to a new one.
  explicit ConnectionAcceptor(int max_connections, bool needs_credentials = false);
  ~ConnectionAcceptor() { Close(); }

  // `serve` takes ownership of each socket. Call Open and Close from the same thread.
  void Open(ListeningSockets sockets, std::function<void(int socket)> serve);
  // Closes every port.
  void Close();

  // These are thread-safe.
  int64_t refused() const { return refused_; }
  int64_t CountConnections();
  void set_has_several_owners(bool has_several);
  // Counts a call's connection as its owner's. Returns RESOURCE_EXHAUSTED for an excess connection,
  // or one beyond the owner's share. `find_peer` may return the form that gRPC gives.
  absl::Status AdmitCall(Owner owner, absl::FunctionRef<std::string()> find_peer);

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

  std::deque<ListeningSockets> ports_;
  const bool needs_credentials_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> has_excess_ = false;
  std::atomic<int64_t> refused_ = 0;
  std::vector<std::thread> threads_;

  Mutex mutex_;
  ConnectionTable connections_ ABSL_GUARDED_BY(mutex_);
  std::deque<ExcessConnection> excess_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_TCP_CONNECTION_ACCEPTOR_H_
