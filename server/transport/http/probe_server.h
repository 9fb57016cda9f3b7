// A small HTTP server for probes and metrics. It needs no serving core, so it can answer while the
// models load, and when every worker is busy.

#ifndef GRUVE_TRANSPORT_HTTP_PROBE_SERVER_H_
#define GRUVE_TRANSPORT_HTTP_PROBE_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/base/host_port.h"

namespace gruve {

struct ProbeReply {
  int status = 200;
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
};

// Answers GET and HEAD on one thread of its own, which never blocks on a client.
class ProbeServer {
 public:
  using Handler = std::function<ProbeReply(std::string_view path)>;

  static absl::StatusOr<std::unique_ptr<ProbeServer>> Start(const HostPort& address,
                                                            Handler handler);
  virtual ~ProbeServer() = default;

  virtual int port() const = 0;
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_HTTP_PROBE_SERVER_H_
