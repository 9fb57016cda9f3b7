#include "gruve/client/internal/channel.h"

#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <utility>

#include "absl/strings/match.h"
#include "grpc/health/v1/health.pb.h"
#include "gruve/base/error_reasons.h"
#include "gruve/base/mutex.h"
#include "gruve/client/internal/credentials.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

using google::protobuf::MessageLite;
using Codec = grpc::SerializationTraits<MessageLite>;

constexpr char kServicePath[] = "/gruve.v1.Gruve/";
constexpr int kConnectTimeoutMs = 5000;
constexpr auto kPollInterval = std::chrono::milliseconds(100);

gpr_timespec After(std::chrono::microseconds wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(wait.count(), GPR_TIMESPAN));
}

std::string ReasonTrailer(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(kReasonTrailer);
  return found == trailers.end() ? "" : std::string(found->second.begin(), found->second.end());
}

// gRPC puts the cause at the end of a long message, and does not say why a handshake failed.
std::string WhyNotConnected(const std::string& message) {
  const size_t last = message.rfind(": ");
  std::string cause = last == std::string::npos ? message : message.substr(last + 2);
  if (absl::StrContains(message, "Failed to connect to remote host")) return cause;
  return cause +
         "; the usual causes are TLS on only one side, a server certificate that is untrusted, "
         "expired or for another name, and a client certificate that is missing or refused";
}

// Classifies how a call ended, and rewords gRPC's own errors, which do not name the server. Those
// differ only in their text.
Attempt ToAttempt(const std::string& address, const grpc::Status& status,
                  const grpc::ClientContext& context) {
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
    return {WithReason(ReasonTrailer(context), StatusFromProto(status.error_code(), message))};
  }
  if (message.starts_with("DNS resolution failed")) {
    message = "its host name is not found";
  } else if (message.starts_with("failed to connect")) {
    message = WhyNotConnected(message);
  } else {
    return {absl::UnavailableError(
                absl::StrCat("the server at ", address, " is unavailable: ", message)),
            Attempt::Outcome::kLost};
  }
  return {absl::UnavailableError(absl::StrCat("cannot reach a server at ", address, ": ", message)),
          Attempt::Outcome::kNotSent};
}

void Authorise(const std::string& token, grpc::ClientContext& context) {
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
}

absl::Status Decode(grpc::ByteBuffer& bytes, MessageLite& message) {
  if (Codec::Deserialize(&bytes, &message).ok()) return absl::OkStatus();
  return absl::DataLossError("the server's answer is not a valid " + message.GetTypeName());
}

}  // namespace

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

// gRPC allows one read and one write at a time. The next read starts in the next Receive, and so
// after the caller's Send. Started any earlier, it would cost an extra packet for a window update.
class Channel::Stream final : public StepStream {
 public:
  explicit Stream(std::shared_ptr<const Channel> owner) : owner_(std::move(owner)) {
    Authorise(owner_->token_, context_);
    call_ = grpc::GenericStub(owner_->channel_)
                .PrepareCall(&context_, absl::StrCat(kServicePath, "Stream"), &queue_);
    call_->StartCall(&unsent_);
  }

  ~Stream() override {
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
    const MutexLock lock(mutex_);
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
  void WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    writing_ = true;
    call_->Write(unsent_.front(), &unsent_);
    unsent_.pop_front();
  }

  void OnWritten(bool ok) {
    const MutexLock lock(mutex_);
    writing_ = false;
    writable_ = writable_ && ok;
    if (writable_ && !unsent_.empty()) WriteNext();
  }

  // Collects the status. Reads have ended, so the remaining operations complete without blocking.
  void Finish() {
    const MutexLock lock(mutex_);
    writable_ = false;
    grpc::Status status;
    call_->Finish(&status, &status);
    queue_.Wait();
    if (std::exchange(writing_, false)) queue_.Wait();
    if (status.ok()) status = {grpc::UNAVAILABLE, "it ended the stream"};
    end_ = ToAttempt(owner_->address_, status, context_).status;
  }

  const std::shared_ptr<const Channel> owner_;
  DrainedQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;

