#include "gruve/record/session_rules.h"

namespace gruve {

absl::Status CheckSessionId(std::string_view id) {
  if (!id.empty() && id.size() <= kMaxSessionIdBytes) return absl::OkStatus();
  return Invalid("a session id has ", id.size(), " bytes, expected at ",
                 id.empty() ? "least 1" : absl::StrCat("most ", kMaxSessionIdBytes));
}

std::string DescribeSession(std::string_view model, std::string_view id) {
  return absl::StrCat("session ", Quoted(id), " of model ", Quoted(model));
}

absl::StatusOr<StreamState> StartingState(const Model& model, std::string_view name,
                                          std::span<const NamedTensor> pieces,
                                          bool allows_non_finite, const std::byte* old_state) {
  if (model.streamer() == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("model ", Quoted(name), " does not stream: ", model.analysis().obstacle));
  }
  absl::StatusOr<StreamState> state = model.streamer()->RestartState(pieces, old_state);
  if (state.ok() && state->bytes.IsDefined() && !allows_non_finite &&
      !state->format->IsFinite(state->bytes.data())) {
    state = Invalid("the state holds NaN or infinity");
  }
  if (!state.ok()) return Within("model " + Quoted(name), state.status());
  return state;
}

}  // namespace gruve
