#include "gruve/graph/plan.h"

#include <algorithm>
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

void Plan::WriteInput(int input, const std::byte* data, const Rows& rows, int64_t row) const {
  if (const auto address = input_addresses_.find(input); address != input_addresses_.end()) {
    *rows.Data<const float*>(address->second, row) = reinterpret_cast<const float*>(data);
  } else {
    std::copy_n(data, inputs_[input].byte_count(), rows.Data(inputs_[input], row));
  }
}

void Plan::ReadOutput(int output, const Rows& rows, int64_t row, std::byte* to) const {
  if (const auto copies = output_copies_.find(output); copies != output_copies_.end()) {
    for (const StridedCopy& copy : copies->second)
      copy.RunRow(rows, row, reinterpret_cast<float*>(to));
  } else {
    std::copy_n(rows.Data(outputs_[output], row), outputs_[output].byte_count(), to);
  }
}

}  // namespace gruve