  // These three belong to the thread in Receive.
  bool reading_ = false;
  grpc::ByteBuffer incoming_;
  absl::Status end_;

  Mutex mutex_;
  std::deque<grpc::ByteBuffer> unsent_ ABSL_GUARDED_BY(mutex_);
  // Starting the call counts as the first write.
  bool writing_ ABSL_GUARDED_BY(mutex_) = true;
  bool writable_ ABSL_GUARDED_BY(mutex_) = true;
};

absl::StatusOr<std::shared_ptr<Channel>> Channel::Create(const Endpoint& endpoint,
                                                         const Settings& options) {
  const std::string& server_name =
      options.tls.server_name.empty() ? endpoint.name : options.tls.server_name;
  GRUVE_ASSIGN_OR_RETURN(const Credentials credentials, Credentials::Read(options));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Otherwise all channels to one address share one TCP connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Despite its name, this is how long an attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  if (IsLoopback(endpoint.address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (credentials.tls && !server_name.empty()) arguments.SetSslTargetNameOverride(server_name);
  auto channel = std::make_shared<Channel>();
  channel->address_ = endpoint.address;
  channel->token_ = credentials.token;
  channel->channel_ = grpc::CreateCustomChannel(
      "dns:///" + endpoint.address,
      credentials.tls ? grpc::SslCredentials({.pem_root_certs = credentials.ca,
                                              .pem_private_key = credentials.key,
                                              .pem_cert_chain = credentials.cert})
                      : grpc::InsecureChannelCredentials(),
      arguments);
  return channel;
}

bool Channel::HasFailed() const {
  return channel_->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

std::unique_ptr<StepStream> Channel::OpenStream() const {
  return std::make_unique<Stream>(shared_from_this());
}

Attempt Channel::Call(const std::string& method, const MessageLite& request, MessageLite& response,
                      const Limits& limits) const {
  grpc::ByteBuffer sent;
  bool owned = false;
  if (const size_t bytes = request.ByteSizeLong();
      bytes > kMaxMessageBytes || !Codec::Serialize(request, &sent, &owned).ok()) {
    return {TooLarge("the request takes ", bytes, " bytes, above the limit of ", kMaxMessageBytes)};
  }
  DrainedQueue queue;
  grpc::ClientContext context;
  context.set_deadline(After(limits.timeout));
  Authorise(token_, context);
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(
      &context, method.starts_with('/') ? method : kServicePath + method, sent, &queue);
  grpc::ByteBuffer received;
  grpc::Status status;
  call->StartCall();
  call->Finish(&received, &status, &status);
  Clock::time_point heard = Clock::now();
  bool unresponsive = false;
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, After(kPollInterval)) != grpc::CompletionQueue::GOT_EVENT) {
    if (!unresponsive && limits.failover_timeout.count() > 0 &&
        Clock::now() - heard >= limits.health_check_delay()) {
      unresponsive = IsUnresponsive(limits);
      heard = Clock::now();
    }
    if (unresponsive || (limits.cancelled != nullptr && *limits.cancelled)) context.TryCancel();
  }
  if (unresponsive && !status.ok()) {
    return {absl::UnavailableError(NoAnswerError(address_, limits.failover_timeout).message()),
            Attempt::Outcome::kUnresponsive};
  }
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return {NoAnswerError(address_, limits.timeout)};
  }
  // A server that shuts down cancels the calls that it has not started.
  if (status.error_code() == grpc::CANCELLED) status = {grpc::UNAVAILABLE, "it ended the call"};
  return status.ok() ? Attempt{Decode(received, response)} : ToAttempt(address_, status, context);
}

bool Channel::IsUnresponsive(const Limits& limits) const {
  grpc::health::v1::HealthCheckResponse response;
  const Limits rest = {.timeout = limits.failover_timeout - limits.health_check_delay(),
                       .cancelled = limits.cancelled};
  return absl::IsDeadlineExceeded(
      Call(kHealthMethod, grpc::health::v1::HealthCheckRequest(), response, rest).status);
}

bool IsTooLarge(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && ReasonOf(status) != kReasonOverloaded;
}

absl::Status NoAnswerError(const std::string& address, std::chrono::milliseconds timeout) {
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
