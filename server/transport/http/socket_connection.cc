// A WebSocket, whose messages go to a SocketHandler.

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <deque>

#include "gruve/tensor/status.h"
#include "gruve/transport/http/connection.h"

namespace gruve {
namespace {

namespace websocket = beast::websocket;

class SocketConnection final : public WebConnection,
                               public WebSocket,
                               public std::enable_shared_from_this<SocketConnection> {
 public:
  SocketConnection(WebThread& thread, std::unique_ptr<ByteStream> stream, Upgrade upgrade)
      : WebConnection(thread, std::move(stream)), upgrade_(std::move(upgrade)) {}

  void Start() {
    // A browser that offers subprotocols, as for its token, needs one of them chosen.
    const bool offers_ours =
        http::token_list(upgrade_.request[http::field::sec_websocket_protocol]).exists("gruve");
    socket_.set_option(
        websocket::stream_base::decorator([offers_ours](websocket::response_type& response) {
          response.set(http::field::server, "gruve");
          if (offers_ours) response.set(http::field::sec_websocket_protocol, "gruve");
        }));
    socket_.auto_fragment(false);
    // OnRead has its own limit, for which it can give a reason.
    socket_.read_message_max(0);
    socket_.control_callback([this](websocket::frame_type kind, std::string_view payload) {
      OnControlFrame(kind, payload);
    });
    SetDeadline(kPatience);
    socket_.async_accept(upgrade_.request, [self = shared_from_this()](ErrorCode error) {
      if (!error) self->OnAccepted();
    });
  }

  void NoteShutdown() override { Refuse(absl::UnavailableError("the server is shutting down")); }

  uint64_t owner() const override { return upgrade_.admission->owner(); }
  absl::Status CheckWanted() const override { return CheckClientIsThere(); }
  absl::Status Reserve(int64_t bytes) override { return for_work_->Add(bytes); }
  void CountAs(absl::StatusCode code) override { upgrade_.answers.Add(code); }

  void SendText(std::string text) override { Queue({Output::Kind::kText, std::move(text)}); }
  void SendBinary(std::string bytes) override { Queue({Output::Kind::kBinary, std::move(bytes)}); }
  void SendPing() override {
    awaited_pong_ = std::to_string(++pings_);
    Queue({Output::Kind::kPing, awaited_pong_});
  }
  void Close(CloseCode code) override {
    Queue({Output::Kind::kClose, "", code});
    is_closing_ = true;
    SetDeadline(core_.is_shutting_down() ? std::chrono::seconds(1) : kPatience);
  }
  bool is_backed_up() const override {
    constexpr int64_t kMaxUnsentBytes = 256 << 10;
    return unsent_bytes_ > kMaxUnsentBytes;
  }

  void SetBacklog(int64_t bytes, bool pauses) override {
    backlog_bytes_ = bytes;
    is_paused_ = pauses;
    UpdateReservation();
    Read();
  }

  void Suspend() override {
    while_suspended_ = shared_from_this();
    for_work_.emplace(upgrade_.admission->byte_account());
  }
  void Resume(std::function<void(Worker&)> task, std::chrono::nanoseconds delay) override {
    PostAfter(delay, [self = std::move(while_suspended_), task = std::move(task)] {
      self->for_work_.reset();
      task(*self->thread_.worker);
    });
  }

 private:
  struct Output {
    enum class Kind : uint8_t { kText, kBinary, kPing, kClose };

    // The fixed part keeps many small messages from counting as nothing.
    int64_t cost() const { return 64 + std::ssize(bytes); }

    Kind kind;
    std::string bytes;
    CloseCode code = CloseCode::kNormal;
  };

  SocketHandler& handler() const { return *upgrade_.handler; }

  void OnAccepted() {
    upgrade_.request = {};
    is_open_ = true;
    NoteActivity();
    handler().OnOpen(*this, *thread_.worker);
    if (core_.is_shutting_down()) NoteShutdown();
    Read();
  }

  void Refuse(const absl::Status& why) {
    if (is_open_ && !std::exchange(is_refused_, true)) handler().OnRefusal(why, *thread_.worker);
  }

  void End() {
    Abort();
    if (std::exchange(is_open_, false)) handler().OnClosed(*thread_.worker);
  }

  void UpdateReservation() {
    held_.ReplaceWithReply(static_cast<int64_t>(input_.size()) + backlog_bytes_ + unsent_bytes_);
  }

  void Read() {
    if (is_reading_ || is_paused_ || is_refused_ || is_closing_ || !is_open_) return;
    is_reading_ = true;
    socket_.async_read_some(input_, kReadBytes,
                            [self = shared_from_this()](ErrorCode error, size_t count) {
                              self->OnRead(error, static_cast<int64_t>(count));
                            });
  }

  void OnRead(ErrorCode error, int64_t count) {
    // While it closes, the read ends early, and the close goes on.
    if (error && is_closing_ && error == asio::error::operation_aborted) return;
    if (error) return End();
    if (const absl::Status status = AdmitInput(count); !status.ok()) Refuse(status);
    if (is_refused_ || is_closing_) return;
    if (socket_.is_message_done()) {
      NoteActivity();
      const asio::const_buffer message = input_.data();
      handler().OnMessage({static_cast<const char*>(message.data()), message.size()},
                          socket_.got_binary(), *thread_.worker);
      input_.clear();
      if (input_.capacity() > kReadBytes) input_.shrink_to_fit();
      UpdateReservation();
    } else {
      if (static_cast<int64_t>(input_.size()) == count) message_began_ = ByteStream::Clock::now();
      deadline_ = DeadlineOfUpload(message_began_, static_cast<int64_t>(input_.size()));
    }
    is_reading_ = false;
    Read();
  }

  absl::Status AdmitInput(int64_t count) {
    constexpr size_t kMaxSocketMessageBytes = 16 << 20;
    if (input_.size() > kMaxSocketMessageBytes) {
      return TooLarge("a message is above the limit of ", kMaxSocketMessageBytes, " bytes");
    }
    CallAdmission& admission = *upgrade_.admission;
    if (admission.needs_reauthentication()) {
      GRUVE_RETURN_IF_ERROR(
          admission.Reauthenticate({upgrade_.authorization, upgrade_.certificate}));
    }
    return held_.Add(count);
  }

  void OnControlFrame(websocket::frame_type kind, std::string_view payload) {
    if (kind == websocket::frame_type::close) {
      is_closing_ = true;
      return SetDeadline(kPatience);
    }
    if (input_.size() == 0) NoteActivity();
    if (kind != websocket::frame_type::pong || awaited_pong_.empty() || payload != awaited_pong_) {
      return;
    }
    awaited_pong_.clear();
    // Beast does not allow new operations inside this callback.
    PostAfter({}, [self = shared_from_this()] {
      if (self->is_open_) self->handler().OnPong(*self->thread_.worker);
    });
  }

  void NoteActivity() {
    if (is_closing_) return;
    was_probed_ = false;
    SetDeadline(kMaxIdleTime / 2);
  }

  void OnDeadline() override {
    if (is_closing_ || !is_open_ || was_probed_) return Abort();
    if (input_.size() > 0) {
      return Refuse(absl::DeadlineExceededError("a message came too slowly"));
    }
    // A client that is silent must answer a ping, unless the server is not listening to it.
    was_probed_ = is_reading_;
    SetDeadline(kMaxIdleTime / 2);
    // A client may answer only the newest of several pings, so this stands for any earlier one.
    Queue({Output::Kind::kPing, awaited_pong_});
  }

  void Queue(Output output) {
    if (is_closing_ || !is_open_) return;
    unsent_bytes_ += output.cost();
    outputs_.push_back(std::move(output));
    UpdateReservation();
    // The write starts later, so that the messages of one answer can share a packet.
    if (outputs_.size() == 1) PostAfter({}, [self = shared_from_this()] { self->WriteNext(); });
  }

  void WriteNext() {
    const Output& next = outputs_.front();
    stream_->set_corked(outputs_.size() > 1);
    auto done = [self = shared_from_this()](ErrorCode error, size_t /*count*/ = 0) {
      self->OnWritten(error);
    };
    if (next.kind == Output::Kind::kPing) return socket_.async_ping(next.bytes.c_str(), done);
    if (next.kind == Output::Kind::kClose) {
      return socket_.async_close(static_cast<uint16_t>(next.code), done);
    }
    socket_.binary(next.kind == Output::Kind::kBinary);
    socket_.async_write(asio::buffer(next.bytes), done);
  }

  void OnWritten(ErrorCode error) {
    stream_->set_corked(false);
    if (error || outputs_.front().kind == Output::Kind::kClose) return End();
    const bool was_backed_up = is_backed_up();
    unsent_bytes_ -= outputs_.front().cost();
    outputs_.pop_front();
    UpdateReservation();
    if (!outputs_.empty()) WriteNext();
    if (was_backed_up && !is_backed_up() && is_open_) handler().OnSent(*thread_.worker);
  }

  Upgrade upgrade_;
  websocket::stream<ByteStream&, /*deflateSupported=*/false> socket_{*stream_};
  // The message that is arriving, those that the handler holds, and those that are unsent.
  Reservation held_{upgrade_.admission->byte_account()};
  std::optional<Reservation> for_work_;
  std::shared_ptr<SocketConnection> while_suspended_;

  beast::flat_buffer input_;
  TimePoint message_began_;
  int64_t backlog_bytes_ = 0;
  // The first is being written.
  std::deque<Output> outputs_;
  int64_t unsent_bytes_ = 0;
  uint64_t pings_ = 0;
  std::string awaited_pong_;

  // It holds from the handler's OnOpen to its OnClosed.
  bool is_open_ = false;
  bool is_reading_ = false;
  bool is_paused_ = false;
  bool is_refused_ = false;
  bool is_closing_ = false;
  bool was_probed_ = false;
};

}  // namespace

void ServeWebSocket(WebThread& thread, std::unique_ptr<ByteStream> stream, Upgrade upgrade) {
  std::make_shared<SocketConnection>(thread, std::move(stream), std::move(upgrade))->Start();
}

}  // namespace gruve
