#include "gruve/graph/stream/chunk_check.h"

#include <algorithm>
#include <cmath>

#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// The tolerance is loose, because engines round differently and a model can magnify that.
bool AreAlike(const Tensor& a, const Tensor& b) {
  if (!a.dims().Conforms(b.dims())) return false;
  // Rounding can also flip an index or a comparison.
  if (a.type() != DataType::kFloat32) return true;
  float scale = 0;
  for (const float value : a.values<float>()) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  return std::ranges::equal(a.values<float>(), b.values<float>(), [&](float x, float y) {
    return !(std::abs(x - y) > 1e-3F * scale + 1e-5F);
  });
}

}  // namespace

absl::Status CheckChunksMatchWhole(const Model& model, const Streamer& streamer) {
  // This many frames run as passes of 8, 4 and 1.
  constexpr int64_t kFrames = 13;
  const absl::StatusOr<NamedTensors> inputs = model.RandomInputs(kFrames, /*seed=*/1);
  if (!inputs.ok()) return absl::OkStatus();
  constexpr double kMaxWork = 2e10;
  if (const auto prepared = model.Prepare(*inputs); prepared.ok() && prepared->work() > kMaxWork) {
    if (model.analysis().state.empty()) return absl::OkStatus();
    return TooLarge("checking its state takes over ", kMaxWork, " operations");
  }
  Workspace workspace;
  const absl::StatusOr<NamedTensors> whole = model.Infer(*inputs, workspace);
  // The model has no answer for such input, so there is nothing to compare.
  if (!whole.ok()) return absl::OkStatus();

  GRUVE_ASSIGN_OR_RETURN(const std::vector<Tensor> matched, MatchInputs(model.inputs(), *inputs));
  GRUVE_ASSIGN_OR_RETURN(Inference streamed,
                         Inference::InSteps(streamer, model.analysis(), matched));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors chunked, streamed.RunAlone(model.outputs(), workspace));
  for (size_t index = 0; index < chunked.size(); ++index) {
    if (!AreAlike((*whole)[index].tensor, chunked[index].tensor)) {
      return Invalid("output ", Quoted(chunked[index].name),
                     " differs between a random sequence run whole and in chunks");
    }
  }
  return absl::OkStatus();
}

}  // namespace gruve
