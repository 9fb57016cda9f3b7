// A two-way gRPC stream, whose messages go to a StreamHandler.

#include <algorithm>
#include <deque>
#include <optional>

#include "gruve/base/mutex.h"
#include "gruve/transport/grpc/grpc_calls.h"

namespace gruve {
namespace {

// Answers come from any thread, but gRPC allows only one read and one write at a time. The stream
// stops reading while its answers back up, so a client that does not read slows only itself.
class StreamCall final : public GrpcCall {
 public:
  explicit StreamCall(const Endpoint& endpoint) : GrpcCall(endpoint) {}

  void NoteDrain() override {
    const MutexLock lock(mutex_);
    Advance();
  }

 private:
  // One request, and then its answer, until that has been written.
  class StreamMessage final : public Call {
   public:
    explicit StreamMessage(StreamCall& stream)
        : reserved(stream.admission_.byte_account()), stream_(stream) {}

    Owner owner() const override { return stream_.admission_.owner(); }
    std::string_view Header(std::string_view name) const override {
      return stream_.FindHeader(name);
    }
    bool server_is_ready() const override { return stream_.core_.is_ready(); }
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

    void ReserveReply() {
      const int64_t before = reserved.bytes();
      reserved.ReplaceWithReply(static_cast<int64_t>(bytes.Length()));
      stream_.backed_up_bytes_ += reserved.bytes() - before;
    }

    grpc::ByteBuffer bytes;
    Reservation reserved;
    // It is set when the request is answered, under the stream's mutex.
    std::optional<absl::Status> outcome;

   private:
    void Conclude(const absl::Status& status) {
      if (!status.ok()) bytes.Clear();
      ReserveReply();
      stream_.endpoint_.answers->Add(status.ok() ? code_ : status.code());
      stream_.Answer(this, status);
    }

    StreamCall& stream_;
    absl::StatusCode code_ = absl::StatusCode::kOk;
  };

  void Begin(const absl::Status& admitted, Worker& worker) override {
    mutex_.Lock();
    handler_ = endpoint_.method->new_stream_handler();
    in_order_ = handler_->AnswersInOrder();
    if (!admitted.ok()) {
      endpoint_.answers->Add(admitted.code());
      Stop(admitted);
      drain_message_due_ = false;
    }
    if (is_done()) Stop(absl::CancelledError());
    requests_ended_ = admission_.is_anonymous();
    if (admission_.is_anonymous() && accepting_) return TakeRequestAndUnlock(worker);
    Advance();
    mutex_.Unlock();
  }

  void OnRead(bool ok, Worker& worker) {
    mutex_.Lock();
    reading_ = false;
    const absl::Status known = admission_.needs_reauthentication()
                                   ? admission_.Reauthenticate(ReadCredentials())
                                   : absl::OkStatus();
    if (!known.ok()) {
      endpoint_.answers->Add(known.code());
      Stop(known);
    }
    if (ok && accepting_) return TakeRequestAndUnlock(worker);
    requests_ended_ = true;
    AdvanceAndUnlock(worker);
  }

  void TakeRequestAndUnlock(Worker& worker) ABSL_UNLOCK_FUNCTION(mutex_) {
    auto* message = new StreamMessage(*this);
    if (in_order_) answers_.emplace_back(message);
    message->bytes.Swap(&request_);
    const absl::Status admitted =
        admission_.AdmitRequest(message->request_bytes(), message->reserved, worker,
                                /*may_be_live=*/unanswered_ == 0);
    backed_up_bytes_ += message->reserved.bytes();
    // An unwritten answer shows that requests overlap too, since the worker may have run the last
    // request without polling.
    if (unanswered_++ + unwritten_ > 0) poll_policy_.NoteConcurrentRequest();
    // A read that starts before the answer is written makes gRPC send a window update in a packet
    // of its own, which doubles the round trip. So while requests come singly, the next read is
    // deferred until the worker has run this one. On a busy worker, that would cost a whole turn.
    const bool is_alone =
        admitted.ok() && unanswered_ == 1 && !worker.has_work() && !poll_policy_.ShouldPoll();
    const bool ends_turn = EndsTurn(message->request_bytes());
    reading_ = is_alone || ends_turn;
    Advance();
    mutex_.Unlock();
    if (admitted.ok()) {
      handler_->Handle(*message, worker);
    } else {
      handler_->Refuse(*message, admitted, worker);
    }
    const auto resume = [this](Worker& same) { ResumeReading(same); };
    if (is_alone) {
      worker.Schedule(resume, /*is_long=*/false, admission_.owner());
    } else if (ends_turn) {
      worker.ScheduleIntake(resume, admission_.owner());
    }
  }

  // gRPC polls no socket while it has events, and a stream with buffered messages always has one.
  // So a stream that is ahead of its answers pauses now and then, to let other connections be read.
  bool EndsTurn(int64_t request_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    constexpr int64_t kBytesATurn = 64 << 10;
    bytes_this_turn_ += request_bytes + Reservation::kBytesPerCall;
    if (unanswered_ > 1 && bytes_this_turn_ < kBytesATurn) return false;
    bytes_this_turn_ = 0;
    return unanswered_ > 1;
  }

