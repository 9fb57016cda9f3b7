#include "player.h"

#include <algorithm>

#include "../targets.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "gruve/api/open_inference/tensors.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"
#include "gruve/transport/grpc/field_limits.h"

namespace gruve {
namespace {

using Flag = ScriptedRequest::Flag;
using google::protobuf::DynamicCastToGenerated;
using google::protobuf::Message;

void CheckInferResponse(const inference::ModelInferResponse& response) {
  Require(response.outputs_size() == response.raw_output_contents_size(), "each output has bytes");
  inference::ModelInferRequest echo;
  for (const auto& output : response.outputs()) {
    auto& input = *echo.add_inputs();
    input.set_datatype(output.datatype());
    *input.mutable_shape() = output.shape();
  }
  *echo.mutable_raw_input_contents() = response.raw_output_contents();
  Require(open_inference::BorrowInputs(echo).ok(), "an output's bytes fill its shape");
}

void CheckReply(const Message& reply) {
  if (const auto* whole = DynamicCastToGenerated<inference::ModelInferResponse>(&reply)) {
    CheckInferResponse(*whole);
  } else if (const auto* part =
                 DynamicCastToGenerated<inference::ModelStreamInferResponse>(&reply)) {
    CheckInferResponse(part->infer_response());
    Require(part->error_message().empty() || part->infer_response().outputs().empty(),
            "an error has no outputs");
  } else if (const auto* native = DynamicCastToGenerated<v1::InferResponse>(&reply)) {
    Require(BorrowTensors(native->outputs()).ok(), "an output's bytes fill its shape");
  } else if (const auto* step = DynamicCastToGenerated<v1::StepResponse>(&reply)) {
    Require(BorrowTensors(step->outputs()).ok(), "an output's bytes fill its shape");
  }
}

}  // namespace

// Deletes itself when it is answered, so that ASan sees any later use.
class Player::PlayedCall final : public Call {
 public:
  PlayedCall(Player& player, ScriptedRequest request, Outcome& outcome)
      : player_(player), request_(std::move(request)), outcome_(outcome) {}

  uint64_t owner() const override { return request_.Has(Flag::kOtherOwner) ? 7 : 0; }
  std::string_view Header(std::string_view /*name*/) const override {
    return request_.Has(Flag::kWithHeaders) ? "true" : "";
  }
  absl::Status CheckWanted() const override {
    return request_.Has(Flag::kCancelled) ? absl::CancelledError("gone") : absl::OkStatus();
  }
  int64_t request_bytes() const override { return std::ssize(request_.message); }

  absl::Status Parse(Message& request) override {
    google::protobuf::io::ArrayInputStream bytes(request_.message.data(),
                                                 static_cast<int>(request_bytes()));
    GRUVE_RETURN_IF_ERROR(CheckFieldCount(bytes, *request.GetDescriptor()));
    return request.ParseFromString(request_.message) ? absl::OkStatus() : Invalid("malformed");
  }

  absl::Status Reserve(int64_t bytes) override {
    Require(bytes >= 0, "no size is negative");
    const int64_t limit = request_.Has(Flag::kServerIsBusy) ? 0 : 16 << 20;
    return bytes > limit ? TooLarge("the server is busy") : absl::OkStatus();
  }

  void CountAs(absl::StatusCode code) override { is_error_ = code != absl::StatusCode::kOk; }

  void Reply(const Message& response) override {
    std::string bytes = response.SerializeAsString();
    const auto parsed = NewMessage(outcome_.method->descriptor->output_type());
    // It fails on text that is not UTF-8.
    Require(response.GetDescriptor() == parsed->GetDescriptor() && parsed->ParseFromString(bytes),
            "a client can parse the reply");
    CheckReply(*parsed);
    End(std::move(bytes));
  }

  void Fail(const absl::Status& status) override {
    Require(!status.ok() && !absl::IsInternal(status) && !absl::IsUnknown(status) &&
                !status.message().empty(),
            "a failure has a cause");
    End(std::nullopt);
  }

 private:
  void End(std::optional<std::string> reply) {
    const std::unique_ptr<PlayedCall> self(this);
    const std::lock_guard lock(player_.mutex_);
    if (reply && !is_error_) player_.service_.CountSuccess(*outcome_.method);
    outcome_.reply = std::move(reply);
    outcome_.answered = true;
    --player_.unanswered_;
    player_.answered_.notify_all();
  }

