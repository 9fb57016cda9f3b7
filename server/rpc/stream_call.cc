#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>

#include "gruve/rpc/grpc_calls.h"
#include "gruve/rpc/loneliness.h"
#include "gruve/session/scheduler.h"

namespace gruve {
namespace {

// A two-way stream. Answers come from any thread.
//
// gRPC allows one read and one write at a time. It stops reading while its answers back up, so a
// client that does not read slows only itself.
class StreamCall final : public OpenCall {
 public:
  explicit StreamCall(const Endpoint& endpoint) : OpenCall(endpoint) {}

  void NoteDrain() override {
    const std::lock_guard lock(mutex_);
    Advance();
  }

 private:
  // One request, and then its answer, until that has been written.
  class Exchange final : public Call {
   public:
    explicit Exchange(StreamCall& stream) : reserved(stream.registry_.budget), stream_(stream) {}

    uint64_t owner() const override { return stream_.owner_; }
    std::string_view Header(std::string_view name) const override {
      return stream_.FindHeader(name);
    }
    bool server_is_ready() const override { return stream_.registry_.ready; }
    absl::Status CheckWanted() const override { return stream_.CheckCallWanted(); }
    int64_t request_bytes() const override { return static_cast<int64_t>(bytes.Length()); }
    absl::Status Parse(google::protobuf::Message& request) override {
      return ParseMessage(bytes, request);
    }
    void DropLongFields() override { DropLongFieldsOf(bytes); }
    bool RunLater(std::chrono::nanoseconds delay, const std::function<void()>& task) override {
      RunOnQueueAfter(*stream_.endpoint_.queue, delay, task);
      return true;
    }
    absl::Status Reserve(int64_t count) override {
      absl::Status added = reserved.Add(count);
      if (added.ok()) stream_.backed_up_bytes_ += count;
      return added;
    }
    void CountAs(absl::StatusCode code) override { code_ = code; }
    void Reply(const google::protobuf::Message& response) override {
      Conclude(SerializeMessage(response, bytes));
    }
    void Fail(const absl::Status& why) override { Conclude(why); }

    void Settle() {
      const int64_t before = reserved.bytes();
      reserved.Settle(static_cast<int64_t>(bytes.Length()));
      stream_.backed_up_bytes_ += reserved.bytes() - before;
    }

    grpc::ByteBuffer bytes;
    Reservation reserved;
    // Set with the stream's mutex held, once it is answered.
    std::optional<absl::Status> outcome;

   private:
    void Conclude(const absl::Status& status) {
      if (!status.ok()) bytes.Clear();
      Settle();
      stream_.CountAnswer(status.ok() ? code_ : status.code());
      stream_.Answer(this, status);
    }

    StreamCall& stream_;
    absl::StatusCode code_ = absl::StatusCode::kOk;
  };

  void Begin(const absl::Status& admitted, Worker& worker) override {
    std::unique_lock lock(mutex_);
    conversation_ = endpoint_.method->converse();
    in_order_ = conversation_->AnswersInOrder();
    if (!admitted.ok()) {
      CountAnswer(admitted.code());
      Stop(admitted);
      farewell_due_ = false;
    }
    if (is_done()) Stop(absl::CancelledError());
    requests_ended_ = is_anonymous_;
    if (is_anonymous_ && accepting_) return TakeRequest(lock, worker);
    Advance();
  }

  void OnRead(bool ok, Worker& worker) {
    std::unique_lock lock(mutex_);
    reading_ = false;
    if (const absl::Status known = CheckCallerAgain(); !known.ok()) {
      CountAnswer(known.code());
      Stop(known);
    }
    if (ok && accepting_) return TakeRequest(lock, worker);
    requests_ended_ = true;
    AdvanceAndMaybeDelete(lock, worker);
  }

  void TakeRequest(std::unique_lock<std::mutex>& lock, Worker& worker) {
    auto* exchange = new Exchange(*this);
    if (in_order_) answers_.emplace_back(exchange);
    exchange->bytes.Swap(&request_);
    const absl::Status admitted =
        AdmitRequest(exchange->request_bytes(), exchange->reserved, worker);
    backed_up_bytes_ += exchange->reserved.bytes();
    // The worker may have run the last request without looking, so an unwritten answer counts too.
    if (unanswered_++ + unwritten_ > 0) loneliness_.FoundCompany();
    // A read that starts before the answer is written makes gRPC send a window update in a packet
    // of its own, which doubles a lone stream's round trip. So that one waits for the worker's
    // turn.
    const bool put_off_read = admitted.ok() && unanswered_ == 1 && !loneliness_.ShouldLook();
    reading_ = put_off_read;
    Advance();
    lock.unlock();
    if (admitted.ok()) {
      conversation_->Handle(*exchange, worker);
    } else {
      conversation_->Refuse(*exchange, admitted, worker);
    }
    if (put_off_read) worker.Schedule([this](Worker& same) { ResumeReading(same); }, false);
  }

  void ResumeReading(Worker& worker) {
    std::unique_lock lock(mutex_);
    reading_ = false;
    AdvanceAndMaybeDelete(lock, worker);
  }

