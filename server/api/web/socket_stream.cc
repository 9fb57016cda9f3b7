// The WebSocket at /v1/models/NAME/stream: one session, which takes one step at a time.
//
// A session can repeat only its last step. So a named one takes no more audio until a pong shows
// that the client has the last answer, and whatever arrives meanwhile becomes one step. However
// the connection breaks, at most one answer is then lost, and that step can be repeated.

#include "gruve/api/web/backlog.h"
#include "gruve/api/web/json_tensors.h"
#include "gruve/api/web/routes.h"
#include "gruve/api/web/stream_messages.h"
#include "gruve/api/web/web_step.h"
#include "gruve/base/error_reasons.h"
#include "gruve/json/message_json.h"
#include "gruve/serving/session_control.h"
#include "gruve/tensor/make.h"

namespace gruve::web {
namespace {

using Served = absl::StatusOr<std::shared_ptr<const ServedModel>>;

// Returns whether a client that connects again may succeed.
bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsOutOfRange(status) ||
         absl::IsDeadlineExceeded(status) || ReasonOf(status) == kReasonOverloaded;
}

class SocketStream final : public SocketHandler {
 public:
  SocketStream(SessionStorage storage, StreamOptions options, Served served)
      : storage_(storage), options_(std::move(options)), to_open_(std::move(served)) {}

  void OnOpen(WebSocket& socket, Worker& worker) override {
    socket_ = &socket;
    Suspend();
    SessionContext context(storage_, worker);
    const auto attach = [this](const absl::StatusOr<const ServedSession*>& session,
                               SessionContext& /*own*/) {
      const absl::Status status = session.ok() ? Attach(**session) : session.status();
      Resume([this, status] { status.ok() ? Greet() : Fail(status); });
    };
    if (options_.answered.value_or(0) > 0) {
      return WithSession(name(), Access::kUse, context, attach);
    }
    OpenOptions options = {.owner = socket.owner()};
    if (!is_named()) {
      stream_id_ = options.owning_stream_id = context.table().NewUniqueNumber();
      options_.session = absl::StrCat("s", absl::Hex(stream_id_));
    }
    AttachOrOpenSession(name(), std::move(to_open_), std::move(options), context, attach);
  }

  void OnMessage(std::string_view bytes, bool is_binary, Worker& worker) override {
    // A message that cannot be read ends the stream in its turn, so it must not join another.
    const bool is_whole = bytes.size() % sample_bytes() == 0;
    backlog_.Add(bytes, is_binary, is_named() && is_whole && !has_broken_sample_);
    has_broken_sample_ |= is_binary && !is_whole;
    Advance(worker);
  }

  void OnPong(Worker& worker) override {
    awaits_pong_ = false;
    Advance(worker);
  }

  void OnSent(Worker& worker) override { Advance(worker); }

  void OnRefusal(const absl::Status& why, Worker& worker) override {
    refusal_ = why;
    Advance(worker);
  }

  void OnClosed(Worker& worker) override {
    is_over_ = true;
    Advance(worker);
  }

 private:
  static constexpr int64_t kMaxStepSamples = 1 << 16;

  bool is_named() const { return stream_id_ == 0 && !options_.session.empty(); }
  SessionName name() const { return {socket_->owner(), options_.model, options_.session}; }
  const Model& model() const { return *served_->model; }
  const std::optional<AudioSummary>& audio() const { return model().summary().audio; }
  size_t sample_bytes() const { return ElementBytes(TypeOfSamples(options_.encoding)); }

  // Between these two, the members belong to whichever thread has the work, apart from those that
  // the On... functions set.
  void Suspend() {
    is_suspended_ = true;
    socket_->Suspend();
  }
  void Resume(std::function<void()> then, std::chrono::nanoseconds delay = {}) {
    socket_->Resume(
        [this, then = std::move(then)](Worker& worker) {
          is_suspended_ = false;
          then();
          Advance(worker);
        },
        delay);
  }

