// An HTTP/1.1 connection, whose requests go to their routes one at a time.

#include <poll.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <boost/beast/websocket/rfc6455.hpp>

#include "gruve/api/common/routing.h"
#include "gruve/base/out_of_memory.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"
#include "gruve/transport/http/connection.h"

namespace gruve {
namespace {

constexpr int kMaxHeadBytes = 32 << 10;

absl::Status BodyTooLargeError() {
  return TooLarge("the body is above the limit of ", kMaxMessageBytes, " bytes");
}

// Returns nothing if the error is not the client's fault, or if it cannot be told.
std::optional<WebResponse> ResponseToReadError(ErrorCode error) {
  if (error == http::error::header_limit) {
    return WebResponse::Error(
        TooLarge("the URL and the headers are above the limit of ", kMaxHeadBytes, " bytes"), 431);
  }
  if (error == http::error::body_limit) return WebResponse::Error(BodyTooLargeError());
  if (error == http::error::end_of_stream ||
      error.category() != make_error_code(http::error::bad_value).category()) {
    return std::nullopt;
  }
  return WebResponse::Error(Invalid("the request is not valid HTTP/1.1: ", error.message()));
}

class HttpConnection final : public WebConnection,
                             public WebCall,
                             public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(WebThread& thread, std::unique_ptr<ByteStream> stream)
      : WebConnection(thread, std::move(stream)) {}

  void Start() {
    SetDeadline(kPatience);
    stream_->Handshake([self = shared_from_this()](ErrorCode error) {
      if (error) return;
      self->certificate_ = self->stream_->PeerCertificate();
      self->AwaitRequest();
    });
  }

  void NoteShutdown() override {
    if (phase_ == Phase::kIdle || phase_ == Phase::kLingering) Abort();
  }

  uint64_t owner() const override { return request_->admission->owner(); }
  std::string_view Header(std::string_view name) const override { return message()[name]; }
  bool server_is_ready() const override { return core_.is_ready(); }
  absl::Status CheckWanted() const override { return CheckClientIsThere(); }
  absl::Status Reserve(int64_t bytes) override { return request_->reserved->Add(bytes); }
  TimePoint began_at() const override { return request_->began_at; }
  bool RunLater(std::chrono::nanoseconds delay, const std::function<void()>& task) override {
    PostAfter(delay, task);
    return true;
  }
  const WebTarget& target() const override { return request_->match.target; }
  std::string_view body() const override { return request_->body; }

  void Respond(WebResponse response) override {
    PostAfter({}, [self = std::move(while_handled_), response = std::move(response)]() mutable {
      self->Send(std::move(response));
    });
  }

 private:
  enum class Phase : uint8_t { kIdle, kReading, kHandling, kSending, kLingering };

  struct Request {
    explicit Request(ServingCore& core)
        : admission(std::make_unique<CallAdmission>(core)), reserved(admission->byte_account()) {}

    TimePoint began_at = ByteStream::Clock::now();
    http::request_parser<http::buffer_body> parser;
    RouteMatch match;
    std::unique_ptr<CallAdmission> admission;
    // An error that the route's `refuse` is to give.
    absl::Status refusal;
    std::optional<Reservation> reserved;
    std::string body;
    http::response<http::string_body> response;
  };

  const http::request<http::buffer_body>& message() const { return request_->parser.get(); }
  const Route& route() const { return *request_->match.route; }
  AnswerCounters& answers() const {
    return *thread_.services.answers[&route() - thread_.services.routes.data()];
  }

  void AwaitRequest() {
    request_.reset();
    phase_ = Phase::kIdle;
    if (core_.is_shutting_down()) return;
    if (input_.size() > 0) return ReadHead();
    constexpr size_t kUsualRequestBytes = 4 << 10;
    if (input_.capacity() > kUsualRequestBytes) input_.shrink_to_fit();
    SetDeadline(kMaxIdleTime);
    stream_->async_read_some(input_.prepare(kUsualRequestBytes),
                             [self = shared_from_this()](ErrorCode error, size_t count) {
                               self->input_.commit(count);
                               if (!error) self->ReadHead();
                             });
  }

  void ReadHead() {
    constexpr char kTlsHandshake = 0x16;
    phase_ = Phase::kReading;
    SetDeadline(kPatience);
    http::request_parser<http::buffer_body>& parser = request_.emplace(core_).parser;
    const std::string_view start(static_cast<const char*>(input_.data().data()), input_.size());
    if (start.starts_with(kTlsHandshake)) {
      return Send(WebResponse::Error(Invalid("this port has no TLS, so use http://")));
    }
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(kMaxMessageBytes);
    http::async_read_header(*stream_, input_, parser,
                            [self = shared_from_this()](ErrorCode error, size_t /*count*/) {
                              if (error) return self->FailToRead(error);
                              if (auto response = self->Admit()) self->Send(*std::move(response));
                            });
  }

