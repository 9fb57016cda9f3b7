#include "gruve/monitor/http_server.h"

#include <netdb.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <set>
#include <system_error>
#include <thread>
#include <tuple>
#include <vector>

#include "event2/buffer.h"
#include "event2/event.h"
#include "event2/http.h"
#include "event2/listener.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::StatusOr<evconnlistener*> ListenAt(const std::string& host, const std::string& port,
                                         event_base& events) {
  const addrinfo wanted = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found); error != 0) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);
  // If a name such as localhost has several addresses, prefer IPv4, which most clients try.
  const addrinfo* chosen = found;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
  evconnlistener* listener = evconnlistener_new_bind(
      &events, nullptr, nullptr, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
      /*backlog=*/-1, chosen->ai_addr, static_cast<int>(chosen->ai_addrlen));
  if (listener != nullptr) return listener;
  // As with gRPC, "[::]" is every address, also on a machine without IPv6.
  if (errno == EAFNOSUPPORT && host == "::") return ListenAt("0.0.0.0", port, events);
  return absl::UnavailableError(std::generic_category().message(errno));
}

int PortOf(evconnlistener& listener) {
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  getsockname(evconnlistener_get_fd(&listener), reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.ss_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(&bound)->sin6_port
                                           : reinterpret_cast<sockaddr_in*>(&bound)->sin_port);
}

// libevent has no limit on connections. Refusing new ones would let idle ones shut out the probes,
// so this closes those that have been silent longest.
void MakeRoomForAConnection(event_base& events) {
  // gRPC's limit on connections leaves enough file descriptors for these.
  constexpr int kMaxConnections = 64;
  using Waiting = std::tuple<time_t, suseconds_t, int>;
  // Only a connection has an event with a time-out, and it may have two.
  const auto note = [](const event_base*, const event* each, void* all) {
    if (timeval end{}; event_get_fd(each) >= 0 && event_pending(each, EV_TIMEOUT, &end) != 0) {
      static_cast<std::vector<Waiting>*>(all)->emplace_back(end.tv_sec, end.tv_usec,
                                                            event_get_fd(each));
    }
    return 0;
  };
  std::vector<Waiting> waiting;
  event_base_foreach_event(&events, note, &waiting);
  std::ranges::sort(waiting, std::greater<>());
  std::set<int> kept;
  for (const auto& [seconds, microseconds, socket] : waiting) {
    if (std::ssize(kept) + 1 < kMaxConnections) kept.insert(socket);
    if (!kept.contains(socket)) shutdown(socket, SHUT_RDWR);
  }
}

class LibeventServer final : public HttpServer {
 public:
  explicit LibeventServer(Handler handler) : handler_(std::move(handler)) {}

  ~LibeventServer() override {
    if (thread_.joinable()) {
      eventfd_write(stop_, 1);
      thread_.join();
    }
    if (http_ != nullptr) evhttp_free(http_);
    if (events_ != nullptr) event_base_free(events_);
    if (stop_ >= 0) close(stop_);
  }

  absl::Status Listen(const HostPort& address) {
    constexpr int kIdleSeconds = 10;
    constexpr int kMaxRequestBytes = 16 << 10;
    if (stop_ < 0 || http_ == nullptr) return TooLarge("there are too many open files");
    GRUVE_ASSIGN_OR_RETURN(evconnlistener* const listener,
                           ListenAt(address.host, std::to_string(address.port), *events_));
    port_ = PortOf(*listener);
    evhttp_bind_listener(http_, listener);
    // Without this pause, the accept loop would spin when the process runs out of file descriptors.
    evconnlistener_set_error_cb(listener, [](evconnlistener*, void*) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    });
    evhttp_set_timeout(http_, kIdleSeconds);
    evhttp_set_max_headers_size(http_, kMaxRequestBytes);
    evhttp_set_max_body_size(http_, kMaxRequestBytes);
    const auto on_accept = [](event_base* events, void*) -> bufferevent* {
      MakeRoomForAConnection(*events);
      return nullptr;
    };
    evhttp_set_bevcb(http_, on_accept, nullptr);
    evhttp_set_gencb(http_, Answer, &handler_);
    const auto stop = [](int, int16_t, void* events) {
      event_base_loopbreak(static_cast<event_base*>(events));
    };
    event_base_once(events_, stop_, EV_READ, stop, events_, nullptr);
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "gruve-http");
      event_base_dispatch(events_);
    });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  static void Answer(evhttp_request* request, void* handler) {
    const evhttp_cmd_type method = evhttp_request_get_command(request);
    const char* path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const HttpReply reply = method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD
                                ? (*static_cast<Handler*>(handler))(path != nullptr ? path : "")
                                : HttpReply{HTTP_BADMETHOD, "expected GET or HEAD\n"};
    evkeyvalq* headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", reply.content_type);
    evhttp_add_header(headers, "Allow", "GET, HEAD");
    evhttp_add_header(headers, "Connection", "close");
    if (method != EVHTTP_REQ_HEAD) {
      evbuffer_add(evhttp_request_get_output_buffer(request), reply.body.data(), reply.body.size());
    }
    evhttp_send_reply(request, reply.status, nullptr, nullptr);
  }

  Handler handler_;
  const int stop_ = eventfd(0, EFD_CLOEXEC);
  event_base* const events_ = event_base_new();
  evhttp* const http_ = events_ != nullptr ? evhttp_new(events_) : nullptr;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const HostPort& address,
                                                              Handler handler) {
  // libevent would otherwise log what clients send.
  event_set_log_callback([](int, const char*) {});
  auto server = std::make_unique<LibeventServer>(std::move(handler));
  GRUVE_RETURN_IF_ERROR(
      Within("cannot listen for HTTP on " + Quoted(address.ToString()), server->Listen(address)));
  return server;
}

}  // namespace gruve
