#ifndef GRUVE_MONITOR_HTTP_SERVER_H_
#define GRUVE_MONITOR_HTTP_SERVER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

struct HttpReply {
  int status = 200;
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
};

// Answers GET and HEAD on one thread of its own, which waits for no client.
class HttpServer {
 public:
  using Handler = std::function<HttpReply(std::string_view path)>;

  // `address` is HOST:PORT, with brackets around an IPv6 address.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address,
                                                           Handler handler);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace gruve

#endif  // GRUVE_MONITOR_HTTP_SERVER_H_
