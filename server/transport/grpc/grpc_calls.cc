#include "gruve/transport/grpc/grpc_calls.h"

#include "grpc/grpc_security_constants.h"
#include "grpcpp/alarm.h"
#include "grpcpp/impl/rpc_service_method.h"
#include "grpcpp/security/auth_context.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "gruve/base/error_reasons.h"
#include "gruve/base/out_of_memory.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"
#include "gruve/transport/grpc/field_limits.h"

namespace gruve {

int RawService::Add(const Method& method) {
  using grpc::internal::RpcMethod;
  const int index = static_cast<int>(paths_.size());
  const auto path = paths_.insert(
      absl::StrCat("/", method.descriptor->service()->full_name(), "/", method.descriptor->name()));
  // On the wire, every kind of call is a two-way stream. gRPC has no public type for a method: its
  // generated code uses this one too. Its generic service is public, but cannot listen for more
  // calls of one method than of another.
  AddMethod(new grpc::internal::RpcServiceMethod(path.first->c_str(), RpcMethod::BIDI_STREAMING,
                                                 nullptr));
  MarkMethodRaw(index);
  return index;
}

absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  constexpr size_t kMaxUncheckedBytes = 256 << 10;
  if (bytes.Length() > kMaxUncheckedBytes) {
    grpc::ProtoBufferReader reader(&bytes);
    GRUVE_RETURN_IF_ERROR(CheckFieldCount(reader, *message.GetDescriptor()));
  }
  bool parsed = !bytes.Valid();
  if (bytes.Valid()) {
    grpc::ProtoBufferReader reader(&bytes);
    GRUVE_RETURN_IF_ERROR(RefuseIfOutOfMemory(
        [&] { parsed = reader.status().ok() && message.ParseFromZeroCopyStream(&reader); }));
  }
  bytes.Clear();
  if (parsed) return absl::OkStatus();
  return Invalid("the request is not a valid ", message.GetTypeName());
}

void RunOnQueueAfter(grpc::CompletionQueue& queue, std::chrono::nanoseconds delay,
                     std::function<void()> task) {
  struct Timer final : Completion {
    void Complete(bool /*ok*/, Worker& /*worker*/) override {
      std::unique_ptr<Timer>(this)->task();
    }

    std::function<void()> task;
    grpc::Alarm alarm;
  };
  auto* timer = new Timer;
  timer->task = std::move(task);
  const gpr_timespec due =
      gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_nanos(delay.count(), GPR_TIMESPAN));
  timer->alarm.Set(&queue, due, static_cast<Completion*>(timer));
}

void DropLongFieldsOf(grpc::ByteBuffer& bytes) {
  if (!bytes.Valid()) return;
  std::optional<std::string> rest;
  {
    grpc::ProtoBufferReader reader(&bytes);
    rest = WithoutLongFields(reader);
  }
  if (!rest) return;
  const grpc::Slice slice(*rest);
  grpc::ByteBuffer(&slice, 1).Swap(&bytes);
}

absl::Status SerializeMessage(const google::protobuf::Message& message, grpc::ByteBuffer& bytes) {
  const size_t size = message.ByteSizeLong();
  if (size > kMaxMessageBytes) {
    return TooLarge("the reply takes ", size, " bytes, above the limit of ", kMaxMessageBytes);
  }
  // gRPC aborts if its own allocation fails, so a large reply is allocated here.
  constexpr size_t kLargeBytes = 1 << 20;
  void* large = size < kLargeBytes ? nullptr : std::malloc(size);
  if (size >= kLargeBytes && large == nullptr) {
    // A step has been taken by now, so this must not look like a refusal.
    return absl::UnavailableError("the server has no memory for the reply; try again");
  }
  grpc_slice memory = large ? grpc_slice_new(large, size, std::free) : grpc_slice_malloc(size);
  message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(memory));
  const grpc::Slice slice(memory, grpc::Slice::STEAL_REF);
  grpc::ByteBuffer(&slice, 1).Swap(&bytes);
  return absl::OkStatus();
}

