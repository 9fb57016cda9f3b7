// What HTTP connections and WebSockets have in common. Only this folder includes it.

#ifndef GRUVE_TRANSPORT_HTTP_CONNECTION_H_
#define GRUVE_TRANSPORT_HTTP_CONNECTION_H_

#include <atomic>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/message.hpp>
#include <list>
#include <memory>
#include <vector>

#include "gruve/access/site_policy.h"
#include "gruve/api/common/web_call.h"
#include "gruve/transport/http/byte_stream.h"
#include "gruve/transport/tcp/connection_acceptor.h"

namespace gruve {

namespace http = beast::http;

class WebConnection;

// The parts of the server that all connections use. They do not change.
struct WebServices {
  std::vector<Route> routes;
  // One for each route.
  std::vector<AnswerCounters*> answers;
  SitePolicy sites;
  ServingCore& core;
  ConnectionAcceptor& acceptor;
};

// One worker's connections. Only its thread uses them, but any thread may post to `io`.
struct WebThread {
  const WebServices& services;
  std::list<WebConnection*> connections;
  // It is set before the first event.
  Worker* worker = nullptr;
  asio::io_context io{/*concurrency_hint=*/1};
};

// The callbacks of its reads and writes own it. It is destroyed on its worker's thread.
class WebConnection {
 public:
  WebConnection(const WebConnection&) = delete;
  WebConnection& operator=(const WebConnection&) = delete;
  virtual ~WebConnection() { thread_.connections.erase(list_entry_); }

  // Called about once a second, to enforce the limits on time.
  void CheckTime(TimePoint now);
  // Closes it if its client has not taken any output for that long.
  void AbortIfStalled(TimePoint now, std::chrono::seconds limit);
  void Abort();
  // It must end soon, but may first answer what it has.
  virtual void NoteShutdown() = 0;

 protected:
  // The longest that a client may take over a handshake, a request's head or its goodbye.
  static constexpr std::chrono::seconds kPatience{10};
  static constexpr std::chrono::seconds kMaxIdleTime{60};
  static constexpr size_t kReadBytes = 64 << 10;

  WebConnection(WebThread& thread, std::unique_ptr<ByteStream> stream);

  // Called by CheckTime once the deadline has passed.
  virtual void OnDeadline() { Abort(); }
  void SetDeadline(std::chrono::nanoseconds after) { deadline_ = ByteStream::Clock::now() + after; }
  // Returns when a client that began a body or a message at `start` is too slow to wait for.
  static TimePoint DeadlineOfUpload(TimePoint start, int64_t bytes_so_far);

  // These two are safe from any thread.
  absl::Status CheckClientIsThere() const;
  void PostAfter(std::chrono::nanoseconds delay, absl::AnyInvocable<void()> task);

  WebThread& thread_;
  ServingCore& core_;
  std::unique_ptr<ByteStream> stream_;
  TimePoint deadline_ = TimePoint::max();
  std::atomic<bool> is_aborted_ = false;

 private:
  const std::list<WebConnection*>::iterator list_entry_;
};

void ServeHttp(WebThread& thread, std::unique_ptr<ByteStream> stream);

// A request for a WebSocket that has been admitted.
struct Upgrade {
  http::request<http::buffer_body> request;
  std::unique_ptr<SocketHandler> handler;
  std::unique_ptr<CallAdmission> admission;
  std::string authorization;
  std::string certificate;
  AnswerCounters& answers;
};

void ServeWebSocket(WebThread& thread, std::unique_ptr<ByteStream> stream, Upgrade upgrade);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_HTTP_CONNECTION_H_
