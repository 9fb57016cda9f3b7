#include "gruve/client/command/step_outputs.h"

#include <utility>

#include "gruve/client/command/terminal.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/join.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

absl::Status CheckHasAxis(const Tensor& output, int axis) {
  if (axis >= 0 && axis < output.rank()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("a step gave ", output.Describe(), ", which lacks its time axis ", axis));
}

absl::Status PrintRow(const std::string& time, const std::vector<Tensor>& tensors) {
  std::string line;
  for (const Tensor& tensor : tensors) {
    if (tensor.element_count() == 0) continue;
    if (!line.empty()) line.back() = ',';
    GRUVE_RETURN_IF_ERROR(AppendCsvRow(tensor, line));
  }
  if (!line.empty()) Print(time + line);
  return absl::OkStatus();
}

}  // namespace

absl::Status PrintFrames(const NamedTensors& outputs, const TensorInfos& infos,
                         std::span<const std::string> times) {
  std::vector<std::pair<Tensor, int>> timed;
  std::vector<Tensor> row;
  for (const auto& [name, tensor] : outputs) {
    row.push_back(tensor);
    if (const std::optional<int> axis = TimeAxis(infos, name)) {
      GRUVE_RETURN_IF_ERROR(CheckHasAxis(tensor, *axis));
      timed.emplace_back(tensor, *axis);
      if (tensor.size(*axis) != timed[0].first.size(timed[0].second)) {
        return Invalid("the outputs of a step have different numbers of frames: give --output");
      }
    }
  }
  if (timed.empty()) GRUVE_RETURN_IF_ERROR(PrintRow(times.empty() ? "" : times.back(), row));
  const int64_t frames = timed.empty() ? 0 : timed[0].first.size(timed[0].second);
  for (int64_t frame = 0; frame < frames; ++frame) {
    row.clear();
    for (const auto& [tensor, axis] : timed) row.push_back(tensor.At(frame, axis));
    GRUVE_RETURN_IF_ERROR(PrintRow(frames == std::ssize(times) ? times[frame] : "", row));
  }
  return FlushOutput();
}

void JoinedOutputs::Add(const NamedTensors& outputs) {
  for (const auto& [name, tensor] : outputs) {
    std::vector<Tensor>& parts = parts_[name];
    if (!TimeAxis(infos_, name)) parts.clear();
    parts.push_back(tensor);
  }
}

absl::StatusOr<NamedTensors> JoinedOutputs::Join() const {
  NamedTensors outputs;
  for (const v1::TensorInfo& info : infos_) {
    const auto found = parts_.find(info.name());
    if (found == parts_.end()) continue;
    Tensor whole = found->second.front();
    if (info.has_time_axis()) {
      for (const Tensor& part : found->second)
        GRUVE_RETURN_IF_ERROR(CheckHasAxis(part, info.time_axis()));
      GRUVE_ASSIGN_OR_RETURN(whole, Concatenate(found->second, info.time_axis()));
    }
    outputs.push_back({info.name(), std::move(whole)});
  }
  return outputs;
}

}  // namespace gruve::command