  void OnWritten(bool ok, Worker& worker) {
    std::unique_lock lock(mutex_);
    writing_ = false;
    NoteWriteEnded();
    PopAnswer();
    if (!ok) Stop(absl::CancelledError());
    AdvanceAndMaybeDelete(lock, worker);
  }

  void OnFinished(bool /*ok*/, Worker& worker) {
    std::unique_lock lock(mutex_);
    finished_ = true;
    AdvanceAndMaybeDelete(lock, worker);
  }

  void NoteDone(Worker& worker) override {
    std::unique_lock lock(mutex_);
    Stop(absl::CancelledError());
    AdvanceAndMaybeDelete(lock, worker);
  }

  void Answer(Exchange* exchange, const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    exchange->outcome = status;
    if (!in_order_) answers_.emplace_back(exchange);
    --unanswered_;
    ++unwritten_;
    if (!status.ok()) Stop(status);
    Advance();
  }

  // The rest is called with the mutex held.

  // Takes no more requests, and ends with `status` once those that it has are answered.
  void Stop(const absl::Status& status) {
    if (std::exchange(accepting_, false)) status_ = status;
  }

  // Starts whatever can start.
  void Advance() {
    if (finishing_ || conversation_ == nullptr) return;
    if (registry_.stopping) Stop(absl::UnavailableError("the server is shutting down"));
    if (farewell_due_ && unanswered_ == 0 && !registry_.ready) QueueFarewell();
    if (!writing_) WriteNext();
    if (accepting_ && !requests_ended_ && !reading_ && !IsBackedUp()) {
      reading_ = true;
      stream_.Read(&request_, read_.tag());
    }
    if (unanswered_ + unwritten_ == 0 &&
        (!accepting_ || (requests_ended_ && !conversation_->OutlastsRequests()))) {
      finishing_ = true;
      stream_.Finish(ToGrpcStatus(status_, context_), finish_.tag());
    }
  }

  bool IsBackedUp() const {
    constexpr int64_t kMaxBytes = 32 << 20;
    constexpr int64_t kMaxMessages = 4096;
    return unanswered_ + unwritten_ >= kMaxMessages ||
           backed_up_bytes_ >= std::min(kMaxBytes, registry_.budget.limit() / 4);
  }

  void WriteNext() {
    constexpr int64_t kSmallBytes = 16 << 10;
    for (; !answers_.empty() && answers_[0]->outcome; PopAnswer()) {
      const Exchange& next = *answers_[0];
      if (dropping_) continue;
      if (!next.outcome->ok()) {
        // In order, the stream ends with the first request that failed.
        if (in_order_) status_ = *next.outcome;
        dropping_ = in_order_;
        continue;
      }
      // Small answers that are ready together share a packet.
      grpc::WriteOptions options;
      if (next.reserved.bytes() < kSmallBytes && answers_.size() > 1 && answers_[1]->outcome &&
          answers_[1]->outcome->ok()) {
        options.set_buffer_hint();
      }
      writing_ = true;
      NoteWriteStarted(next.reserved.bytes());
      return stream_.Write(next.bytes, options, written_.tag());
    }
  }

  void PopAnswer() {
    backed_up_bytes_ -= answers_.front()->reserved.bytes();
    answers_.pop_front();
    --unwritten_;
  }

  void QueueFarewell() {
    farewell_due_ = false;
    const google::protobuf::Message* farewell = conversation_->Farewell();
    auto exchange = std::make_unique<Exchange>(*this);
    if (farewell == nullptr || !SerializeMessage(*farewell, exchange->bytes).ok()) return;
    exchange->outcome = absl::OkStatus();
    answers_.push_back(std::move(exchange));
    ++unwritten_;
  }

  void AdvanceAndMaybeDelete(std::unique_lock<std::mutex>& lock, Worker& worker) {
    Advance();
    if (!finished_ || !is_done() || reading_) return;
    lock.unlock();
    conversation_->End(worker);
    delete this;
  }

  MemberCompletion<StreamCall> read_{this, &StreamCall::OnRead};
  MemberCompletion<StreamCall> written_{this, &StreamCall::OnWritten};
  MemberCompletion<StreamCall> finish_{this, &StreamCall::OnFinished};
  std::atomic<int64_t> backed_up_bytes_ = 0;

  std::mutex mutex_;
  // Null while it only listens.
  std::unique_ptr<Conversation> conversation_;
  grpc::ByteBuffer request_;
  // The first is being written, if any is. In order, it also holds those that are unanswered.
  std::deque<std::unique_ptr<Exchange>> answers_;
  int64_t unanswered_ = 0;
  int64_t unwritten_ = 0;
  Loneliness loneliness_;
  absl::Status status_;
  bool in_order_ = false;
  bool accepting_ = true;
  bool dropping_ = false;
  bool farewell_due_ = true;
  // A read is under way, or has been put off.
  bool reading_ = false;
  bool writing_ = false;
  bool requests_ended_ = false;
  bool finishing_ = false;
  bool finished_ = false;
};

}  // namespace

OpenCall* NewStreamCall(const Endpoint& endpoint) { return new StreamCall(endpoint); }

}  // namespace gruve
