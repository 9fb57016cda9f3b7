#include "gruve/rpc/grpc_calls.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// It is taken as a stream of one message, since gRPC would otherwise read all of the request before
// the caller could be refused.
class UnaryCall final : public OpenCall, public Call {
 public:
  explicit UnaryCall(const Endpoint& endpoint) : OpenCall(endpoint), reserved_(registry_.budget) {}

  uint64_t owner() const override { return owner_; }
  std::string_view Header(std::string_view name) const override { return FindHeader(name); }
  bool server_is_ready() const override { return registry_.ready; }
  absl::Status CheckWanted() const override { return CheckCallWanted(); }
  int64_t request_bytes() const override { return static_cast<int64_t>(request_.Length()); }

  absl::Status Parse(google::protobuf::Message& request) override {
    return ParseMessage(request_, request);
  }

  absl::Status Reserve(int64_t bytes) override { return reserved_.Add(bytes); }
  void CountAs(absl::StatusCode code) override { code_ = code; }

  void Reply(const google::protobuf::Message& response) override {
    grpc::ByteBuffer bytes;
    if (const absl::Status status = SerializeMessage(response, bytes); !status.ok())
      return Fail(status);
    CountAnswer(code_);
    reserved_.Settle(static_cast<int64_t>(bytes.Length()));
    NoteWriteStarted(reserved_.bytes());
    stream_.WriteAndFinish(bytes, {}, grpc::Status::OK, finish_.tag());
  }

  void Fail(const absl::Status& status) override {
    CountAnswer(status.code());
    request_.Clear();
    stream_.Finish(ToGrpcStatus(status), finish_.tag());
  }

 private:
  void Begin(const absl::Status& admitted, Worker& worker) override {
    if (!admitted.ok()) return Fail(admitted);
    if (is_anonymous_) return endpoint_.method->handle(*this, worker);
    stream_.Read(&request_, read_.tag());
  }

  void OnRead(bool ok, Worker& worker) {
    if (!ok) {
      const absl::Status wanted = CheckWanted();
      return Fail(wanted.ok() ? Invalid("the call ended without a request") : wanted);
    }
    if (endpoint_.method->audience != Audience::kAnyone) {
      const absl::Status admitted = AdmitRequest(request_bytes(), reserved_, worker);
      if (!admitted.ok()) return Fail(admitted);
    }
    endpoint_.method->handle(*this, worker);
  }

  void OnFinished(bool /*ok*/, Worker& worker) {
    finished_ = true;
    NoteDone(worker);
  }

  void NoteDone(Worker& /*worker*/) override {
    if (finished_ && is_done()) delete this;
  }

  MemberCompletion<UnaryCall> read_{this, &UnaryCall::OnRead};
  MemberCompletion<UnaryCall> finish_{this, &UnaryCall::OnFinished};
  Reservation reserved_;
  grpc::ByteBuffer request_;
  absl::StatusCode code_ = absl::StatusCode::kOk;
  bool finished_ = false;
};

}  // namespace

OpenCall* NewUnaryCall(const Endpoint& endpoint) { return new UnaryCall(endpoint); }

}  // namespace gruve