  Player& player_;
  const ScriptedRequest request_;
  Outcome& outcome_;
  bool is_error_ = false;
};

Player::~Player() {
  AwaitAll();
  while (!streams_.empty()) EndStream(*streams_.begin()->first);
  bulk_.reset();
  const auto changed_models = [](const Outcome& outcome) {
    return outcome.method->role == RequiredRole::kAdmin && outcome.reply;
  };
  if (std::ranges::any_of(outcomes_, changed_models)) service_.Reload();
  service_.RenewMethods();
}

void Player::Play(ScriptedRequest request) {
  if (!request.Has(Flag::kOverlaps)) AwaitAll();
  if (request.Has(Flag::kAfterAPause)) {
    seconds_ += 400;
    sessions_.Sweep();
  }
  if (!request.Has(Flag::kVerbatim)) FillIn(request);
  Start(request, worker_);
  if (request.Has(Flag::kEndsItsStream)) EndStream(service_.MethodOf(request));
}

bool Player::Ask(std::string_view method, const Message& request, Message& response) {
  AwaitAll();
  const Outcome& outcome =
      Start({service_.IndexOf(method), 0, request.SerializeAsString()}, worker_);
  AwaitAll();
  return outcome.reply && response.ParseFromString(*outcome.reply);
}

const Player::Outcome& Player::Start(const ScriptedRequest& request, Worker& worker) {
  const Method& method = service_.MethodOf(request);
  std::unique_lock lock(mutex_);
  Outcome& outcome = outcomes_.emplace_back(Outcome{&method});
  ++unanswered_;
  lock.unlock();

  Call& call = *new PlayedCall(*this, request, outcome);
  if (method.refuse_in_order && request.Has(Flag::kServerIsBusy)) {
    method.refuse_in_order(call, TooLarge("the server is busy"), worker);
    return outcome;
  }
  if (method.handle) {
    method.handle(call, worker);
    return outcome;
  }
  std::unique_ptr<StreamHandler>& stream = streams_[&method];
  if (stream == nullptr) stream = method.new_stream_handler();
  if (request.Has(Flag::kServerIsBusy)) {
    stream->Refuse(call, TooLarge("the server is busy"), worker);
  } else {
    stream->Handle(call, worker);
  }
  return outcome;
}

// No search would guess a generation, or a record with its checksum.
void Player::FillIn(ScriptedRequest& request) {
  const auto message = NewMessage(service_.MethodOf(request).descriptor->input_type());
  if (!message->ParseFromString(request.message)) return;
  if (auto* step = DynamicCastToGenerated<v1::StepRequest>(message.get())) {
    CountFromSessions(*step, request.flags);
  } else if (auto* part = DynamicCastToGenerated<v1::StreamRequest>(message.get())) {
    if (part->has_step()) CountFromSessions(*part->mutable_step(), request.flags);
  } else if (auto* forecast = DynamicCastToGenerated<v1::ForecastRequest>(message.get())) {
    v1::StepRequest row;
    row.set_model(forecast->model());
    row.add_ids(forecast->id());
    row.add_generations(forecast->generation());
    row.add_positions(forecast->position());
    CountFromSessions(row, request.flags);
    forecast->set_generation(row.generations(0));
    forecast->set_position(row.positions(0));
  } else if (auto* import = DynamicCastToGenerated<v1::ImportSessionsRequest>(message.get())) {
    v1::ExportSessionsResponse exported;
    const std::lock_guard lock(mutex_);
    for (const Outcome& outcome : outcomes_) {
      if (outcome.reply && outcome.method->descriptor->name() == "ExportSessions") {
        exported.MergeFromString(*outcome.reply);
      }
    }
    for (std::string& record : *import->mutable_records()) {
      if (record.empty() && !exported.records().empty()) record = *exported.records().rbegin();
    }
  } else {
    return;
  }
  request.message = message->SerializeAsString();
}

void Player::CountFromSessions(v1::StepRequest& step, uint8_t flags) {
  // On a worker of its own, so that the steps which are queued stay so.
  Worker lister(*bulk_);
  const Outcome& listing = Start(
      {service_.IndexOf("ListSessions"), static_cast<uint8_t>(flags & Flag::kOtherOwner)}, lister);
  lister.RunAll();
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return listing.answered; });
  v1::ListSessionsResponse listed;
  listed.ParseFromString(listing.reply.value_or(""));
  const int rows = std::min({step.ids_size(), step.generations_size(), step.positions_size()});
  for (int row = 0; row < rows; ++row) {
    for (const v1::SessionInfo& session : listed.sessions()) {
      if (session.model() != step.model() || session.id() != step.ids(row)) continue;
      step.set_generations(row, step.generations(row) + session.generation());
      step.set_positions(row, step.positions(row) + session.position());
    }
  }
}

// A call that is never answered shows as libFuzzer's time-out.
void Player::AwaitAll() {
  worker_.RunAll();
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return unanswered_ == 0; });
}

void Player::EndStream(const Method& method) {
  const auto stream = streams_.extract(&method);
  if (stream.empty()) return;
  AwaitAll();
  stream.mapped()->End(worker_);
  worker_.RunAll();
}

}  // namespace gruve