  absl::Status Attach(const ServedSession& session) {
    served_ = session.served;
    generation_ = session.generation;
    position_ = session.position;
    if (session.epoch != 0) durable_position_ = session.durable_position;
    const int64_t own_rate = model().streamer()->SampleRateOf(session.state.get());
    sample_rate_ = options_.sample_rate != 0 ? options_.sample_rate : own_rate;
    if (session.state != nullptr && sample_rate_ != own_rate) {
      return absl::FailedPreconditionError(absl::StrCat(
          DescribeSession(name()), " has a sample rate of ", own_rate, " Hz, not ", sample_rate_));
    }
    answered_ = options_.answered.value_or(position_);
    if (answered_ >= position_) return absl::OkStatus();
    if (answered_ + session.last_step.frames != position_) {
      return absl::DataLossError(absl::StrCat(DescribeSession(name()), " is at position ",
                                              position_, ", so the answers from ", answered_,
                                              " on cannot be given again"));
    }
    repeated_frames_ = session.last_step.frames;
    position_ = answered_;
    return absl::OkStatus();
  }

  void Greet() {
    std::string text =
        absl::StrCat(R"({"session":)", TextToJson(options_.session), R"(,"position":)", position_);
    if (durable_position_) absl::StrAppend(&text, R"(,"durable_position":)", DurablePosition());
    if (audio()) absl::StrAppend(&text, R"(,"sample_rate":)", sample_rate_);
    socket_->SendText(text + "}");
  }

  // The client must keep the input of a step that it may yet have to repeat.
  uint64_t DurablePosition() const { return std::min(*durable_position_, position_); }

  void Fail(const absl::Status& status) {
    if (std::exchange(is_over_, true)) return;
    socket_->CountAs(status.code());
    socket_->SendText(WebResponse::Error(status).body);
    socket_->Close(IsTransient(status) ? CloseCode::kTryAgain : CloseCode::kRefused);
  }

  void Advance(Worker& worker) {
    if (!is_suspended_ && !refusal_.ok()) Fail(refusal_);
    // A pong cannot get past a full backlog, so the stream then goes on without it.
    const bool may_go_on = !is_suspended_ && !is_over_ && (!awaits_pong_ || backlog_.is_full());
    if (may_go_on && has_finished_) {
      CloseAfterFinish(worker);
    } else if (may_go_on && !backlog_.empty() && !socket_->is_backed_up()) {
      if (!backlog_.front_is_binary()) {
        TakeText(worker);
      } else if (const absl::Status status = TakeAudio(worker); !status.ok()) {
        Fail(status);
      }
    }
    socket_->SetBacklog(backlog_.bytes(), backlog_.is_full());
    if (is_over_ && !is_suspended_ && stream_id_ != 0) {
      SessionContext context(storage_, worker);
      CloseSessionsOfStream(stream_id_, context);
    }
  }

  absl::Status TakeAudio(Worker& worker) {
    if (!audio()) {
      return Invalid("model ", Quoted(options_.model),
                     R"( takes no audio, so send {"inputs": ...})");
    }
    const std::string_view bytes = backlog_.front();
    if (bytes.size() % sample_bytes() != 0) {
      return Invalid("a message has ", bytes.size(), " bytes, which are not whole samples of ",
                     sample_bytes(), " bytes; check ?encoding");
    }
    const auto present = static_cast<int64_t>(bytes.size() / sample_bytes());
    if (present < repeated_frames_ && backlog_.front_may_grow()) return absl::OkStatus();
    int64_t count = std::min(present, repeated_frames_ > 0 ? repeated_frames_ : kMaxStepSamples);
    if (position_ < answered_) count = std::min(count, static_cast<int64_t>(answered_ - position_));
    const size_t taken = count * sample_bytes();
    NamedTensors inputs = other_inputs_;
    GRUVE_ASSIGN_OR_RETURN(inputs.emplace_back(),
                           AudioInput(bytes.substr(0, taken), options_.encoding));
    GRUVE_ASSIGN_OR_RETURN(Tensor rate, CreateInts({1, 1}, {sample_rate_}));
    inputs.push_back({kSampleRateName, std::move(rate)});
    Suspend();
    Step({std::move(inputs)}, taken, worker);
    return absl::OkStatus();
  }