  void FailToRead(ErrorCode error) {
    std::optional<WebResponse> response = ResponseToReadError(error);
    if (is_late_) {
      response = WebResponse::Error(absl::DeadlineExceededError("the request came too slowly"));
    }
    if (response) Send(*std::move(response));
  }

  // Goes on with the request, or returns its response.
  std::optional<WebResponse> Admit() {
    const WebServices& services = thread_.services;
    const absl::Status site = services.sites.Check(Header("host"), Header("origin"));
    if (!site.ok()) return WebResponse::Error(site);
    if (message().method() == http::verb::options && services.sites.IsListed(Header("origin"))) {
      return PreflightResponse();
    }
    auto match = MatchRoute(services.routes, message().method_string(), message().target());
    if (auto* response = std::get_if<WebResponse>(&match)) return std::move(*response);
    request_->match = std::get<RouteMatch>(std::move(match));

    std::string authorization(Header("authorization"));
    if (authorization.empty() && route().accept_socket) {
      authorization = AuthorizationInProtocols(Header("sec-websocket-protocol"));
    }
    const absl::Status admitted = AdmitCaller(authorization);
    if (!admitted.ok()) return WebResponse::Error(admitted);
    if (route().accept_socket) return StartWebSocket(std::move(authorization));
    if (route().verb == "GET") {
      Handle();
      return std::nullopt;
    }
    return StartBody();
  }

  absl::Status AdmitCaller(std::string_view authorization) {
    CallAdmission& admission = *request_->admission;
    GRUVE_RETURN_IF_ERROR(admission.Authenticate({authorization, certificate_}, route().role));
    request_->reserved.emplace(admission.byte_account());
    // A full server still answers probes.
    if (route().role == RequiredRole::kAnyone) return absl::OkStatus();
    ConnectionAcceptor& acceptor = thread_.services.acceptor;
    absl::Status room =
        acceptor.AdmitCall(admission.owner(), [this] { return PeerOf(stream_->descriptor()); });
    if (room.ok()) room = admission.CountStream();
    // A refused step is still read, to learn which sequence must not continue without it.
    if (room.ok() || !route().refuse || !admission.CountRefusedStream()) return room;
    request_->refusal = room;
    return absl::OkStatus();
  }

  WebResponse PreflightResponse() const {
    return {.headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                        {"Access-Control-Allow-Headers",
                         std::string(Header("access-control-request-headers"))},
                        {"Access-Control-Max-Age", "600"}}};
  }

  std::optional<WebResponse> StartWebSocket(std::string authorization) {
    if (!beast::websocket::is_upgrade(message()) || Header("sec-websocket-version") != "13" ||
        Header("sec-websocket-key").empty()) {
      WebResponse response = WebResponse::Error(Invalid("this path takes only a WebSocket"), 426);
      response.headers = {{"Upgrade", "websocket"}, {"Sec-WebSocket-Version", "13"}};
      return response;
    }
    if (input_.size() > 0 || !request_->parser.is_done()) {
      return WebResponse::Error(Invalid("data came before the WebSocket was accepted"));
    }
    absl::StatusOr<std::unique_ptr<SocketHandler>> handler = route().accept_socket(target());
    if (!handler.ok()) return WebResponse::Error(handler.status());
    ServeWebSocket(thread_, std::move(stream_),
                   {request_->parser.release(), *std::move(handler), std::move(request_->admission),
                    std::move(authorization), certificate_, answers()});
    return std::nullopt;
  }

  std::optional<WebResponse> StartBody() {
    if (request_->parser.content_length().value_or(0) > kMaxMessageBytes) {
      return WebResponse::Error(BodyTooLargeError());
    }
    for (const auto& [name, plain] :
         {std::pair("content-encoding", "identity"), std::pair("transfer-encoding", "chunked")}) {
      if (Header(name).empty() || beast::iequals(Header(name), plain)) continue;
      return WebResponse::Error(
          Unsupported(name, " ", Quoted(Header(name)), " is not supported; send it uncompressed"),
          415);
    }
    if (!beast::iequals(Header("expect"), "100-continue")) {
      ReadBody();
      return std::nullopt;
    }
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    stream_->async_write_some(asio::buffer(kContinue),
                              [self = shared_from_this()](ErrorCode error, size_t /*count*/) {
                                if (!error) self->ReadBody();
                              });
    return std::nullopt;
  }

