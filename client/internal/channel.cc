#include "gruve/client/internal/channel.h"

#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <utility>

#include "absl/strings/match.h"
#include "grpc/health/v1/health.pb.h"
#include "gruve/client/internal/credentials.h"
#include "gruve/client/internal/tls.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

using google::protobuf::MessageLite;
using Codec = grpc::SerializationTraits<MessageLite>;

constexpr char kServicePath[] = "/gruve.v1.Gruve/";
constexpr int kConnectTimeoutMs = 5000;
constexpr auto kLookInterval = std::chrono::milliseconds(100);

gpr_timespec After(std::chrono::microseconds wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(wait.count(), GPR_TIMESPAN));
}

// What a channel shares with its streams, which may outlive it.
struct Peer {
  void Authorise(grpc::ClientContext& context) const {
    if (!credentials.token.empty()) {
      context.AddMetadata("authorization", "Bearer " + credentials.token);
    }
  }

  // gRPC's own errors do not name the server, and bury their cause at the end.
  Attempt Explain(const grpc::Status& status) const {
    if (status.ok()) return {};
    std::string message = status.error_message();
    if (status.error_code() != grpc::UNAVAILABLE) {
      if (message.empty()) {
        message = absl::StrCat("the server at ", address, " answered ",
                               absl::StatusCodeToString(absl::StatusCode{status.error_code()}));
      } else if (status.error_code() == grpc::RESOURCE_EXHAUSTED &&
                 absl::StrContains(message, "RST_STREAM")) {
        // gRPC ends the call before the server can say why.
        message = absl::StrCat("the server at ", address, " had no room to receive the request: ",
                               "send less, or raise its --max-queued-mib");
      }
      return {StatusFromProto(status.error_code(), message)};
    }
    if (absl::StartsWith(message, "DNS resolution failed")) {
      message = "its host name is not found";
    } else if (absl::StartsWith(message, "failed to connect")) {
      message = WhyNotConnected(message);
    } else {
      return {absl::UnavailableError(
                  absl::StrCat("the server at ", address, " is unavailable: ", message)),
              Attempt::Fate::kLost};
    }
    return {
        absl::UnavailableError(absl::StrCat("cannot reach a server at ", address, ": ", message)),
        Attempt::Fate::kUnsent};
  }

  std::string WhyNotConnected(const std::string& message) const {
    // With several addresses for a name, gRPC tells only how the last one failed.
    const bool absent = absl::StrContains(message, "Connection refused") &&
                        absl::StrContains(message, ":" + address + ":");
    std::string cause = absent ? "" : DiagnoseTls(address, name, credentials);
    if (!cause.empty()) return cause;
    const size_t last = message.rfind(": ");
    return last == std::string::npos ? message : message.substr(last + 2);
  }

  std::string address;
  // What its certificate must have.
  std::string name;
  Credentials credentials;
  std::shared_ptr<grpc::Channel> channel;
};

absl::Status Decode(grpc::ByteBuffer& bytes, MessageLite& message) {
  if (Codec::Deserialize(&bytes, &message).ok()) return absl::OkStatus();
  return absl::DataLossError("the server's answer is not a valid " + message.GetTypeName());
}

// A completion queue that is drained before it is destroyed, as gRPC demands.
struct DrainedQueue : grpc::CompletionQueue {
  ~DrainedQueue() override {
    Shutdown();
    while (Wait()) {
    }
  }

  bool Wait() {
    void* tag = nullptr;
    bool ok = false;
    return Next(&tag, &ok);
  }
};

// gRPC allows one read and one write at a time. A read starts only in Receive: right after a
// message it would send a window update in a packet of its own, where after a Send it sends none.
class GrpcStepStream final : public StepStream {
 public:
  explicit GrpcStepStream(std::shared_ptr<const Peer> peer) : peer_(std::move(peer)) {
    peer_->Authorise(context_);
    call_ = grpc::GenericStub(peer_->channel)
                .PrepareCall(&context_, absl::StrCat(kServicePath, "Stream"), &queue_);
    call_->StartCall(&unsent_);
  }

  ~GrpcStepStream() override {
    context_.TryCancel();
    v1::StreamResponse dropped;
    while (end_.ok()) {
      Receive(dropped, std::chrono::steady_clock::now() + std::chrono::hours(1)).IgnoreError();
    }
  }

  void Send(const v1::StreamRequest& request) override {
    grpc::ByteBuffer bytes;
    bool owned = false;
    if (!Codec::Serialize(request, &bytes, &owned).ok()) return Cancel();
    const std::lock_guard lock(mutex_);
    if (!writable_) return;
    unsent_.emplace_back().Swap(&bytes);
    if (!writing_) WriteNext();
  }

  absl::StatusOr<bool> Receive(v1::StreamResponse& response,
                               std::chrono::steady_clock::time_point deadline) override {
    const gpr_timespec until = After(
        std::chrono::ceil<std::chrono::microseconds>(deadline - std::chrono::steady_clock::now()));
    while (end_.ok()) {
      if (!std::exchange(reading_, true)) call_->Read(&incoming_, &incoming_);
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return false;
      if (tag == &unsent_) {
        OnWritten(ok);
      } else if (ok) {
        reading_ = false;
        GRUVE_RETURN_IF_ERROR(Decode(incoming_, response));
        return true;
      } else {
        Finish();
      }
    }
    return end_;
  }

  void Cancel() override { context_.TryCancel(); }

 private:
  void WriteNext() {
    writing_ = true;
    call_->Write(unsent_.front(), &unsent_);
    unsent_.pop_front();
  }

  void OnWritten(bool ok) {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    writable_ = writable_ && ok;
    if (writable_ && !unsent_.empty()) WriteNext();
  }