  void ResumeReading(Worker& worker) {
    mutex_.Lock();
    reading_ = false;
    AdvanceAndUnlock(worker);
  }

  void OnWritten(bool ok, Worker& worker) {
    mutex_.Lock();
    writing_ = false;
    NoteWriteEnded();
    PopAnswer();
    if (!ok) Stop(absl::CancelledError());
    AdvanceAndUnlock(worker);
  }

  void OnFinished(bool /*ok*/, Worker& worker) {
    mutex_.Lock();
    finished_ = true;
    AdvanceAndUnlock(worker);
  }

  void NoteDone(Worker& worker) override {
    mutex_.Lock();
    Stop(absl::CancelledError());
    AdvanceAndUnlock(worker);
  }

  void Answer(StreamMessage* message, const absl::Status& status) {
    const MutexLock lock(mutex_);
    message->outcome = status;
    if (!in_order_) answers_.emplace_back(message);
    --unanswered_;
    ++unwritten_;
    if (!status.ok()) Stop(status);
    Advance();
  }

  // Takes no more requests, and ends with `status` once those that it has are answered.
  void Stop(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(accepting_, false)) status_ = status;
  }

  // Starts whichever of a write, a read and the finish can start now.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finishing_ || handler_ == nullptr) return;
    if (core_.is_shutting_down()) Stop(absl::UnavailableError("the server is shutting down"));
    if (drain_message_due_ && unanswered_ == 0 && !core_.is_ready()) QueueDrainMessage();
    if (!writing_) WriteNext();
    if (accepting_ && !requests_ended_ && !reading_ && !IsBackedUp()) {
      reading_ = true;
      stream_.Read(&request_, read_.tag());
    }
    if (unanswered_ + unwritten_ == 0 &&
        (!accepting_ || (requests_ended_ && !handler_->OutlastsRequests()))) {
      finishing_ = true;
      stream_.Finish(ToGrpcStatus(status_, context_), finish_.tag());
    }
  }

  bool IsBackedUp() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    constexpr int64_t kMaxBytes = 32 << 20;
    constexpr int64_t kMaxMessages = 4096;
    return unanswered_ + unwritten_ >= kMaxMessages ||
           backed_up_bytes_ >= std::min(kMaxBytes, core_.budget().limit() / 4);
  }

  void WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    constexpr int64_t kSmallBytes = 16 << 10;
    for (; !answers_.empty() && answers_[0]->outcome; PopAnswer()) {
      const StreamMessage& next = *answers_[0];
      if (dropping_) continue;
      if (!next.outcome->ok()) {
        // A stream that answers in order ends with the first request that failed.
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

  void PopAnswer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    backed_up_bytes_ -= answers_.front()->reserved.bytes();
    answers_.pop_front();
    --unwritten_;
  }

  void QueueDrainMessage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    drain_message_due_ = false;
    const google::protobuf::Message* drain_message = handler_->DrainMessage();
    auto message = std::make_unique<StreamMessage>(*this);
    if (drain_message == nullptr || !SerializeMessage(*drain_message, message->bytes).ok()) return;
    message->outcome = absl::OkStatus();
    answers_.push_back(std::move(message));
    ++unwritten_;
  }

  // Calls Advance, and deletes the stream if it has finished and no operation is pending.
  void AdvanceAndUnlock(Worker& worker) ABSL_UNLOCK_FUNCTION(mutex_) {
    Advance();
    const bool is_over = finished_ && is_done() && !reading_;
    mutex_.Unlock();
    if (!is_over) return;
    handler_->End(worker);
    delete this;
  }

  MemberCompletion<StreamCall> read_{this, &StreamCall::OnRead};
  MemberCompletion<StreamCall> written_{this, &StreamCall::OnWritten};
  MemberCompletion<StreamCall> finish_{this, &StreamCall::OnFinished};
  std::atomic<int64_t> backed_up_bytes_ = 0;

  // Begin sets it, before any other thread knows of the stream.
  std::unique_ptr<StreamHandler> handler_;

  Mutex mutex_;
  grpc::ByteBuffer request_ ABSL_GUARDED_BY(mutex_);
  // The first is the one being written, if any. A stream that answers in order also keeps its
  // unanswered requests here.
  std::deque<std::unique_ptr<StreamMessage>> answers_ ABSL_GUARDED_BY(mutex_);
  int64_t unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_this_turn_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t unwritten_ ABSL_GUARDED_BY(mutex_) = 0;
  BatchPollPolicy poll_policy_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  bool in_order_ ABSL_GUARDED_BY(mutex_) = false;
  bool accepting_ ABSL_GUARDED_BY(mutex_) = true;
  bool dropping_ ABSL_GUARDED_BY(mutex_) = false;
  bool drain_message_due_ ABSL_GUARDED_BY(mutex_) = true;
  // A read is under way, or has been deferred.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool requests_ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool finishing_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

GrpcCall* NewStreamCall(const Endpoint& endpoint) { return new StreamCall(endpoint); }

}  // namespace gruve