  // The body counts against the server's limit as it arrives, and not by the length that it claims,
  // so a slow sender holds little of it.
  void ReadBody() {
    http::request_parser<http::buffer_body>& parser = request_->parser;
    std::string& body = request_->body;
    if (parser.is_done()) return Handle();
    deadline_ = DeadlineOfUpload(began_at(), std::ssize(body));
    const size_t room =
        std::min<size_t>(parser.content_length_remaining().value_or(kReadBytes), kReadBytes);
    // Beast reads no more than this buffer has room for.
    if (room > input_.capacity()) input_.reserve(room);
    if (const auto status = RefuseIfOutOfMemory([&] { body.resize(body.size() + room); });
        !status.ok()) {
      return Send(WebResponse::Error(status));
    }
    parser.get().body() = {.data = &body[body.size() - room], .size = room};
    http::async_read_some(*stream_, input_, parser,
                          [self = shared_from_this(), room](ErrorCode error, size_t /*count*/) {
                            self->OnBodyRead(room, error);
                          });
  }

  void OnBodyRead(size_t room, ErrorCode error) {
    const size_t unused = message().body().size;
    request_->body.resize(request_->body.size() - unused);
    if (error && error != http::error::need_buffer) return FailToRead(error);
    const absl::Status status = request_->parser.is_done()
                                    ? absl::OkStatus()
                                    : Reserve(static_cast<int64_t>(room - unused));
    if (!status.ok()) return Send(WebResponse::Error(status));
    ReadBody();
  }

  void Handle() {
    Worker& worker = *thread_.worker;
    absl::Status& refusal = request_->refusal;
    if (refusal.ok() && route().role != RequiredRole::kAnyone) {
      const CallAdmission& admission = *request_->admission;
      refusal = admission.AdmitRequest(
          std::ssize(body()), request_->reserved.emplace(admission.byte_account()), worker);
    }
    if (!refusal.ok() && !route().refuse) return Send(WebResponse::Error(refusal));
    phase_ = Phase::kHandling;
    SetDeadline(std::chrono::seconds(1));
    while_handled_ = shared_from_this();
    refusal.ok() ? route().handle(*this, worker) : route().refuse(*this, refusal, worker);
  }

  void OnDeadline() override {
    if (phase_ == Phase::kReading) {
      // This ends the read, and leaves a way to say why.
      is_late_ = true;
      shutdown(stream_->descriptor(), SHUT_RD);
      return;
    }
    // Nothing is read while a request runs, so this is how a client that has left is noticed.
    pollfd socket = {stream_->descriptor(), POLLRDHUP};
    if (phase_ != Phase::kHandling || poll(&socket, 1, /*timeout=*/0) > 0) return Abort();
    SetDeadline({});
  }

  void AddHeaders(const WebResponse& answer, http::response<http::string_body>& response) const {
    for (const auto& [name, value] : answer.headers) response.set(name, value);
    response.set(http::field::content_type, answer.content_type);
    response.set("X-Content-Type-Options", "nosniff");
    response.set(http::field::cache_control, "no-store");
    if (!thread_.services.sites.IsListed(Header("origin"))) return;
    response.set(http::field::access_control_allow_origin, Header("origin"));
    response.set(http::field::access_control_expose_headers, "*");
  }

  void Send(WebResponse answer) {
    phase_ = Phase::kSending;
    deadline_ = TimePoint::max();
    if (request_->match.route != nullptr) answers().Add(answer.code);
    std::string().swap(request_->body);
    request_->reserved->ReplaceWithReply(std::ssize(answer.body));
    http::response<http::string_body>& response = request_->response;
    response.version(message().version());
    response.result(answer.http_status);
    AddHeaders(answer, response);
    response.keep_alive(request_->parser.is_done() && message().keep_alive() && !is_late_ &&
                        !core_.is_shutting_down());
    response.content_length(answer.body.size());
    if (message().method() != http::verb::head) response.body() = std::move(answer.body);
    http::async_write(*stream_, response,
                      [self = shared_from_this()](ErrorCode error, size_t /*count*/) {
                        if (!error) self->OnSent();
                      });
  }

  void OnSent() {
    if (request_->response.keep_alive()) return AwaitRequest();
    request_.reset();
    phase_ = Phase::kLingering;
    SetDeadline(core_.is_shutting_down() ? std::chrono::seconds(0) : kPatience);
    stream_->Linger([self = shared_from_this()](ErrorCode /*error*/) {});
  }

  Phase phase_ = Phase::kIdle;
  bool is_late_ = false;
  std::string certificate_;
  beast::flat_buffer input_{kReadBytes + kMaxHeadBytes};
  std::optional<Request> request_;
  // It keeps the connection alive while a handler has the request.
  std::shared_ptr<HttpConnection> while_handled_;
};

}  // namespace

void ServeHttp(WebThread& thread, std::unique_ptr<ByteStream> stream) {
  std::make_shared<HttpConnection>(thread, std::move(stream))->Start();
}

}  // namespace gruve
