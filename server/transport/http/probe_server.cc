#include "gruve/transport/http/probe_server.h"

#include <pthread.h>

#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <thread>

#include "gruve/tensor/status.h"
#include "gruve/transport/http/connection.h"

namespace gruve {
namespace {

// One request and its reply. Its callbacks own it.
class ProbeConnection : public std::enable_shared_from_this<ProbeConnection> {
 public:
  ProbeConnection(asio::io_context& io, OwnedDescriptor socket)
      : stream_(io, std::move(socket), /*tls=*/nullptr), timer_(io, std::chrono::seconds(10)) {}

  void Start(const ProbeServer::Handler& handler) {
    timer_.async_wait([weak = weak_from_this()](ErrorCode /*error*/) {
      if (const auto self = weak.lock()) self->Abort();
    });
    parser_.header_limit(kMaxRequestBytes);
    http::async_read_header(
        stream_, input_, parser_, [self = shared_from_this(), &handler](ErrorCode error, size_t) {
          self->Send(error ? ProbeReply{400, error.message() + "\n"} : self->ReplyFrom(handler));
        });
  }

  void Abort() { stream_.Abort(); }

 private:
  static constexpr int kMaxRequestBytes = 16 << 10;

  ProbeReply ReplyFrom(const ProbeServer::Handler& handler) const {
    const http::verb verb = parser_.get().method();
    if (verb != http::verb::get && verb != http::verb::head) return {405, "expected GET or HEAD\n"};
    const std::string_view target = parser_.get().target();
    return handler(target.substr(0, target.find('?')));
  }

  void Send(ProbeReply reply) {
    response_.version(parser_.get().version());
    response_.result(reply.status);
    response_.set(http::field::content_type, reply.content_type);
    response_.set(http::field::allow, "GET, HEAD");
    response_.keep_alive(false);
    response_.content_length(reply.body.size());
    if (parser_.get().method() != http::verb::head) response_.body() = std::move(reply.body);
    http::async_write(stream_, response_, [self = shared_from_this()](ErrorCode, size_t) {
      self->stream_.Linger([self](ErrorCode /*error*/) {});
    });
  }

  ByteStream stream_;
  asio::steady_timer timer_;
  beast::flat_buffer input_{kMaxRequestBytes};
  http::request_parser<http::buffer_body> parser_;
  http::response<http::string_body> response_;
};

class ProbeServerImpl final : public ProbeServer {
 public:
  ProbeServerImpl(ListeningSockets sockets, Handler handler)
      : handler_(std::move(handler)), port_(sockets.port) {
    for (OwnedDescriptor& socket : sockets.sockets) {
      Accept(listeners_.emplace_back(io_, asio::ip::tcp::v6(), socket.Release()));
    }
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "gruve-http");
      io_.run();
    });
  }

  ~ProbeServerImpl() override {
    io_.stop();
    thread_.join();
  }

  int port() const override { return port_; }

 private:
  void Accept(asio::ip::tcp::acceptor& listener) {
    listener.async_accept([this, &listener](ErrorCode error, asio::ip::tcp::socket socket) {
      if (error) {
        // Without this pause, the loop would spin when the process runs out of file descriptors.
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      } else {
        Serve(OwnedDescriptor(socket.release()));
      }
      Accept(listener);
    });
  }

  // Refusing new connections would let idle ones shut out the probes, so this closes the oldest.
  void Serve(OwnedDescriptor socket) {
    // The limit on the other ports' connections leaves enough file descriptors for these.
    constexpr size_t kMaxConnections = 64;
    connections_.remove_if([](const auto& connection) { return connection.expired(); });
    if (connections_.size() == kMaxConnections) {
      connections_.front().lock()->Abort();
      connections_.pop_front();
    }
    const auto connection = std::make_shared<ProbeConnection>(io_, std::move(socket));
    connections_.push_back(connection);
    connection->Start(handler_);
  }

  const Handler handler_;
  const int port_;
  asio::io_context io_{/*concurrency_hint=*/1};
  std::list<asio::ip::tcp::acceptor> listeners_;
  std::list<std::weak_ptr<ProbeConnection>> connections_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ProbeServer>> ProbeServer::Start(const HostPort& address,
                                                                Handler handler) {
  absl::StatusOr<ListeningSockets> sockets = ListenOn(address);
  if (!sockets.ok()) return Within("--http-listen", sockets.status());
  return std::make_unique<ProbeServerImpl>(*std::move(sockets), std::move(handler));
}

}  // namespace gruve
