#include "gruve/transport/grpc/grpc_server.h"

#include <chrono>
#include <deque>
#include <future>
#include <map>

#include "absl/synchronization/mutex.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "gruve/proto/convert.h"
#include "gruve/transport/grpc/call_queue.h"
#include "gruve/transport/grpc/reflection.h"
#include "gruve/transport/grpc/tls_credentials.h"

namespace gruve {
namespace {

void Configure(grpc::ServerBuilder& builder, int64_t max_queued_bytes) {
  constexpr int kKeepaliveMs = 30'000;
  constexpr int kHandshakeMs = 20'000;
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // gRPC decompresses a message before it checks its size, and floats hardly compress.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // Left to itself, gRPC widens each call's window to tens of megabytes, and buffers that much for
  // a call that the server has stopped reading.
  constexpr int kWindowBytes = 512 << 10;
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  // This bounds the messages that are still arriving, whose size gRPC checks only at their end.
  // Past it, gRPC ends calls with RESOURCE_EXHAUSTED.
  constexpr int64_t kBytesForConnections = 64 << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(max_queued_bytes + kBytesForConnections));
  // Keep-alive pings detect a peer that vanishes, and clients may ping as often as they like.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMs);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

class GrpcServerImpl final : public GrpcServer {
 public:
  GrpcServerImpl(std::vector<Method> methods, ConnectionAcceptor& acceptor, ServingCore& core)
      : methods_(std::move(methods)), acceptor_(acceptor), core_(core) {}
  ~GrpcServerImpl() override { Stop(); }

  absl::Status Start(int threads, const TlsWatcher& tls, ListeningSockets sockets) {
    grpc::ServerBuilder builder;
    Configure(builder, core_.budget().limit());
    credentials_ = ServerCredentialsFor(tls);
    connections_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_);
    std::vector<Endpoint> endpoints;
    for (const Method& method : methods_) {
      const auto* descriptor = method.descriptor->service();
      RawService& service = services_[descriptor];
      AnswerCounters& answers =
          core_.AnswersOf({descriptor->full_name(), method.descriptor->name()});
      endpoints.push_back({&method, &service, service.Add(method), &answers, &core_, &acceptor_});
    }
    for (auto& [descriptor, service] : services_) builder.RegisterService(&service);
    for (int index = 0; index < threads; ++index)
      queues_.emplace_back(builder.AddCompletionQueue());
    server_ = builder.BuildAndStart();
    // Even if the server did not start, each queue needs a thread to shut it down.
    if (server_ == nullptr) endpoints.clear();
    for (CallQueue& queue : queues_) queue.Start(endpoints, core_);
    if (server_ == nullptr) return absl::InternalError("gRPC did not start");
    acceptor_.Open(std::move(sockets), [this](int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.fd = socket;
      connections_->HandleNewConnection(&connection);
    });
    upload_watcher_ = std::thread([this, stopped = stopped_.get_future()] {
      while (stopped.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
        for (CallQueue& queue : queues_) queue.EndStalledUploads(std::chrono::steady_clock::now());
      }
    });
    return absl::OkStatus();
  }

  // gRPC requires this order: shut down the server, then the queues, and then drain the queues.
  void Stop() override {
    if (std::exchange(has_stopped_, true)) return;
    acceptor_.Close();
    core_.BeginShutdown();
    if (server_ != nullptr) ShutDownServer();
    stopped_.set_value();
    if (upload_watcher_.joinable()) upload_watcher_.join();
    for (CallQueue& queue : queues_) queue.Stop();
  }

 private:
  void ShutDownServer() {
    // This is below the 10 seconds after which Docker kills a container.
    constexpr auto kGrace = std::chrono::seconds(8);
    constexpr auto kLinger = std::chrono::milliseconds(200);
    const std::future<void> stopped = std::async(
        std::launch::async, [&] { server_->Shutdown(std::chrono::system_clock::now() + kGrace); });
    // gRPC also waits for idle clients to acknowledge the shutdown, which they do only when they
    // next poll. So once no call is open, the connections are cut.
    for (bool was_idle = false; stopped.wait_for(kLinger) == std::future_status::timeout;) {
      const bool is_idle = core_.open_user_streams() == 0;
      if (is_idle && was_idle) grpc_server_cancel_all_calls(server_->c_server());
      was_idle = is_idle;
    }
  }

  const std::vector<Method> methods_;
  ConnectionAcceptor& acceptor_;
  ServingCore& core_;
  bool has_stopped_ = false;
  std::map<const google::protobuf::ServiceDescriptor*, RawService> services_;
  std::deque<CallQueue> queues_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> connections_;
  std::unique_ptr<grpc::Server> server_;
  std::promise<void> stopped_;
  std::thread upload_watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(std::vector<Method> methods,
                                                              int threads, const TlsWatcher& tls,
                                                              ListeningSockets sockets,
                                                              ConnectionAcceptor& acceptor,
                                                              ServingCore& core) {
  // Debian's Abseil is built with deadlock detection, which slows each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // The libraries would log what clients send. Whatever matters comes back as a status.
  google::protobuf::SetLogHandler(nullptr);
  if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
  AddReflection(methods);
  auto server = std::make_unique<GrpcServerImpl>(std::move(methods), acceptor, core);
  GRUVE_RETURN_IF_ERROR(server->Start(threads, tls, std::move(sockets)));
  return server;
}

}  // namespace gruve
