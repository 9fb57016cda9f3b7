#include "gruve/client/session.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gruve/client/internal/step_retrier.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using internal::ClientCore;
using internal::ClientSession;
using internal::RetryingCall;

template <typename Request>
Request RequestFor(const ClientSession& session) {
  Request request;
  request.set_model(session.model);
  request.set_id(session.id);
  return request;
}

// A call for a stored session may fail over, and retries for up to resume_timeout. Any other goes
// only to the session's home, without a back-off.
RetryingCall SessionCall(ClientCore& core, const ClientSession& session) {
  if (!session.stored) return {{nullptr, session.home(), {}}, session.model, session.id};
  const auto retry_window = core.replicas.options().resume_timeout;
  return {{&core.replicas, session.home(), retry_window}, session.model, session.id};
}

// Replacing the state twice gives the same result, so the call is safe to repeat.
absl::Status ReplaceState(ClientCore& core, ClientSession& session, const std::string& method,
                          const google::protobuf::MessageLite& request) {
  GRUVE_RETURN_IF_ERROR(session.Claim());
  const absl::Cleanup release = [&] { session.Release(); };
  RetryingCall call = SessionCall(core, session);
  v1::SessionInfo info;
  absl::Status status = call.Call(method, request, info);
  if (status.ok()) {
    session.ResetTo(info);
    core.steps.SetHome(session, call.policy().replica());
  } else if (absl::IsUnavailable(status) && call.policy().in_doubt()) {
    return absl::UnavailableError(
        absl::StrCat(status.message(), "; the session's state may or may not have been replaced"));
  }
  return status;
}

absl::Status WentBackError(const v1::SessionInfo& info, const std::string& id) {
  return absl::UnavailableError(absl::StrCat("session ", Quoted(id), " went back to position ",
                                             info.position(),
                                             " when a server was lost; try again"));
}

}  // namespace

Session::Session(std::shared_ptr<ClientCore> core, std::shared_ptr<ClientSession> session)
    : core_(std::move(core)), session_(std::move(session)) {}

Session& Session::operator=(Session&& other) noexcept {
  // The session that this object held is destroyed with `taken`.
  Session taken(std::move(other));
  core_.swap(taken.core_);
  session_.swap(taken.session_);
  return *this;
}

Session::~Session() {
  if (session_) core_->steps.StartFinalCheckpoint(session_);
}

const std::string& Session::model() const { return session_->model; }
const std::string& Session::id() const { return session_->id; }
uint64_t Session::position() const { return session_->position; }

std::optional<uint64_t> Session::durable_position() const {
  if (!session_->stored) return std::nullopt;
  return session_->durable.load();
}

absl::StatusOr<NamedTensors> Session::Step(const NamedTensors& inputs) {
  return core_->steps.Step(session_, &inputs);
}

absl::Status Session::StepAsync(const NamedTensors& inputs, StepCallback done) {
  return core_->steps.StepAsync(session_, &inputs, std::move(done));
}

absl::StatusOr<NamedTensors> Session::Finish() { return core_->steps.Step(session_, nullptr); }

absl::Status Session::FinishAsync(StepCallback done) {
  return core_->steps.StepAsync(session_, nullptr, std::move(done));
}

absl::StatusOr<NamedTensors> Session::Forecast(const NamedTensors& next, int64_t frames,
                                               const Feedback& feedback) const {
  auto request = RequestFor<v1::ForecastRequest>(*session_);
  request.set_generation(session_->generation);
  request.set_position(position());
  GRUVE_RETURN_IF_ERROR(TensorsToProto(next, *request.mutable_inputs()));
  request.set_frames(frames);
  request.set_feedback_output(feedback.output);
  request.set_feedback_input(feedback.input);
  v1::ForecastResponse response;
  absl::Status status = SessionCall(*core_, *session_).Call("Forecast", request, response);
  if (absl::IsOutOfRange(status) && session_->stored) {
    // A checkpoint replays the steps that the server has lost.
    GRUVE_RETURN_IF_ERROR(core_->steps.StartCheckpoint(session_).get());
    status = SessionCall(*core_, *session_).Call("Forecast", request, response);
  }
  GRUVE_RETURN_IF_ERROR(status);
  return TensorsFromProto(response.outputs());
}

absl::Status Session::Checkpoint() { return core_->steps.StartCheckpoint(session_).get(); }

