#include "gruve/rpc/grpc_calls.h"

#include "grpcpp/alarm.h"
#include "grpcpp/impl/rpc_service_method.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "gruve/base/error_reasons.h"
#include "gruve/proto/convert.h"
#include "gruve/rpc/message_census.h"
#include "gruve/tensor/status.h"

namespace gruve {

int RawService::Add(const Method& method) {
  using grpc::internal::RpcMethod;
  const int index = static_cast<int>(paths_.size());
  const auto path = paths_.insert(
      absl::StrCat("/", method.descriptor->service()->full_name(), "/", method.descriptor->name()));
  // On the wire, every kind of call is a two-way stream.
  AddMethod(new grpc::internal::RpcServiceMethod(path.first->c_str(), RpcMethod::BIDI_STREAMING,
                                                 nullptr));
  MarkMethodRaw(index);
  return index;
}

absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  constexpr size_t kHarmlessBytes = 256 << 10;
  if (bytes.Length() > kHarmlessBytes) {
    grpc::ProtoBufferReader reader(&bytes);
    GRUVE_RETURN_IF_ERROR(CheckFieldCount(reader, *message.GetDescriptor()));
  }
  bool parsed = !bytes.Valid();
  if (bytes.Valid()) {
    grpc::ProtoBufferReader reader(&bytes);
    parsed = reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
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
  grpc_slice memory = grpc_slice_malloc(size);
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

}  // namespace gruve
