#include "gruve/transport/http/web_server.h"

#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>

#include "gruve/log/log.h"
#include "gruve/tensor/status.h"
#include "gruve/transport/http/connection.h"

namespace gruve {
namespace {

// Returns null without TLS.
absl::StatusOr<std::shared_ptr<asio::ssl::context>> TlsContextFor(const TlsFiles& tls) {
  if (tls.key.empty()) return nullptr;
  try {
    auto context = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
    context->use_certificate_chain(asio::buffer(tls.certificate_chain));
    context->use_private_key(asio::buffer(tls.key), asio::ssl::context::pem);
    if (tls.client_authorities.empty()) return context;
    // The handshake only asks for a certificate. Each request requires it, so probes need none.
    context->add_certificate_authority(asio::buffer(tls.client_authorities));
    context->set_verify_mode(asio::ssl::verify_peer);
    // Without this, OpenSSL fails a client that resumes its TLS session, as browsers do.
    constexpr std::array<unsigned char, 1> kSessionContext = {1};
    SSL_CTX_set_session_id_context(context->native_handle(), kSessionContext.data(), 1);
    return context;
  } catch (const boost::system::system_error& error) {
    return Invalid("cannot use the TLS files for the web port: ", error.what());
  }
}

// The TLS context for new connections. OpenSSL keeps an earlier one alive while connections use it.
// Not thread-safe.
class CurrentTlsContext {
 public:
  explicit CurrentTlsContext(const TlsWatcher& tls) : tls_(tls) {}

  // After an error, the earlier context stays in use.
  absl::Status Update() {
    const std::shared_ptr<const TlsFiles> files = tls_.Current();
    if (std::exchange(files_, files) == files) return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(context_, TlsContextFor(*files));
    return absl::OkStatus();
  }
  const std::shared_ptr<asio::ssl::context>& get() const { return context_; }

 private:
  const TlsWatcher& tls_;
  std::shared_ptr<const TlsFiles> files_;
  std::shared_ptr<asio::ssl::context> context_;
};

// An io_context and its connections, as the source of one worker thread's events.
class WebEvents final : public EventSource {
 public:
  explicit WebEvents(const WebServices& services) : thread_{services} {
    CheckTimes();
    worker_thread_ = &services.core.StartWorker(*this);
  }

  // Thread-safe.
  void Serve(OwnedDescriptor socket, const std::shared_ptr<asio::ssl::context>& tls) {
    asio::post(thread_.io, [this, socket = std::move(socket), tls]() mutable {
      ServeHttp(thread_, std::make_unique<ByteStream>(thread_.io, std::move(socket), tls.get()));
    });
  }
  void Stop() { worker_thread_->Stop(); }

 private:
  bool HandleEvent(bool wait, Worker& worker) override {
    thread_.worker = &worker;
    return (wait ? thread_.io.run_one() : thread_.io.poll_one()) > 0;
  }
  void Wake() override {
    asio::post(thread_.io, [this] { thread_.worker->mailbox()->Deliver(*thread_.worker); });
  }

  int64_t open_calls() const override { return std::ssize(thread_.connections); }
  void NoteDrain() override {
    // This is below the 10 seconds after which Docker kills a container.
    constexpr std::chrono::seconds kGrace(7);
    if (!thread_.services.core.is_shutting_down()) return;
    end_of_grace_ = std::min(end_of_grace_, ByteStream::Clock::now() + kGrace);
    for (WebConnection* connection : thread_.connections) connection->NoteShutdown();
  }
  void CancelStalledCalls(TimePoint now) override {
    constexpr std::chrono::seconds kMinStallTime(2);
    for (WebConnection* connection : thread_.connections) {
      connection->AbortIfStalled(now, kMinStallTime);
    }
  }
  bool CanClose() const override { return thread_.connections.empty(); }
  // The io_context stops when it has nothing left to wait for.
  void Close() override {
    is_closed_ = true;
    timer_.cancel();
  }

  // One timer for all connections costs less than one for each read and write.
  void CheckTimes() {
    if (is_closed_) return;
    const TimePoint now = ByteStream::Clock::now();
    for (WebConnection* connection : thread_.connections) {
      now < end_of_grace_ ? connection->CheckTime(now) : connection->Abort();
    }
    timer_.expires_after(std::chrono::seconds(1));
    timer_.async_wait([this](ErrorCode /*error*/) { CheckTimes(); });
  }

  WebThread thread_;
  asio::steady_timer timer_{thread_.io};
  TimePoint end_of_grace_ = TimePoint::max();
  bool is_closed_ = false;
  WorkerThread* worker_thread_ = nullptr;
};

class WebServerImpl final : public WebServer {
 public:
  WebServerImpl(WebServices services, CurrentTlsContext tls, int threads, ListeningSockets sockets)
      : services_(std::move(services)), tls_(std::move(tls)) {
    for (const Route& route : services_.routes) {
      services_.answers.push_back(&services_.core.AnswersOf({"web", route.name}));
    }
    for (int index = 0; index < threads; ++index) events_.emplace_back(services_);
    services_.acceptor.Open(std::move(sockets), [this, count = size_t{0}](int socket) mutable {
      if (const absl::Status status = tls_.Update(); !status.ok()) {
        LogError(std::string(status.message()));
      }
      events_[count++ % events_.size()].Serve(OwnedDescriptor(socket), tls_.get());
    });
  }
  ~WebServerImpl() override { Stop(); }

  void Stop() override {
    if (std::exchange(has_stopped_, true)) return;
    services_.acceptor.Close();
    services_.core.BeginShutdown();
    for (WebEvents& events : events_) events.Stop();
  }

 private:
  WebServices services_;
  // Only the accepting thread uses it.
  CurrentTlsContext tls_;
  std::deque<WebEvents> events_;
  bool has_stopped_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WebServer>> WebServer::Start(std::vector<Route> routes, int threads,
                                                            const TlsWatcher& tls, SitePolicy sites,
                                                            ListeningSockets sockets,
                                                            ConnectionAcceptor& acceptor,
                                                            ServingCore& core) {
  CurrentTlsContext context(tls);
  GRUVE_RETURN_IF_ERROR(context.Update());
  return std::make_unique<WebServerImpl>(
      WebServices{std::move(routes), {}, std::move(sites), core, acceptor}, std::move(context),
      threads, std::move(sockets));
}

}  // namespace gruve
