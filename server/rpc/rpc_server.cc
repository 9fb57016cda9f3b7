#include "gruve/rpc/rpc_server.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <future>
#include <map>

#include "absl/synchronization/mutex.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "gruve/access/tls_files.h"
#include "gruve/proto/convert.h"
#include "gruve/rpc/queue_thread.h"
#include "gruve/rpc/reflection.h"

namespace gruve {
namespace {

void Configure(grpc::ServerBuilder& builder, int64_t max_queued_bytes) {
  constexpr int kKeepaliveMs = 30'000;
  constexpr int kHandshakeMs = 20'000;
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // gRPC inflates a message before it checks its size, and floats hardly compress.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // This bounds the messages that are still arriving, whose size gRPC checks only at their end.
  // Near it gRPC narrows its windows, and past it ends calls with RESOURCE_EXHAUSTED.
  constexpr int64_t kBytesForConnections = 64 << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(max_queued_bytes + kBytesForConnections));
  // A peer that vanishes is noticed, and one that pings is not punished for it.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMs);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const TlsFiles& tls) {
  if (tls.key.empty()) return grpc::InsecureServerCredentials();
  // A certificate is asked for here, and required of each call, so that probes need none.
  grpc::SslServerCredentialsOptions options(tls.client_authorities.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_authorities;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate_chain});
  return grpc::SslServerCredentials(options);
}

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(const Options& options, std::vector<Method> methods, ListeningSockets sockets,
             std::unique_ptr<Guard> guard)
      : methods_(std::move(methods)),
        answers_(methods_.size()),
        port_(sockets.port),
        guard_(std::move(guard)),
        doorway_(std::move(sockets), options.max_connections),
        budget_(options.max_queued_bytes > 0 ? options.max_queued_bytes : DefaultQueuedBytes(),
                [this] { CancelStalledCalls(); }),
        registry_{*guard_, doorway_, budget_, options.max_streams} {}
  ~GrpcServer() override { Stop(); }

  absl::Status Start(int threads, const TlsFiles& tls, SessionTable& sessions, BulkPool& bulk) {
    warnings_ = guard_->Warnings();
    warnings_.insert(warnings_.end(), tls.warnings.begin(), tls.warnings.end());
    grpc::ServerBuilder builder;
    Configure(builder, budget_.limit());
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        CredentialsFor(tls));
    std::vector<Endpoint> endpoints;
    for (const Method& method : methods_) {
      RawService& service = services_[method.descriptor->service()];
      endpoints.push_back(
          {&method, &service, service.Add(method), &answers_[endpoints.size()], &registry_});
    }
    for (auto& [descriptor, service] : services_) builder.RegisterService(&service);
    for (int index = 0; index < threads; ++index) {
      threads_.emplace_back(builder.AddCompletionQueue(), sessions, bulk);
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) endpoints.clear();
    for (QueueThread& thread : threads_) thread.Start(endpoints);
    if (server_ == nullptr) return absl::InternalError("gRPC did not start");
    doorway_.Open([this](int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.fd = socket;
      acceptor_->HandleNewConnection(&connection);
    });
    upload_watcher_ = std::thread([this, stopped = stopped_.get_future()] {
      while (stopped.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
        EndStalledUploads();
      }
    });
    return absl::OkStatus();
  }

  int port() const override { return port_; }
  bool ready() const override { return registry_.ready; }
  std::vector<std::string> Warnings() const override { return warnings_; }
  void RefreshTokens() override { guard_->RefreshTokens(); }

  RpcCounts Counts() override {
    RpcCounts counts = {.refused_connections = doorway_.refused(),
                        .connections = doorway_.CountConnections(),
                        .streams = registry_.streams + registry_.anonymous_streams,
                        .queued_bytes = budget_.used(),
                        .max_queued_bytes = budget_.limit()};
    for (size_t index = 0; index < methods_.size(); ++index) {
      const auto& method = *methods_[index].descriptor;
      counts.methods.push_back({method.service()->full_name(), method.name()});
      std::ranges::transform(answers_[index], counts.methods.back().answers.begin(),
                             &Counter::value);
    }
    return counts;
  }

  void BeginDrain() override {
    registry_.ready = false;
    for (QueueThread& thread : threads_) thread.VisitCalls(&OpenCall::NoteDrain);
  }

  // The order is gRPC's: the server, then the queues, which are then drained.
  void Stop() override {
    registry_.ready = false;
    if (registry_.stopping.exchange(true)) return;
    doorway_.Close();
    BeginDrain();
    if (server_ != nullptr) ShutDownServer();
    stopped_.set_value();
    if (upload_watcher_.joinable()) upload_watcher_.join();
    for (QueueThread& thread : threads_) thread.Stop();
  }

 private:
  void EndStalledUploads() {
    const auto now = OpenCall::Clock::now();
    for (QueueThread& thread : threads_) {
      thread.VisitCalls([now](OpenCall& call) { call.EndIfUploadStalled(now); });
    }
  }

  // Replies that nobody reads must not keep others out.
  void CancelStalledCalls() {
    const auto now = OpenCall::Clock::now();
    auto due = next_stall_check_.load();
    if (now < due ||
        !next_stall_check_.compare_exchange_strong(due, now + std::chrono::seconds(1))) {
      return;
    }
    for (QueueThread& thread : threads_) {
      thread.VisitCalls([now](OpenCall& call) { call.CancelIfStalled(now); });
    }
  }

  void ShutDownServer() {
    // Under the 10 seconds after which Docker kills.
    constexpr auto kGrace = std::chrono::seconds(8);
    constexpr auto kLinger = std::chrono::milliseconds(200);
    const std::future<void> stopped = std::async(
        std::launch::async, [&] { server_->Shutdown(std::chrono::system_clock::now() + kGrace); });
    // gRPC also waits for idle clients to acknowledge, which they do only when they next poll.
    for (bool was_idle = false; stopped.wait_for(kLinger) == std::future_status::timeout;) {
      const bool is_idle = registry_.streams == 0;
      if (is_idle && was_idle) grpc_server_cancel_all_calls(server_->c_server());
      was_idle = is_idle;
    }
  }

  const std::vector<Method> methods_;
  std::vector<AnswerCounters> answers_;
  const int port_;
  const std::unique_ptr<Guard> guard_;
  std::vector<std::string> warnings_;
  Doorway doorway_;
  ByteBudget budget_;
  CallRegistry registry_;
  std::atomic<OpenCall::Clock::time_point> next_stall_check_;
  std::map<const google::protobuf::ServiceDescriptor*, RawService> services_;
  std::deque<QueueThread> threads_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::promise<void> stopped_;
  std::thread upload_watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const Options& options,
                                                            std::vector<Method> methods,
                                                            SessionTable& sessions,
                                                            BulkPool& bulk) {
  // Debian's Abseil is built to track the order of all locks, at a cost to each of gRPC's.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // The libraries would log what clients send. Whatever matters comes back as a status.
  google::protobuf::SetLogHandler(nullptr);
  if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
  GRUVE_ASSIGN_OR_RETURN(const TlsFiles tls, ReadTlsFiles(options.access));
  GRUVE_ASSIGN_OR_RETURN(ListeningSockets sockets, ListenOn(options.address));
  GRUVE_ASSIGN_OR_RETURN(auto guard, Guard::Open(options.access, sockets.is_loopback));
  AddReflection(methods);
  auto server = std::make_unique<GrpcServer>(options, std::move(methods), std::move(sockets),
                                             std::move(guard));
  GRUVE_RETURN_IF_ERROR(server->Start(options.threads, tls, sessions, bulk));
  return server;
}

}  // namespace gruve
