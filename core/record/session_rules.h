// The rules that a session follows both on a server and in a LocalModel.

#ifndef GRUVE_RECORD_SESSION_RULES_H_
#define GRUVE_RECORD_SESSION_RULES_H_

#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include "gruve/graph/model.h"

namespace gruve {

inline constexpr size_t kMaxSessionIdBytes = 128;
inline constexpr std::chrono::seconds kDefaultIdleTimeout{600};

absl::Status CheckSessionId(std::string_view id);

// Returns text such as `session "a" of model "vad"`.
std::string DescribeSession(std::string_view model, std::string_view id);

// Returns the state of a session that opens with `pieces`, or starts again after `old_state`.
absl::StatusOr<StreamState> StartingState(const Model& model, std::string_view name,
                                          std::span<const NamedTensor> pieces,
                                          bool allows_non_finite = false,
                                          const std::byte* old_state = nullptr);

}  // namespace gruve

#endif  // GRUVE_RECORD_SESSION_RULES_H_
