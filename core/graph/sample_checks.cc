#include "gruve/graph/sample_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "gruve/graph/stream/owned_stream.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// This many frames run as passes of 8, 4 and 1.
constexpr int64_t kSampleFrames = 13;
constexpr double kMaxSampleWork = 2e10;

// Moves the floats from [0,1) to [-1,1), unless that makes an output NaN, as a logarithm would.
// Hundreds of values that are all positive drive a network far from anything it was trained on.
void CentreInputsIfSafe(const Model& exact, NamedTensors& inputs, Workspace& workspace) {
  NamedTensors centred = inputs;
  for (auto& [name, tensor] : centred) {
    if (tensor.type() != DataType::kFloat32) continue;
    const absl::StatusOr<Tensor> copy = CopyOf(tensor);
    if (!copy.ok()) return;
    tensor = *copy;
    for (float& value : tensor.values<float>()) value = 2 * value - 1;
  }
  const auto is_finite = [](const NamedTensor& output) {
    return output.tensor.type() != DataType::kFloat32 ||
           AllFinite(output.tensor.values<const float>());
  };
  const absl::StatusOr<NamedTensors> outputs = exact.Infer(centred, workspace, true);
  if (outputs.ok() && std::ranges::all_of(*outputs, is_finite)) inputs = std::move(centred);
}

// The tolerance is loose, because engines round differently and a model can magnify that.
bool AreClose(const Tensor& a, const Tensor& b) {
  if (!a.dims().Conforms(b.dims())) return false;
  // Only floats are compared, since rounding can flip an index or a bool.
  if (a.type() != DataType::kFloat32) return true;
  float scale = 0;
  for (const float value : a.values<float>()) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  return std::ranges::equal(a.values<float>(), b.values<float>(), [&](float x, float y) {
    return !(std::abs(x - y) > 1e-3F * scale + 1e-5F);
  });
}

absl::Status CompareWithWhole(const NamedTensors& streamed, const NamedTensors& whole) {
  for (const auto& [name, tensor] : whole) {
    const Tensor* other = FindTensor(streamed, name);
    if (other == nullptr || !AreClose(tensor, *other)) {
      return Invalid("output ", Quoted(name),
                     " differs between a random sequence run whole and in chunks");
    }
  }
  return absl::OkStatus();
}

}  // namespace

double RelativeError(std::span<const float> got, std::span<const float> wanted) {
  double difference = 0;
  double largest = 0;
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (!std::isfinite(wanted[index])) continue;
    if (!std::isfinite(got[index])) return std::numeric_limits<double>::infinity();
    difference = std::max(difference, std::abs(double{got[index]} - wanted[index]));
    largest = std::max<double>(largest, std::abs(wanted[index]));
  }
  return largest > 0 ? difference / largest : difference;
}

std::optional<double> MeasurePrecisionError(const Model& model, const Model& exact) {
  Workspace workspace;
  // The usual length may be too costly, or too short for the model's windows.
  for (const int64_t frames : {50, 8, 1024}) {
    absl::StatusOr<NamedTensors> inputs = exact.RandomInputs(frames, /*seed=*/2);
    if (!inputs.ok()) continue;
    const absl::StatusOr<Inference> prepared = exact.Prepare(*inputs);
    if (!prepared.ok() || prepared->work() > kMaxSampleWork) continue;
    CentreInputsIfSafe(exact, *inputs, workspace);
    const absl::StatusOr<NamedTensors> wanted = exact.Infer(*inputs, workspace, true);
    const absl::StatusOr<NamedTensors> got = model.Infer(*inputs, workspace, true);
    if (!wanted.ok() || !got.ok()) continue;

    std::optional<double> error;
    // The final states count too, since an argmax or a saturated softmax hides any error.
    for (size_t index = 0; index < wanted->size(); ++index) {
      const Tensor& tensor = (*wanted)[index].tensor;
      if (tensor.type() != DataType::kFloat32) continue;
      error = std::max(error.value_or(0), RelativeError((*got)[index].tensor.values<const float>(),
                                                        tensor.values<const float>()));
    }
    // An error far below float32's own rounding means that the sample has saturated the model.
    constexpr double kLeastMeaningful = 1e-9;
    if (error > 0 && error < kLeastMeaningful) return std::nullopt;
    return error;
  }
  return std::nullopt;
}

absl::Status CheckChunksMatchWhole(const Model& model, const GraphStreamer& streamer) {
  const absl::StatusOr<NamedTensors> inputs = model.RandomInputs(kSampleFrames, /*seed=*/1);
  if (!inputs.ok()) return absl::OkStatus();
  if (const auto prepared = model.Prepare(*inputs);
      prepared.ok() && prepared->work() > kMaxSampleWork) {
    if (model.analysis().state.empty()) return absl::OkStatus();
    return TooLarge("checking its state takes over ", kMaxSampleWork, " operations");
  }
  Workspace workspace;
  const absl::StatusOr<NamedTensors> whole = model.Infer(*inputs, workspace);
  // The model has no answer for such input, so there is nothing to compare.
  if (!whole.ok()) return absl::OkStatus();

  GRUVE_ASSIGN_OR_RETURN(const std::vector<Tensor> matched, MatchInputs(model.inputs(), *inputs));
  GRUVE_ASSIGN_OR_RETURN(Inference streamed,
                         Inference::InSteps(streamer, model.analysis(), matched));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors chunked, streamed.RunAlone(model.outputs(), workspace));
  return CompareWithWhole(chunked, *whole);
}

absl::Status CheckBlocksMatchWhole(const Model& model, const GraphStreamer& streamer) {
  const StepRunner& runner = streamer.default_runner();
  int64_t blocks = 0;
  for (int output = 0; output < std::ssize(model.outputs()); ++output) {
    blocks = std::max(blocks, runner.output(output).schedule.BlocksFor(1));
  }
  const BlockSize& size = runner.block_size();
  Workspace workspace;
  // The second sequence ends inside a block, if blocks have several frames.
  for (int64_t extra = 0; extra < std::min<int64_t>(size.frames, 2); ++extra) {
    const auto inputs =
        model.RandomInputs(size.FramesIn(blocks + kSampleFrames) + extra, /*seed=*/1);
    if (!inputs.ok()) continue;
    const absl::StatusOr<Inference> prepared = model.Prepare(*inputs);
    if (!prepared.ok() || prepared->work() > kMaxSampleWork) continue;
    const absl::StatusOr<NamedTensors> whole = model.Infer(*inputs, workspace);
    if (!whole.ok()) continue;

    GRUVE_ASSIGN_OR_RETURN(OwnedStream session, OwnedStream::Open(model, streamer));
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors streamed,
                           session.Step(*inputs, workspace, /*finishes=*/true));
    GRUVE_RETURN_IF_ERROR(CompareWithWhole(streamed, *whole));
  }
  return absl::OkStatus();
}

}  // namespace gruve
