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
  GRUVE_ASSIGN_OR_RETURN(
      const StreamState state,
      StartingState(*served->model, served->name, pieces, allows_non_finite, old_state));
  if (!state.bytes.IsDefined()) return SessionContents{state.format, served};
  return SessionContents{.format = state.format,
                         .served = served,
                         .state = CopyOfBytes(state.bytes.data(), state.format->bytes())};
}

std::string DescribeSession(const SessionName& name) {
  return DescribeSession(name.model, name.id);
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
