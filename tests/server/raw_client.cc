#include "raw_client.h"

#include <map>

#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/security/credentials.h"

namespace gruve {

struct RawCall::Parts {
  // A tag for each kind of operation.
  enum Operation { kStart, kWrite, kRead, kFinish, kOperationCount };

  void* Tag(Operation operation) { return &tags[operation]; }

  // Empty if it has not ended in time.
  std::optional<bool> Await(Operation operation, int milliseconds = 60'000) {
    const auto deadline =
        std::chrono::system_clock::now() + std::chrono::milliseconds(milliseconds);
    while (!results.contains(Tag(operation))) {
      void* tag = nullptr;
      bool ok = false;
      if (queue.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT)
        return std::nullopt;
      results[tag] = ok;
    }
    return results.extract(Tag(operation)).mapped();
  }

  char tags[kOperationCount] = {};
  std::map<void*, bool> results;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  grpc::ByteBuffer received;
  grpc::Status status;
};

RawCall::RawCall(const std::string& address, const std::string& method, const RawOptions& options)
    : parts_(std::make_unique<Parts>()) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Otherwise gRPC takes in megabytes that the test has not read.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  const auto credentials =
      options.authority.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({options.authority, options.key, options.certificate});
  grpc::GenericStub stub(grpc::CreateCustomChannel(address, credentials, arguments));
  for (const auto& [name, value] : options.headers) parts_->context.AddMetadata(name, value);
  if (options.deadline_milliseconds > 0) {
    parts_->context.set_deadline(std::chrono::system_clock::now() +
                                 std::chrono::milliseconds(options.deadline_milliseconds));
  }
  parts_->stream = stub.PrepareCall(&parts_->context, method, &parts_->queue);
  parts_->stream->StartCall(parts_->Tag(Parts::kStart));
  parts_->Await(Parts::kStart);
}

RawCall::~RawCall() {
  parts_->context.TryCancel();
  parts_->queue.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (parts_->queue.Next(&tag, &ok)) {
  }
}

bool RawCall::Write(const std::string& bytes, int milliseconds) {
  const grpc::Slice slice(bytes);
  parts_->stream->Write(grpc::ByteBuffer(&slice, 1), parts_->Tag(Parts::kWrite));
  return parts_->Await(Parts::kWrite, milliseconds).value_or(false);
}

void RawCall::EndWrites() {
  parts_->stream->WritesDone(parts_->Tag(Parts::kWrite));
  parts_->Await(Parts::kWrite);
}

std::optional<std::string> RawCall::Read() {
  parts_->stream->Read(&parts_->received, parts_->Tag(Parts::kRead));
  grpc::Slice slice;
  if (!parts_->Await(Parts::kRead).value_or(false) ||
      !parts_->received.DumpToSingleSlice(&slice).ok()) {
    return std::nullopt;
  }
  return std::string(slice.begin(), slice.end());
}

void RawCall::Cancel() { parts_->context.TryCancel(); }

absl::Status RawCall::Finish() {
  parts_->stream->Finish(&parts_->status, parts_->Tag(Parts::kFinish));
  if (!parts_->Await(Parts::kFinish)) return absl::DeadlineExceededError("the call did not end");
  return {static_cast<absl::StatusCode>(parts_->status.error_code()),
          parts_->status.error_message()};
}

std::string RawCall::Trailer(const std::string& name) const {
  const auto& trailers = parts_->context.GetServerTrailingMetadata();
  const auto found = trailers.find(name);
  return found == trailers.end() ? "" : std::string(found->second.begin(), found->second.end());
}

absl::StatusOr<std::string> RawUnary(const std::string& address, const std::string& method,
                                     const std::string& request, const RawOptions& options) {
  RawCall call(address, method, options);
  if (call.Write(request)) call.EndWrites();
  const std::optional<std::string> response = call.Read();
  if (absl::Status status = call.Finish(); !status.ok()) return status;
  return response.value_or("");
}

}  // namespace gruve
