// A small HTTP server, for probes and metrics.

#ifndef GRUVE_MONITOR_HTTP_SERVER_H_
#define GRUVE_MONITOR_HTTP_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/base/host_port.h"

namespace gruve {

struct HttpReply {
  int status = 200;
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
};

// Answers GET and HEAD on one thread of its own, which never blocks on a client.
class HttpServer {
 public:
  using Handler = std::function<HttpReply(std::string_view path)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HostPort& address,
                                                           Handler handler);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace gruve

#endif  // GRUVE_MONITOR_HTTP_SERVER_H_