  void TakeText(Worker& worker) {
    constexpr size_t kLongTextBytes = 32 << 10;
    // Later messages do not move a text message.
    const std::string_view text = backlog_.front();
    Suspend();
    if (text.size() < kLongTextBytes) {
      RunCommand(text, worker);
    } else {
      worker.Schedule([this, text](Worker& bulk) { RunCommand(text, bulk); }, /*is_long=*/true,
                      socket_->owner());
    }
  }

  void RunCommand(std::string_view text, Worker& worker) {
    const absl::Status room = socket_->Reserve(JsonDocument::kMaxGrowth * std::ssize(text));
    absl::StatusOr<StreamCommand> command = room.ok() ? StreamCommand::Parse(text, model()) : room;
    if (command.ok() && audio() && !command->inputs.empty()) {
      const absl::Status kept = KeepOtherInputs(*command);
      if (kept.ok()) return Resume([this, size = text.size()] { backlog_.Drop(size); });
      command = kept;
    }
    if (!command.ok()) return ResumeAfter(command.status());
    if (const absl::Status fits = CheckResumes(*command); !fits.ok()) return ResumeAfter(fits);
    Step(*std::move(command), text.size(), worker);
  }

  // An answer cannot be given in part, so a step must not pass the position that the client gave.
  absl::Status CheckResumes(const StreamCommand& command) const {
    if (position_ >= answered_) return absl::OkStatus();
    uint64_t end = position_;
    for (const auto& [name, tensor] : command.inputs) {
      GRUVE_ASSIGN_OR_RETURN(const size_t index, FindPort(model().inputs(), name));
      const int axis = model().analysis().input_axes[index];
      const bool counts_frames =
          !model().analysis().call && axis != kNoTimeAxis && axis + 1 < tensor.rank();
      end = std::max(end, position_ + (counts_frames ? tensor.size(axis + 1) : 1));
    }
    if (command.finishes && ++end < answered_) {
      return Invalid("?position is ", answered_, ", but the stream finishes at ", end);
    }
    if (end <= answered_) return absl::OkStatus();
    return Invalid("?position is ", answered_,
                   ", so a message must end there, but this one runs from ", position_, " to ",
                   end);
  }

  absl::Status KeepOtherInputs(const StreamCommand& command) {
    for (const char* own : {"audio", "mulaw", "alaw", kSampleRateName}) {
      if (FindTensor(command.inputs, own) == nullptr) continue;
      return Invalid("input \"", own, "\" is not for JSON: send audio in binary messages");
    }
    if (command.finishes) return Invalid(R"(for an audio model, send "finish" alone)");
    other_inputs_ = command.inputs;
    return absl::OkStatus();
  }

  // `taken` is the number of bytes that the step has from the backlog.
  void Step(StreamCommand command, size_t taken, Worker& worker) {
    const bool finishes = command.finishes;
    const auto done = [this, taken, finishes](const absl::StatusOr<WebStep::Result>& result) {
      if (!result.ok()) return ResumeAfter(result.status());
      const bool was_behind = std::exchange(position_, result->position) < answered_;
      if (durable_position_) durable_position_ = result->durable_position;
      StreamAnswer answer =
          StreamAnswer::Of(result->outputs[0], audio() && audio()->gives_audio, position_, finishes,
                           durable_position_ ? std::optional(DurablePosition()) : std::nullopt);
      Resume([this, taken, finishes, was_behind, answer = std::move(answer)]() mutable {
        backlog_.Drop(taken);
        has_finished_ = finishes;
        Send(std::move(answer), was_behind);
      });
    };
    StartWebStep({options_.model,
                  {{options_.session, generation_}},
                  position_,
                  std::move(command.inputs),
                  finishes},
                 *socket_, storage_, worker, done);
  }

