// The gRPC transport. It turns calls into requests for the methods' handlers, on the worker threads
// of the serving core.

#ifndef GRUVE_TRANSPORT_GRPC_GRPC_SERVER_H_
#define GRUVE_TRANSPORT_GRPC_GRPC_SERVER_H_

#include <memory>
#include <vector>

#include "gruve/access/tls_watcher.h"
#include "gruve/api/common/call.h"
#include "gruve/transport/tcp/connection_acceptor.h"

namespace gruve {

class GrpcServer {
 public:
  // Serves `methods`, and reflection, on the connections that `acceptor` takes from `sockets`. It
  // starts `threads` workers in `core`. `tls`, `acceptor` and `core` must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(std::vector<Method> methods, int threads,
                                                           const TlsWatcher& tls,
                                                           ListeningSockets sockets,
                                                           ConnectionAcceptor& acceptor,
                                                           ServingCore& core);
  // Calls Stop.
  virtual ~GrpcServer() = default;

  // Stops accepting calls, ends the streams, and blocks until every call is answered. The bulk pool
  // and the persister must still be running. Not thread-safe.
  virtual void Stop() = 0;
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_GRPC_SERVER_H_
