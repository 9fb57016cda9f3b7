#include "gruve/client/session.h"

#include <future>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gruve/client/internal/courier.h"
#include "gruve/client/internal/session_calls.h"
#include "gruve/client/internal/tour.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using google::protobuf::MessageLite;
using internal::Courier;
using internal::Cursor;
using internal::Tour;

template <typename Request>
Request RequestFor(const Cursor& cursor) {
  Request request;
  request.set_model(cursor.model);
  request.set_id(cursor.id);
  return request;
}

absl::Status CallAbout(const Cursor& cursor, Tour& tour, const std::string& method,
                       const MessageLite& request, MessageLite& response) {
  return tour.Call(cursor.model, cursor.id, /*search=*/false, method, request, response);
}

// Doing it twice gives the same state, so it is repeated after a lost answer.
absl::Status Restart(Courier& courier, Cursor& cursor, const std::string& method,
                     const MessageLite& request) {
  GRUVE_RETURN_IF_ERROR(cursor.Claim());
  const absl::Cleanup release = [&] { cursor.Release(); };
  Tour tour(courier.fleet(), cursor);
  v1::SessionInfo info;
  absl::Status status = CallAbout(cursor, tour, method, request, info);
  if (status.ok()) {
    cursor.MoveTo(info);
    courier.Settle(cursor, tour.replica());
  } else if (absl::IsUnavailable(status) && tour.in_doubt()) {
    return absl::UnavailableError(
        absl::StrCat(status.message(), "; the session's state may or may not have been replaced"));
  }
  return status;
}

absl::Status AwaitCheckpoint(Courier& courier, const std::shared_ptr<Cursor>& cursor) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> future = result->get_future();
  courier.StartCheckpoint(cursor,
                          [result](const absl::Status& status) { result->set_value(status); });
  return future.get();
}

absl::Status WentBack(const Cursor& cursor, const v1::SessionInfo& info) {
  return absl::UnavailableError(absl::StrCat("session ", Quoted(cursor.id),
                                             " went back to position ", info.position(),
                                             " when a server was lost; try again"));
}

}  // namespace

Session::Session(std::shared_ptr<internal::ClientCore> core, std::shared_ptr<Cursor> cursor)
    : core_(std::move(core)), cursor_(std::move(cursor)) {}

Session& Session::operator=(Session&& other) noexcept {
  // The session that this object held is destroyed with `taken`.
  Session taken(std::move(other));
  core_.swap(taken.core_);
  cursor_.swap(taken.cursor_);
  return *this;
}

Session::~Session() {
  if (cursor_) core_->courier->StartFinalCheckpoint(cursor_);
}

const std::string& Session::model() const { return cursor_->model; }
const std::string& Session::id() const { return cursor_->id; }
uint64_t Session::position() const { return cursor_->position; }

std::optional<uint64_t> Session::durable_position() const {
  if (!cursor_->stored) return std::nullopt;
  return cursor_->durable.load();
}

absl::StatusOr<NamedTensors> Session::Step(const NamedTensors& inputs) {
  return core_->courier->Step(cursor_, inputs);
}

absl::Status Session::StepAsync(const NamedTensors& inputs, StepCallback done) {
  return core_->courier->StepAsync(cursor_, inputs, std::move(done));
}

absl::Status Session::Checkpoint() { return AwaitCheckpoint(*core_->courier, cursor_); }

absl::Status Session::Sync() {
  Cursor& cursor = *cursor_;
  GRUVE_RETURN_IF_ERROR(cursor.Claim());
  const absl::Cleanup release = [&] { cursor.Release(); };
  Tour tour(core_->fleet(), cursor);
  v1::SessionInfo info;
  GRUVE_RETURN_IF_ERROR(
      CallAbout(cursor, tour, "GetSession", RequestFor<v1::GetSessionRequest>(cursor), info));
  core_->courier->Settle(cursor, tour.replica());
  // A server that is only behind gets the kept steps with the next one.
  const bool agrees =
      info.generation() == cursor.generation &&
      (info.position() == cursor.position || cursor.kept.StartingAt(info.position()) != nullptr);
  if (!agrees || cursor.diverged) cursor.MoveTo(info);
  return absl::OkStatus();
}