  // Under overload the message stays in the backlog, and is taken again after a pause. That must
  // end, since the room that it waits for may be held by its own backlog, or by another socket's.
  void ResumeAfter(const absl::Status& error) {
    constexpr std::chrono::milliseconds kPause(20);
    constexpr int kMaxPauses = 250;
    if (ReasonOf(error) == kReasonOverloaded && ++pauses_ <= kMaxPauses)
      return Resume([] {}, kPause);
    Resume([this, error] { Fail(error); });
  }

  void Send(StreamAnswer answer, bool was_behind) {
    socket_->CountAs(absl::StatusCode::kOk);
    pauses_ = 0;
    if (position_ > answered_) repeated_frames_ = 0;
    // The client has had the answers to input that it sends again.
    if (was_behind && position_ <= answered_) return;
    if (!answer.audio.empty()) socket_->SendBinary(std::move(answer.audio));
    socket_->SendText(std::move(answer.text));
    awaits_pong_ = is_named() && (audio() || has_finished_);
    if (awaits_pong_) socket_->SendPing();
  }

  void CloseAfterFinish(Worker& worker) {
    Suspend();
    SessionContext context(storage_, worker);
    CloseSession(name(), context, [this](const absl::StatusOr<SessionSummary>& closed) {
      Resume([this, status = closed.status()] {
        if (!status.ok()) return Fail(status);
        is_over_ = true;
        socket_->Close(CloseCode::kNormal);
      });
    });
  }

  const SessionStorage storage_;
  StreamOptions options_;
  Served to_open_;
  WebSocket* socket_ = nullptr;
  // It is 0 for a named session.
  uint64_t stream_id_ = 0;

  std::shared_ptr<const ServedModel> served_;
  uint64_t generation_ = 0;
  // The position of the next input.
  uint64_t position_ = 0;
  std::optional<uint64_t> durable_position_;
  int64_t sample_rate_ = 0;
  // The position up to which the client had answers when it connected.
  uint64_t answered_ = 0;
  // If it is not 0, the next step is a repeat, and must have the same length.
  int64_t repeated_frames_ = 0;
  // For an audio model, the inputs that go with each step.
  NamedTensors other_inputs_;

  Backlog backlog_;
  absl::Status refusal_;
  // How often the first message has been put off.
  int pauses_ = 0;
  bool has_broken_sample_ = false;
  bool is_suspended_ = false;
  bool awaits_pong_ = false;
  bool has_finished_ = false;
  bool is_over_ = false;
};

absl::StatusOr<std::unique_ptr<SocketHandler>> AcceptStream(const Backend& backend,
                                                            const WebTarget& target) {
  GRUVE_ASSIGN_OR_RETURN(StreamOptions options, StreamOptions::Parse(target));
  Served served = backend.models.Find(options.model);
  // A named session can outlive its model.
  if (served.ok() || options.session.empty()) {
    GRUVE_RETURN_IF_ERROR(served.status());
    const Model& model = *(*served)->model;
    GRUVE_RETURN_IF_ERROR(StartingState(model, options.model, {}).status());
    if (!model.summary().audio &&
        (options.sample_rate != 0 || !target.InQuery("encoding").empty())) {
      return Invalid("model ", Quoted(options.model),
                     " takes no audio, so give neither ?encoding nor ?sample_rate");
    }
  }
  return std::make_unique<SocketStream>(backend.sessions, std::move(options), std::move(served));
}

}  // namespace

Route StreamRoute(const Backend& backend) {
  return {.verb = "GET",
          .pattern = "/v1/models/{model}/stream",
          .name = "Stream",
          .parameters = {"encoding", "sample_rate", "session", "position"},
          .accept_socket = [&backend](const WebTarget& target) {
            return AcceptStream(backend, target);
          }};
}

}  // namespace gruve::web
