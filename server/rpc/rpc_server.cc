#include "gruve/rpc/rpc_server.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "gruve/proto/convert.h"
#include "gruve/rpc/grpc_calls.h"
#include "gruve/rpc/loneliness.h"

namespace gruve {
namespace {

// Handles one event. False if none came by `deadline`, or the queue has shut down.
bool HandleEvent(grpc::ServerCompletionQueue& queue, gpr_timespec deadline, Worker& worker) {
  void* tag = nullptr;
  bool ok = false;
  if (queue.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return false;
  static_cast<Completion*>(tag)->Complete(ok, worker);
  return true;
}

// Waking a core that has gone to sleep takes as long as a step. So while requests follow their
// answers closely, as when a file is streamed, this watches for a moment before it sleeps.
class EventWaiter {
 public:
  bool HandleNext(grpc::ServerCompletionQueue& queue, Worker& worker) {
    const auto start = std::chrono::steady_clock::now();
    const auto is_soon = [&] { return std::chrono::steady_clock::now() - start < kMoment; };
    while (quick_in_a_row_ >= kQuickToWatch && is_soon()) {
      if (HandleEvent(queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), worker)) return true;
      std::this_thread::yield();
    }
    const bool handled = HandleEvent(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), worker);
    quick_in_a_row_ = is_soon() ? std::min(quick_in_a_row_ + 1, kQuickToWatch) : 0;
    return handled;
  }

 private:
  static constexpr std::chrono::microseconds kMoment{200};
  // One request makes up to three events in quick succession by itself.
  static constexpr int kQuickToWatch = 4;

  int quick_in_a_row_ = 0;
};

// Takes every event that is ready before each batch, so batches grow with the load.
void ServeQueue(grpc::ServerCompletionQueue& queue, SessionTable& sessions, BulkPool& bulk) {
  // Under a flood, work must still get its turn.
  constexpr int kMostEventsBetweenBatches = 1024;
  pthread_setname_np(pthread_self(), "gruve-worker");
  Worker worker(sessions, bulk);
  Loneliness loneliness;
  for (EventWaiter waiter; waiter.HandleNext(queue, worker);) {
    if (worker.has_work() && !loneliness.ShouldLook()) worker.RunAll();
    while (worker.has_work()) {
      const int64_t scheduled = worker.scheduled_count();
      for (int events = 0; events < kMostEventsBetweenBatches; ++events) {
        if (!HandleEvent(queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), worker)) break;
      }
      if (worker.scheduled_count() != scheduled) loneliness.FoundCompany();
      worker.RunNext();
    }
  }
}

void Configure(grpc::ServerBuilder& builder) {
  constexpr int kKeepaliveMs = 30'000;
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // gRPC inflates a message before it checks its size, and floats hardly compress.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // Otherwise a second server shares the port without a word, and gets half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A peer that vanishes is noticed, and one that pings is not punished for it.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(std::vector<Method> methods, int64_t max_queued_bytes)
      : methods_(std::move(methods)), registry_(max_queued_bytes) {}

  absl::Status Start(const Options& options, SessionTable& sessions, BulkPool& bulk) {
    grpc::ServerBuilder builder;
    Configure(builder);
    builder.AddListeningPort(options.address, grpc::InsecureServerCredentials(), &port_);
    std::vector<Endpoint> endpoints;
    for (const Method& method : methods_) {
      RawService& service = services_[method.descriptor->service()];
      endpoints.push_back({&method, &service, service.Add(method), nullptr, &registry_});
    }
    for (auto& [descriptor, service] : services_) builder.RegisterService(&service);
    for (int index = 0; index < options.threads; ++index)
      queues_.push_back(builder.AddCompletionQueue());
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", Quoted(options.address),
                       ": the port is in use or not permitted, or the host is not this machine"));
    }
    for (const auto& queue : queues_) {
      for (Endpoint endpoint : endpoints) {
        endpoint.queue = queue.get();
        (endpoint.method->handle ? ListenForUnaryCall : ListenForStreamCall)(endpoint);
      }
      threads_.emplace_back(ServeQueue, std::ref(*queue), std::ref(sessions), std::ref(bulk));
    }
    return absl::OkStatus();
  }

  // The order is gRPC's: the server, then the queues, which are then drained.
  ~GrpcServer() override { Stop(); }

  void Stop() override {
    if (std::exchange(stopped_, true)) return;
    BeginDrain();
    DrainStreams(registry_);
    if (server_ != nullptr) ShutDownServer();
    for (const auto& queue : queues_) queue->Shutdown();
    for (std::thread& thread : threads_) thread.join();
    void* tag = nullptr;
    bool ok = false;
    for (const auto& queue : queues_) {
      while (threads_.empty() && queue->Next(&tag, &ok)) {
      }
    }
  }

  int port() const override { return port_; }
  bool ready() const override { return ready_; }
  RpcCounts Counts() override { return {.queued_bytes = registry_.queued_bytes}; }
  std::vector<std::string> Warnings() const override { return {}; }
  absl::StatusOr<bool> RefreshTokens() override { return false; }
  void BeginDrain() override { ready_ = false; }

 private:
  void ShutDownServer() {
    // Under the 10 seconds after which Docker kills.
    constexpr auto kGrace = std::chrono::seconds(8);
    constexpr auto kLinger = std::chrono::milliseconds(200);
    const std::future<void> stopped = std::async(
        std::launch::async, [&] { server_->Shutdown(std::chrono::system_clock::now() + kGrace); });
    // gRPC also waits for idle clients to acknowledge, which they do only when they next poll.
    for (bool was_idle = false; stopped.wait_for(kLinger) == std::future_status::timeout;) {
      const bool is_idle = registry_.queued_bytes == 0;
      if (is_idle && was_idle) grpc_server_cancel_all_calls(server_->c_server());
      was_idle = is_idle;
    }
  }

  const std::vector<Method> methods_;
  CallRegistry registry_;
  std::map<const google::protobuf::ServiceDescriptor*, RawService> services_;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  int port_ = 0;
  std::atomic<bool> ready_ = true;
  bool stopped_ = false;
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
  auto server = std::make_unique<GrpcServer>(std::move(methods), options.max_queued_bytes > 0
                                                                     ? options.max_queued_bytes
                                                                     : int64_t{2} << 30);
  GRUVE_RETURN_IF_ERROR(server->Start(options, sessions, bulk));
  return server;
}

}  // namespace gruve
