#include "gruve/session/session.h"

#include <algorithm>

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve {

SessionContents SessionContents::Copy() const {
  SessionContents copy = {format, served, idle_timeout, owning_stream_id, generation, position};
  if (state) copy.state = CopyOfBytes(state.get(), format->bytes());
  if (last_step.frames > 0) {
    copy.last_step = {last_step.input_hash, CopyOfBytes(last_step.kept.get(), last_step.kept_bytes),
                      last_step.frames, last_step.kept_bytes, last_step.kept_outputs};
  }
  return copy;
}

SessionSummary SummaryOf(const ServedSession& session, TimePoint now) {
  return {.model = session.served->name,
          .id = session.id,
          .generation = session.generation,
          .position = session.position,
          .state_bytes = session.format->bytes(),
          .idle = std::max(now - session.last_used, {}),
          .idle_timeout = session.idle_timeout,
          .model_version = session.served->version,
          .durable_position =
              session.epoch == 0 ? std::nullopt : std::optional(session.durable_position.load()),
          .owner = session.owner,
          .served = session.served};
}

absl::StatusOr<SessionContents> StartingContents(const std::shared_ptr<const ServedModel>& served,
                                                 std::span<const NamedTensor> pieces,
                                                 bool allows_non_finite,
                                                 const std::byte* old_state) {
  const Streamer* streamer = served->model->streamer();
  if (streamer == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(served->name), " does not stream: ", served->model->analysis().obstacle));
  }
  absl::StatusOr<StreamState> state = streamer->RestartState(pieces, old_state);
  if (state.ok() && !state->bytes.IsDefined()) return SessionContents{state->format, served};
  if (state.ok() && !allows_non_finite && !state->format->IsFinite(state->bytes.data())) {
    state = Invalid("the state holds NaN or infinity");
  }
  if (!state.ok()) return Within("model " + Quoted(served->name), state.status());
  return SessionContents{.format = state->format,
                         .served = served,
                         .state = CopyOfBytes(state->bytes.data(), state->format->bytes())};
}

std::unique_ptr<std::byte[]> CopyOfBytes(const std::byte* from, int64_t bytes) {
  auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes);
  std::copy_n(from, bytes, copy.get());
  return copy;
}

std::string DescribeSession(const SessionName& name) {
  return absl::StrCat("session ", Quoted(name.id), " of model ", Quoted(name.model));
}

absl::Status SessionClosedError(const SessionName& name) {
  return WithReason(kReasonSessionClosed,
                    absl::FailedPreconditionError(DescribeSession(name) + " was closed"));
}

absl::Status SessionExpiredError(const SessionName& name) {
  return WithReason(kReasonSessionExpired,
                    absl::FailedPreconditionError(DescribeSession(name) +
                                                  " has expired: it was idle for too long"));
}

absl::Status SessionAlreadyOpenError(const SessionName& name) {
  return absl::AlreadyExistsError(DescribeSession(name) + " is already open");
}

}  // namespace gruve