grpc::Status ToGrpcStatus(const absl::Status& status, grpc::ServerContext& context) {
  if (const std::string reason = ReasonOf(status); !reason.empty()) {
    context.AddTrailingMetadata(kReasonTrailer, reason);
  }
  // The message travels in a header, which clients limit to 8 KiB, and may triple when escaped.
  constexpr size_t kMaxMessage = 2000;
  std::string message(status.message());
  if (message.size() > kMaxMessage) {
    size_t end = kMaxMessage;
    while ((message[end] & 0xc0) == 0x80) --end;
    message = message.substr(0, end) + "...";
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

void GrpcCall::Listen(const Endpoint& endpoint) {
  GrpcCall& call = *(endpoint.method->handle ? NewUnaryCall : NewStreamCall)(endpoint);
  call.context_.AsyncNotifyWhenDone(call.done_.tag());
  endpoint.service->RequestAsyncBidiStreaming(endpoint.index, &call.context_, &call.stream_,
                                              endpoint.queue, endpoint.queue, call.started_.tag());
}

GrpcCall::GrpcCall(const Endpoint& endpoint)
    : endpoint_(endpoint),
      core_(*endpoint.core),
      list_entry_(endpoint.calls->insert(endpoint.calls->end(), this)) {}

void GrpcCall::OnStarted(bool ok, Worker& worker) {
  if (!ok) {
    delete this;
    return;
  }
  Listen(endpoint_);
  deadline_ = context_.deadline();
  has_begun_ = true;
  const absl::Status admitted = Admit();
  ticket_ = TakeTicketOf(context_.c_call());
  if (ticket_ && (!endpoint_.method->refuse_in_order || absl::IsUnauthenticated(admitted))) {
    std::exchange(ticket_, std::nullopt)->Withdraw();
  }
  Begin(admitted, worker);
}

void GrpcCall::OnDone(bool /*ok*/, Worker& worker) {
  is_done_ = true;
  if (has_begun_) NoteDone(worker);
}

CallerCredentials GrpcCall::ReadCredentials() const {
  CallerCredentials credentials = {FindHeader("authorization")};
  // TLS lets a peer in without a certificate, but not with one that it cannot verify.
  const auto peer = core_.authenticator().needs_certificate() ? context_.auth_context() : nullptr;
  if (peer != nullptr) {
    const auto found = peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    if (!found.empty()) credentials.certificate = {found[0].data(), found[0].size()};
  }
  return credentials;
}

absl::Status GrpcCall::Admit() {
  const Method& method = *endpoint_.method;
  GRUVE_RETURN_IF_ERROR(admission_.Authenticate(ReadCredentials(), method.role));
  // A full server still answers probes.
  if (method.role == RequiredRole::kAnyone && method.handle) return absl::OkStatus();
  GRUVE_RETURN_IF_ERROR(
      endpoint_.acceptor->AdmitCall(admission_.owner(), [this] { return context_.peer(); }));
  return admission_.CountStream();
}

absl::Status GrpcCall::CheckCallWanted() const {
  using SystemClock = std::chrono::system_clock;
  if (deadline_ != SystemClock::time_point::max() && SystemClock::now() >= deadline_) {
    return absl::DeadlineExceededError("the call's deadline has passed");
  }
  return is_done_ ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

std::string_view GrpcCall::FindHeader(std::string_view name) const {
  const auto& headers = context_.client_metadata();
  const auto found = headers.find({name.data(), name.size()});
  if (found == headers.end()) return {};
  return {found->second.data(), found->second.size()};
}

void GrpcCall::NoteWriteStarted(int64_t bytes) {
  constexpr std::chrono::seconds kMinStallTime{2};
  // A microsecond for each byte is added, so that a slow link is not mistaken for a stalled client.
  stalled_at_ = std::chrono::steady_clock::now() + kMinStallTime + std::chrono::microseconds(bytes);
}

void GrpcCall::CancelIfStalled(TimePoint now) {
  if (now > stalled_at_.load()) context_.TryCancel();
}

}  // namespace gruve
