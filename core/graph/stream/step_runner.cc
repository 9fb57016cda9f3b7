#include "gruve/graph/stream/step_runner.h"

#include <algorithm>

#include "gruve/tensor/status.h"

namespace gruve {

absl::Status StepRunner::AllocateRows(int output, int64_t rows, StepTensors& step) const {
  step.outputs.resize(std::max<size_t>(step.outputs.size(), output + 1));
  step.output_frames.resize(step.outputs.size());
  std::optional<Shape> shape = OutputShape(output, step);
  if (!shape) return absl::OkStatus();
  shape->insert(shape->begin(), rows);
  GRUVE_ASSIGN_OR_RETURN(step.outputs[output], Tensor::Allocate(outputs_[output].type, *shape));
  if (!counts_vary_) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(step.output_frames[output], Tensor::Allocate(DataType::kInt64, {rows}));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> StepRunner::ReadFrameCount(const std::byte* piece, int64_t most) {
  const int64_t frames = *reinterpret_cast<const int64_t*>(piece);
  if (frames >= 0 && frames <= most) return frames;
  return Invalid("its state \"frames\" is ", frames, ", expected 0 to ", most);
}

void StepRunner::CopyState(const StepRow& row) const {
  if (row.state != row.next_state) std::copy_n(row.state, state_format_->bytes(), row.next_state);
}

void StepRunner::SetOutputFrames(const StepRow& row, int output, int64_t frames) {
  const std::vector<Tensor>& counts = row.tensors->output_frames;
  if (output < std::ssize(counts) && counts[output].IsDefined()) {
    counts[output].data<int64_t>()[row.row] = frames;
  }
}

}  // namespace gruve
