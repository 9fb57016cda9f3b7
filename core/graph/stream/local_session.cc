#include "gruve/graph/stream/local_session.h"

#include <array>

#include "gruve/tensor/copy.h"

namespace gruve {

absl::StatusOr<LocalSession> LocalSession::Open(const Model& model, const Streamer& streamer,
                                                std::span<const NamedTensor> state) {
  LocalSession session(model, streamer);
  if (state.empty()) return session;
  GRUVE_ASSIGN_OR_RETURN(session.state_, streamer.BuildState(state));
  return session;
}

absl::StatusOr<NamedTensors> LocalSession::Step(std::span<const NamedTensor> inputs,
                                                Workspace& workspace, bool finishes) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors rows, AsOneRow(inputs));
  GRUVE_ASSIGN_OR_RETURN(
      PreparedSteps steps,
      streamer_->Prepare(rows, 1, {finishes, 0, state_.format.get(), state_.bytes.data()}));
  auto& [runner, tensors] = steps;
  NamedTensors outputs;
  if (tensors.positions() == 0) return outputs;
  const StateFormat& format = *runner->state_format();
  if (state_.format != nullptr && !state_.format->HasShapesOf(format)) {
    return Invalid("it has state ", state_.format->Describe(), ", but these inputs need ",
                   format.Describe());
  }
  for (int index = 0; index < std::ssize(model_->outputs()); ++index) {
    if (model_->analysis().IsStepOutput(index))
      GRUVE_RETURN_IF_ERROR(runner->AllocateRows(index, 1, tensors));
  }
  GRUVE_ASSIGN_OR_RETURN(Tensor next, Tensor::Allocate(DataType::kUint8, {format.bytes()}));
  StepRow row = {&tensors, 0, state_.format != nullptr ? state_.bytes.data() : format.initial(),
                 next.data()};
  runner->Advance(std::array{&row}, workspace);
  GRUVE_RETURN_IF_ERROR(row.status);

  for (int index = 0; index < std::ssize(tensors.outputs); ++index) {
    if (!tensors.outputs[index].IsDefined()) continue;
    Tensor output = tensors.outputs[index].At(0);
    if (runner->counts_vary()) {
      const int64_t frames = *tensors.output_frames[index].data<int64_t>();
      const int axis = runner->output(index).axis;
      if (axis == kNoTimeAxis && frames == 0) continue;
      if (axis != kNoTimeAxis) {
        GRUVE_ASSIGN_OR_RETURN(output, CopyOf(output.Slice(axis, 0, frames)));
      }
    }
    outputs.push_back({model_->outputs()[index].name, std::move(output)});
  }
  state_ = {runner->state_format(), std::move(next)};
  return outputs;
}

}  // namespace gruve
