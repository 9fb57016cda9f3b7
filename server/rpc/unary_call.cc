#include "gruve/rpc/grpc_calls.h"
#include "gruve/session/scheduler.h"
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

  void DropLongFields() override { DropLongFieldsOf(request_); }

  Clock::time_point began_at() const override {
    return ticket_ ? ticket_->began_at() : Clock::now();
  }

  void TakeTurn(Turn&& turn, Worker& worker) override {
    // Calls that waited for the connection arrive within this time of each other.
    constexpr std::chrono::milliseconds kOpeningTime(15);
    if (!ticket_) return turn.run(StepOrder::kUnnumbered, worker);
    const CallTicket ticket = *std::exchange(ticket_, std::nullopt);
    if (!ticket.is_first()) return ticket.TakeTurn(owner_, std::move(turn), worker);
    RunLater(kOpeningTime, [ticket, turn, owner = owner_, mailbox = worker.mailbox()] {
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

  absl::Status Reserve(int64_t bytes) override { return reserved_.Add(bytes); }
  void CountAs(absl::StatusCode code) override { code_ = code; }

  void Reply(const google::protobuf::Message& response) override {
    grpc::ByteBuffer bytes;
    if (const absl::Status status = SerializeMessage(response, bytes); !status.ok())
      return Fail(status);
    LoseTurn();
    CountAnswer(code_);
    reserved_.Settle(static_cast<int64_t>(bytes.Length()));
    NoteWriteStarted(reserved_.bytes());
    stream_.WriteAndFinish(bytes, {}, grpc::Status::OK, finish_.tag());
  }

  void Fail(const absl::Status& status) override {
    LoseTurn();
    CountAnswer(status.code());
    if (!is_reading_) request_.Clear();
    stream_.Finish(ToGrpcStatus(status, context_), finish_.tag());
  }

  void EndIfUploadStalled(Clock::time_point now) override {
    constexpr std::chrono::seconds kMaxHoldUp(10);
    // Until the client has heard, it may send more steps behind this call.
    constexpr std::chrono::seconds kTimeToHear(1);
    if (!is_reading_ || !ticket_ || now - ticket_->began_at() < kMaxHoldUp) return;
    if (admitted_.ok() && now - ticket_->HoldsUpSince().value_or(now) < kMaxHoldUp) return;
    RunLater(kTimeToHear, [ticket = *std::exchange(ticket_, std::nullopt), owner = owner_] {
      ticket.Lose(owner);
    });
    has_stalled_ = true;
    Fail(!admitted_.ok()
             ? admitted_
             : absl::DeadlineExceededError(absl::StrCat(
                   "the request was still arriving after it had held up the steps behind it for ",
                   kMaxHoldUp.count(), " seconds; send it on a connection of its own")));
  }

 private:
  void Begin(const absl::Status& admitted, Worker& worker) override {
    constexpr int kMaxRefusedStreams = 4096;
    // A step's request says which sequence must not go on without it.
    if (!admitted.ok() && !(ticket_ && CountIn(registry_.refused_streams, kMaxRefusedStreams))) {
      return Fail(admitted);
    }
    if (is_anonymous_) return endpoint_.method->handle(*this, worker);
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
    if (admitted_.ok() && method.audience != Audience::kAnyone) {
      admitted_ = AdmitRequest(request_bytes(), reserved_, worker);
    }
    if (admitted_.ok()) return method.handle(*this, worker);
    if (method.refuse_in_order) return method.refuse_in_order(*this, admitted_, worker);
    Fail(admitted_);
  }

  void LoseTurn() {
    if (ticket_) std::exchange(ticket_, std::nullopt)->Lose(owner_);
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
  Reservation reserved_;
  grpc::ByteBuffer request_;
  absl::StatusCode code_ = absl::StatusCode::kOk;
  absl::Status admitted_;
  bool is_reading_ = false;
  // It was ended while its request was being read.
  bool has_stalled_ = false;
  bool finished_ = false;
};

}  // namespace

OpenCall* NewUnaryCall(const Endpoint& endpoint) { return new UnaryCall(endpoint); }

}  // namespace gruve