absl::Status Session::Sync() {
  ClientSession& session = *session_;
  GRUVE_RETURN_IF_ERROR(session.Claim());
  const absl::Cleanup release = [&] { session.Release(); };
  RetryingCall call = SessionCall(*core_, session);
  v1::SessionInfo info;
  GRUVE_RETURN_IF_ERROR(call.Call("GetSession", RequestFor<v1::GetSessionRequest>(session), info));
  core_->steps.SetHome(session, call.policy().replica());
  // If the server is only behind, keep the replay buffer: the next step brings it up to date.
  const bool agrees = info.generation() == session.generation &&
                      (info.position() == session.position ||
                       session.replay_buffer.StartingAt(info.position()) != nullptr);
  if (!agrees || session.diverged) session.ResetTo(info);
  session.skip_final_checkpoint = false;
  return absl::OkStatus();
}

absl::StatusOr<v1::ModelInfo> Session::DescribeModel() const {
  auto request = RequestFor<v1::GetSessionRequest>(*session_);
  request.set_return_model(true);
  v1::SessionInfo info;
  GRUVE_RETURN_IF_ERROR(SessionCall(*core_, *session_).Call("GetSession", request, info));
  return std::move(*info.mutable_model_info());
}

absl::StatusOr<NamedTensors> Session::GetState() const {
  auto request = RequestFor<v1::GetSessionRequest>(*session_);
  request.set_return_state(true);
  for (bool replayed = false;; replayed = true) {
    const uint64_t answered = position();
    v1::SessionInfo info;
    GRUVE_RETURN_IF_ERROR(SessionCall(*core_, *session_).Call("GetSession", request, info));
    if (info.generation() != session_->generation || info.position() >= answered) {
      return TensorsFromProto(info.state());
    }
    if (replayed) return WentBackError(info, id());
    // A checkpoint replays the steps that the server has lost.
    GRUVE_RETURN_IF_ERROR(core_->steps.StartCheckpoint(session_).get());
  }
}

absl::Status Session::SetState(const NamedTensors& state) {
  auto request = RequestFor<v1::SetSessionStateRequest>(*session_);
  GRUVE_RETURN_IF_ERROR(TensorsToProto(state, *request.mutable_state()));
  return ReplaceState(*core_, *session_, "SetSessionState", request);
}

absl::Status Session::Reset() {
  return ReplaceState(*core_, *session_, "ResetSession",
                      RequestFor<v1::ResetSessionRequest>(*session_));
}

absl::StatusOr<Session> Session::Fork(const std::string& new_id) const {
  const uint64_t answered = position();
  // After a checkpoint, any replica can make the copy. In a callback or during a step, the
  // checkpoint fails with FAILED_PRECONDITION, and the copy's position is checked instead.
  if (absl::Status status = core_->steps.StartCheckpoint(session_).get();
      !status.ok() && !absl::IsFailedPrecondition(status)) {
    return status;
  }
  const bool may_be_behind = session_->stored && session_->durable < answered;
  auto request = RequestFor<v1::ForkSessionRequest>(*session_);
  request.set_new_id(new_id);
  RetryingCall call = SessionCall(*core_, *session_);
  v1::SessionInfo info;
  const absl::Status status = call.Call("ForkSession", request, info);
  if (!status.ok()) return internal::ExplainOpenInDoubt(status, call.policy().in_doubt());
  Session fork(core_, std::make_shared<ClientSession>(info, call.policy().replica()));
  if (!may_be_behind || info.position() >= answered) return fork;
  fork.Close().IgnoreError();
  return WentBackError(info, id());
}

absl::Status Session::Close() {
  GRUVE_RETURN_IF_ERROR(session_->Claim());
  const absl::Cleanup release = [&] { session_->Release(); };
  v1::CloseSessionsRequest request;
  request.set_model(model());
  request.add_ids(id());
  RetryingCall call = SessionCall(*core_, *session_);
  const absl::Status status = call.Run([&](internal::Connection& connection) {
    v1::CloseSessionsResponse response;
    internal::Attempt attempt = connection.Call("CloseSessions", request, response);
    for (const v1::RowError& error : response.errors()) {
      attempt.status = StatusFromProto(error);
      if (absl::IsUnavailable(attempt.status)) attempt.outcome = internal::Attempt::Outcome::kLost;
    }
    return attempt;
  });
  if (!internal::IsClosedAlready(status, call.policy().in_doubt())) GRUVE_RETURN_IF_ERROR(status);
  session_->replay_buffer.Clear();
  return absl::OkStatus();
}

}  // namespace gruve
