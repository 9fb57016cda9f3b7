// The interface between the HTTP transport and its handlers. The transport implements WebCall and
// WebSocket, and a handler is a Route. Nothing here needs Boost's headers.

#ifndef GRUVE_API_COMMON_WEB_CALL_H_
#define GRUVE_API_COMMON_WEB_CALL_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "gruve/api/common/call.h"

namespace gruve {

using TextsByName = std::map<std::string, std::string, std::less<>>;

// The decoded parts of a URL. All are printable UTF-8.
struct WebTarget {
  // Both return an empty string for a name that is absent.
  const std::string& InPath(std::string_view name) const;
  const std::string& InQuery(std::string_view name) const;

  // The segments that matched each {NAME} of the route's pattern.
  TextsByName path;
  TextsByName query;
};

struct WebResponse {
  // Returns the error as JSON. Without `http_status`, it takes the one that fits the code.
  static WebResponse Error(const absl::Status& status, int http_status = 0);

  std::string body;
  std::string content_type = "application/json";
  TextsByName headers;
  int http_status = 200;
  // What the metrics count it as.
  absl::StatusCode code = absl::StatusCode::kOk;
};

// One HTTP request that awaits its answer. A handler may pass it among threads, and must end it
// with exactly one Respond or Fail, and must not use it afterwards.
class WebCall : public Caller {
 public:
  virtual const WebTarget& target() const = 0;
  virtual std::string_view body() const = 0;

  virtual void Respond(WebResponse response) = 0;
  void Fail(const absl::Status& status) { Respond(WebResponse::Error(status)); }

 protected:
  ~WebCall() = default;
};

enum class CloseCode : uint16_t { kNormal = 1000, kRefused = 1008, kTryAgain = 1013 };

// An open WebSocket. Its members are for its worker's thread, apart from Resume and those of
// Caller. What Reserve adds is held until the next Resume.
class WebSocket : public Caller {
 public:
  // These keep their order, and do nothing once the socket has closed.
  virtual void SendText(std::string text) = 0;
  virtual void SendBinary(std::string bytes) = 0;
  // The handler's OnPong follows when the client has received all that was sent before.
  virtual void SendPing() = 0;
  virtual void Close(CloseCode code) = 0;
  // Returns whether much is still unsent. The handler's OnSent follows when that has changed.
  virtual bool is_backed_up() const = 0;

  // Says how many bytes of messages the handler holds. While it has paused, it gets no more.
  virtual void SetBacklog(int64_t bytes, bool pauses) = 0;
  // Counts one answer in the metrics.
  virtual void CountAs(absl::StatusCode code) = 0;

  // Keeps the socket and its handler alive until Resume, which any thread may call once after it.
  // `task` runs on the worker's thread after `delay`.
  virtual void Suspend() = 0;
  virtual void Resume(std::function<void(Worker&)> task, std::chrono::nanoseconds delay) = 0;

 protected:
  ~WebSocket() = default;
};

// The server's side of one WebSocket. Its members are called on the socket's worker.
class SocketHandler {
 public:
  virtual ~SocketHandler() = default;

  // `socket` outlives the handler.
  virtual void OnOpen(WebSocket& socket, Worker& worker) = 0;
  virtual void OnMessage(std::string_view bytes, bool is_binary, Worker& worker) = 0;
  virtual void OnPong(Worker& worker) = 0;
  virtual void OnSent(Worker& worker) = 0;
  // The handler must tell the client `why`, and close the socket, once its present work has ended.
  virtual void OnRefusal(const absl::Status& why, Worker& worker) = 0;
  // Called once, when the client has gone. Only a Resume can follow it.
  virtual void OnClosed(Worker& worker) = 0;
};

// It has `handle`, or else `accept_socket`. The functions are called on many threads at once.
struct Route {
  std::string verb;
  // A path, in which the segment {NAME} matches any one segment, and a last segment * any rest.
  std::string pattern;
  // The method that the metrics name.
  std::string name;
  RequiredRole role = RequiredRole::kUser;
  // The names that the query may have.
  std::vector<std::string> parameters;
  std::function<void(WebCall&, Worker&)> handle;
  // If this is set, it is called in place of `handle` when the server is too busy.
  std::function<void(WebCall&, const absl::Status& why, Worker&)> refuse;
  std::function<absl::StatusOr<std::unique_ptr<SocketHandler>>(const WebTarget&)> accept_socket;
};

}  // namespace gruve

#endif  // GRUVE_API_COMMON_WEB_CALL_H_