  // Once reads have ended, what is left of the call completes at once.
  void Finish() {
    std::unique_lock lock(mutex_);
    writable_ = false;
    grpc::Status status;
    call_->Finish(&status, &status);
    queue_.Wait();
    if (std::exchange(writing_, false)) queue_.Wait();
    if (status.ok()) status = {grpc::UNAVAILABLE, "it ended the stream"};
    lock.unlock();
    end_ = peer_->Explain(status).status;
  }

  const std::shared_ptr<const Peer> peer_;
  DrainedQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;

  // These three belong to the thread in Receive.
  bool reading_ = false;
  grpc::ByteBuffer incoming_;
  absl::Status end_;

  std::mutex mutex_;
  std::deque<grpc::ByteBuffer> unsent_;
  // Starting the call counts as the first write.
  bool writing_ = true;
  bool writable_ = true;
};

class GrpcChannel final : public Channel {
 public:
  explicit GrpcChannel(Peer peer) : peer_(std::make_shared<const Peer>(std::move(peer))) {}

  bool HasFailed() override {
    return peer_->channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
  }

  const std::string& token() const override { return peer_->credentials.token; }

  Attempt Call(const std::string& method, const MessageLite& request, MessageLite& response,
               const Limits& limits) override {
    grpc::ByteBuffer sent;
    bool owned = false;
    if (const size_t bytes = request.ByteSizeLong();
        bytes > kMaxMessageBytes || !Codec::Serialize(request, &sent, &owned).ok()) {
      return {
          TooLarge("the request takes ", bytes, " bytes, above the limit of ", kMaxMessageBytes)};
    }
    DrainedQueue queue;
    grpc::ClientContext context;
    context.set_deadline(After(limits.timeout));
    peer_->Authorise(context);
    const auto call =
        grpc::GenericStub(peer_->channel)
            .PrepareUnaryCall(&context, method.starts_with('/') ? method : kServicePath + method,
                              sent, &queue);
    grpc::ByteBuffer received;
    grpc::Status status;
    call->StartCall();
    call->Finish(&received, &status, &status);
    const bool silent = AwaitEnd(queue, context, limits);
    if (silent && !status.ok()) {
      return {absl::UnavailableError(NoAnswer(peer_->address, limits.silence).message()),
              Attempt::Fate::kSilent};
    }
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
      return {NoAnswer(peer_->address, limits.timeout)};
    }
    // A server that stops cancels the calls that it has not taken up.
    if (status.error_code() == grpc::CANCELLED) status = {grpc::UNAVAILABLE, "it ended the call"};
    return status.ok() ? Attempt{Decode(received, response)} : peer_->Explain(status);
  }

  std::unique_ptr<StepStream> OpenStream() override {
    return std::make_unique<GrpcStepStream>(peer_);
  }

 private:
  // Whether the call was given up for the server's silence.
  bool AwaitEnd(DrainedQueue& queue, grpc::ClientContext& context, const Limits& limits) {
    Clock::time_point heard = Clock::now();
    bool silent = false;
    void* tag = nullptr;
    bool ok = false;
    while (queue.AsyncNext(&tag, &ok, After(kLookInterval)) != grpc::CompletionQueue::GOT_EVENT) {
      if (!silent && limits.silence.count() > 0 &&
          Clock::now() - heard >= limits.silence / kPartsOfSilence) {
        silent = IsSilent(limits);
        heard = Clock::now();
      }
      if (silent || (limits.cancelled != nullptr && *limits.cancelled)) context.TryCancel();
    }
    return silent;
  }

  const std::shared_ptr<const Peer> peer_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Channel>> Channel::Create(const Endpoint& endpoint,
                                                         const Settings& options) {
  const std::string& given =
      options.tls.server_name.empty() ? endpoint.name : options.tls.server_name;
  Peer peer = {.address = endpoint.address,
               .name = given.empty() ? HostOf(endpoint.address) : given};
  GRUVE_ASSIGN_OR_RETURN(peer.credentials, Credentials::Read(options));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Otherwise all channels to one address share one TCP connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Despite its name, this is how long an attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  if (IsLoopback(peer.address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const Credentials& credentials = peer.credentials;
  if (credentials.tls && !given.empty()) arguments.SetSslTargetNameOverride(given);
  peer.channel = grpc::CreateCustomChannel(
      "dns:///" + peer.address,
      credentials.tls ? grpc::SslCredentials({.pem_root_certs = credentials.ca,
                                              .pem_private_key = credentials.key,
                                              .pem_cert_chain = credentials.cert})
                      : grpc::InsecureChannelCredentials(),
      arguments);
  return std::make_shared<GrpcChannel>(std::move(peer));
}

bool Channel::IsSilent(const Limits& limits) {
  grpc::health::v1::HealthCheckResponse response;
  const Limits rest = {.timeout = limits.silence - limits.silence / kPartsOfSilence,
                       .cancelled = limits.cancelled};
  return absl::IsDeadlineExceeded(
      Call(kHealthMethod, grpc::health::v1::HealthCheckRequest(), response, rest).status);
}

bool IsOverload(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && absl::EndsWith(status.message(), "try again");
}

absl::Status NoAnswer(const std::string& address, std::chrono::milliseconds timeout) {
  return absl::DeadlineExceededError(
      absl::StrCat("the server at ", address, " did not answer within ",
                   std::chrono::duration<double>(timeout).count(), " s"));
}

void SilenceGrpcLog() {
  if (std::getenv("GRPC_VERBOSITY") != nullptr) return;
  gpr_set_log_function([](gpr_log_func_args*) {});
  google::protobuf::SetLogHandler(nullptr);
}

}  // namespace gruve::internal
