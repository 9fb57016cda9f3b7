#include "gruve/session/session.h"

#include <algorithm>

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve {

SessionContents SessionContents::Copy() const {
  SessionContents copy = {format, served, idle_timeout, tie, generation, position};
  if (state) copy.state = CopyOfBytes(state.get(), format->bytes());
  if (last_step.frames > 0) {
    copy.last_step = {last_step.input_hash, CopyOfBytes(last_step.kept.get(), last_step.kept_bytes),
                      last_step.frames, last_step.kept_bytes, last_step.kept_outputs};
  }
  return copy;
}

SessionFacts FactsOf(const ServedSession& session, std::chrono::steady_clock::time_point now) {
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
          .owner = session.owner};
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

absl::Status SessionOpenError(const SessionName& name) {
  return absl::AlreadyExistsError(DescribeSession(name) + " is already open");
}

}  // namespace gruve
