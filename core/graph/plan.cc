#include "gruve/graph/plan.h"

#include <chrono>

#include "gruve/graph/graph.h"
#include "gruve/graph/profile/profile.h"
#include "gruve/tensor/denormals.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<Rows> Plan::Bind(int64_t row_count, Workspace& workspace) const {
  GRUVE_ASSIGN_OR_RETURN(const auto arena, workspace.arena.Reserve(row_count * row_bytes_));
  return Rows(row_count, slots_, arena.data(), workspace);
}

absl::Status Plan::Run(const Rows& rows, const Requester* requester) const {
  using Clock = std::chrono::steady_clock;
  const FlushDenormals flush(!keeps_denormals_);
  Profile* const profile = rows.workspace().profile;
  for (const Call& call : calls_) {
    if (requester != nullptr) GRUVE_RETURN_IF_ERROR(requester->CheckWanted());
    const Clock::time_point start = profile != nullptr ? Clock::now() : Clock::time_point();
    if (absl::Status status = call.kernel(rows); !status.ok()) {
      const Node node = {.op = std::string(call.op), .name = call.name};
      return Within(call.op.empty() ? "an output" : node.Describe(), status);
    }
    if (profile != nullptr) profile->Add(call.node_id, call.op, call.name, Clock::now() - start);
  }
  return absl::OkStatus();
}

}  // namespace gruve