absl::StatusOr<v1::ModelInfo> Session::DescribeModel() const {
  auto request = RequestFor<v1::GetSessionRequest>(*cursor_);
  request.set_return_model(true);
  Tour tour(core_->fleet(), *cursor_);
  v1::SessionInfo info;
  GRUVE_RETURN_IF_ERROR(CallAbout(*cursor_, tour, "GetSession", request, info));
  if (!info.has_model_info()) return Unsupported("the server does not describe a session's model");
  return std::move(*info.mutable_model_info());
}

absl::StatusOr<NamedTensors> Session::GetState() const {
  auto request = RequestFor<v1::GetSessionRequest>(*cursor_);
  request.set_return_state(true);
  for (bool caught_up = false;; caught_up = true) {
    const uint64_t answered = position();
    Tour tour(core_->fleet(), *cursor_);
    v1::SessionInfo info;
    GRUVE_RETURN_IF_ERROR(CallAbout(*cursor_, tour, "GetSession", request, info));
    if (info.generation() != cursor_->generation || info.position() >= answered)
      return TensorsFromProto(info.state());
    if (caught_up) return WentBack(*cursor_, info);
    // A checkpoint replays what the server has lost.
    GRUVE_RETURN_IF_ERROR(AwaitCheckpoint(*core_->courier, cursor_));
  }
}

absl::Status Session::SetState(const NamedTensors& state) {
  auto request = RequestFor<v1::SetSessionStateRequest>(*cursor_);
  GRUVE_RETURN_IF_ERROR(TensorsToProto(state, *request.mutable_state()));
  return Restart(*core_->courier, *cursor_, "SetSessionState", request);
}

absl::Status Session::Reset() {
  return Restart(*core_->courier, *cursor_, "ResetSession",
                 RequestFor<v1::ResetSessionRequest>(*cursor_));
}

absl::StatusOr<Session> Session::Fork(const std::string& new_id) const {
  const uint64_t answered = position();
  // Any replica then has all that is to be copied. That cannot be waited for in a callback, or
  // during a step.
  if (absl::Status status = AwaitCheckpoint(*core_->courier, cursor_);
      !status.ok() && !absl::IsFailedPrecondition(status)) {
    return status;
  }
  const bool at_risk = cursor_->stored && cursor_->durable < answered;
  auto request = RequestFor<v1::ForkSessionRequest>(*cursor_);
  request.set_new_id(new_id);
  Tour tour(core_->fleet(), *cursor_);
  v1::SessionInfo info;
  const absl::Status status = CallAbout(*cursor_, tour, "ForkSession", request, info);
  if (!status.ok()) return internal::ExplainOpenInDoubt(status, tour.in_doubt());
  Session fork(core_, internal::CursorAt(info, tour.replica()));
  if (!at_risk || info.position() >= answered) return fork;
  fork.Close().IgnoreError();
  return WentBack(*cursor_, info);
}

absl::Status Session::Close() {
  Cursor& cursor = *cursor_;
  GRUVE_RETURN_IF_ERROR(cursor.Claim());
  const absl::Cleanup release = [&] { cursor.Release(); };
  v1::CloseSessionsRequest request;
  request.set_model(model());
  request.add_ids(id());
  Tour tour(core_->fleet(), cursor);
  const absl::Status status = tour.Run(model(), id(), /*search=*/false, [&](internal::Replica& at) {
    v1::CloseSessionsResponse response;
    internal::Attempt attempt = at.connection->Call("CloseSessions", request, response);
    for (const v1::RowError& error : response.errors()) {
      attempt.status = StatusFromProto(error.code(), error.message());
      if (absl::IsUnavailable(attempt.status)) attempt.fate = internal::Attempt::Fate::kLost;
    }
    return attempt;
  });
  if (!internal::IsClosedAlready(status, tour.in_doubt())) GRUVE_RETURN_IF_ERROR(status);
  cursor.kept.Clear();
  return absl::OkStatus();
}

}  // namespace gruve
