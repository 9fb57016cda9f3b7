#ifndef GRUVE_MONITOR_HTTP_H_
#define GRUVE_MONITOR_HTTP_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

struct HttpReply {
  int status = 200;
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
};

using HttpHandler = std::function<HttpReply(std::string_view path)>;

// Answers GET and HEAD at HOST:PORT, on a few threads of its own, and returns the port. It serves
// until the process ends, because stopping CivetWeb would add up to two seconds to every exit.
absl::StatusOr<int> ServeHttp(const std::string& address, HttpHandler handler);

}  // namespace gruve

#endif  // GRUVE_MONITOR_HTTP_H_
