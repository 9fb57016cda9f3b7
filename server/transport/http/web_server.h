// The HTTP and WebSocket transport. It turns requests into calls for the routes' handlers, on
// worker threads of the serving core.

#ifndef GRUVE_TRANSPORT_HTTP_WEB_SERVER_H_
#define GRUVE_TRANSPORT_HTTP_WEB_SERVER_H_

#include <memory>
#include <vector>

#include "gruve/access/site_policy.h"
#include "gruve/access/tls_watcher.h"
#include "gruve/api/common/web_call.h"
#include "gruve/transport/tcp/connection_acceptor.h"

namespace gruve {

class WebServer {
 public:
  // Serves `routes` on the connections that `acceptor` takes from `sockets`. It starts `threads`
  // workers in `core`. `tls`, `acceptor` and `core` must outlive the server.
  static absl::StatusOr<std::unique_ptr<WebServer>> Start(std::vector<Route> routes, int threads,
                                                          const TlsWatcher& tls, SitePolicy sites,
                                                          ListeningSockets sockets,
                                                          ConnectionAcceptor& acceptor,
                                                          ServingCore& core);
  // Calls Stop.
  virtual ~WebServer() = default;

  // Works like GrpcServer::Stop.
  virtual void Stop() = 0;
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_HTTP_WEB_SERVER_H_
