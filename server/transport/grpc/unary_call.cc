// A unary gRPC call, as a Call for its handler.

#include "gruve/tensor/status.h"
#include "gruve/transport/grpc/grpc_calls.h"

namespace gruve {
namespace {

// gRPC is asked for a stream of one message, since it would otherwise read the whole request before
// the caller could be refused.
class UnaryCall final : public GrpcCall, public Call {
 public:
  explicit UnaryCall(const Endpoint& endpoint) : GrpcCall(endpoint) {}

  Owner owner() const override { return admission_.owner(); }
  bool is_admin() const override { return admission_.is_admin(); }
  std::string_view Header(std::string_view name) const override { return FindHeader(name); }
  bool server_is_ready() const override { return core_.is_ready(); }
  absl::Status CheckWanted() const override { return CheckCallWanted(); }
  int64_t request_bytes() const override { return static_cast<int64_t>(request_.Length()); }

  absl::Status Parse(google::protobuf::Message& request) override {
    return ParseMessage(request_, request);
  }

  void DropLongFields() override { DropLongFieldsOf(request_); }

  TimePoint began_at() const override {
    return ticket_ ? ticket_->began_at() : std::chrono::steady_clock::now();
  }

  void TakeTurn(Turn&& turn, Worker& worker) override {
    // Delay a connection's first call this long, so that any other calls that the client queued
    // while it was connecting can arrive.
    constexpr std::chrono::milliseconds kOpeningTime(15);
    if (!ticket_) return turn.run(StepOrder::kUnnumbered, worker);
    const CallTicket ticket = *std::exchange(ticket_, std::nullopt);
    if (!ticket.is_first()) return ticket.TakeTurn(admission_.owner(), std::move(turn), worker);
    RunLater(kOpeningTime, [ticket, turn, owner = admission_.owner(), mailbox = worker.mailbox()] {
      mailbox->Post([=](Worker& own) { ticket.TakeTurn(owner, turn, own); });
    });
  }

  void GiveUpTurn() override {
    if (ticket_) std::exchange(ticket_, std::nullopt)->Withdraw();
  }

  bool RunLater(std::chrono::nanoseconds delay, const std::function<void()>& task) override {
    RunOnQueueAfter(*endpoint_.queue, delay, task);
    return true;
  }

  absl::Status Reserve(int64_t bytes) override { return reserved_->Add(bytes); }
  void CountAs(absl::StatusCode code) override { code_ = code; }

  void Reply(const google::protobuf::Message& response) override {
    grpc::ByteBuffer bytes;
    if (const absl::Status status = SerializeMessage(response, bytes); !status.ok())
      return Fail(status);
    LoseTurn();
    endpoint_.answers->Add(code_);
    reserved_->ReplaceWithReply(static_cast<int64_t>(bytes.Length()));
    NoteWriteStarted(reserved_->bytes());
    stream_.WriteAndFinish(bytes, {}, grpc::Status::OK, finish_.tag());
  }

  void Fail(const absl::Status& status) override {
    LoseTurn();
    endpoint_.answers->Add(status.code());
    if (!is_reading_) request_.Clear();
    stream_.Finish(ToGrpcStatus(status, context_), finish_.tag());
  }

  void EndIfUploadStalled(TimePoint now) override {
    constexpr std::chrono::seconds kMaxBlockingTime(10);
    // The client may send more steps behind this call until it learns of the failure.
    constexpr std::chrono::seconds kClientNoticeTime(1);
    if (!is_reading_ || !ticket_ || now - ticket_->began_at() < kMaxBlockingTime) return;
    if (admitted_.ok() && now - ticket_->BlockingSince().value_or(now) < kMaxBlockingTime) return;
    RunLater(kClientNoticeTime, [ticket = *std::exchange(ticket_, std::nullopt),
                                 owner = admission_.owner()] { ticket.Lose(owner); });
    has_stalled_ = true;
    Fail(!admitted_.ok()
             ? admitted_
             : absl::DeadlineExceededError(absl::StrCat(
                   "the request was still arriving after it had held up the steps behind it for ",
                   kMaxBlockingTime.count(), " seconds; send it on a connection of its own")));
  }

 private:
  void Begin(const absl::Status& admitted, Worker& worker) override {
    reserved_.emplace(admission_.byte_account());
    // A refused step is still read, to learn which sequence must not continue without it.
    if (!admitted.ok() && !(ticket_ && admission_.CountRefusedStream())) {
      return Fail(admitted);
    }
    if (admission_.is_anonymous()) return endpoint_.method->handle(*this, worker);
    admitted_ = admitted;
    is_reading_ = true;
    stream_.Read(&request_, read_.tag());
  }

  void OnRead(bool ok, Worker& worker) {
    is_reading_ = false;
    if (has_stalled_) return NoteDone(worker);
    const Method& method = *endpoint_.method;
    if (!ok) {
      const absl::Status wanted = CheckWanted();
      return Fail(wanted.ok() ? Invalid("the call ended without a request") : wanted);
    }
    if (admitted_.ok() && method.role != RequiredRole::kAnyone) {
      admitted_ = admission_.AdmitRequest(request_bytes(), *reserved_, worker);
    }
    if (admitted_.ok()) return method.handle(*this, worker);
    if (method.refuse_in_order) return method.refuse_in_order(*this, admitted_, worker);
    Fail(admitted_);
  }

  void LoseTurn() {
    if (ticket_) std::exchange(ticket_, std::nullopt)->Lose(admission_.owner());
  }

  void OnFinished(bool /*ok*/, Worker& worker) {
    finished_ = true;
    NoteDone(worker);
  }

  void NoteDone(Worker& /*worker*/) override {
    if (finished_ && is_done() && !is_reading_) delete this;
  }

  MemberCompletion<UnaryCall> read_{this, &UnaryCall::OnRead};
  MemberCompletion<UnaryCall> finish_{this, &UnaryCall::OnFinished};
  // Begin sets it, once the owner is known.
  std::optional<Reservation> reserved_;
  grpc::ByteBuffer request_;
  absl::StatusCode code_ = absl::StatusCode::kOk;
  absl::Status admitted_;
  bool is_reading_ = false;
  // The call was ended while its request was still being read.
  bool has_stalled_ = false;
  bool finished_ = false;
};

}  // namespace

GrpcCall* NewUnaryCall(const Endpoint& endpoint) { return new UnaryCall(endpoint); }

}  // namespace gruve
