#include "gruve/graph/precision_error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Returns the largest difference over the largest value, ignoring where `wanted` is not finite.
double ShareOfLargest(std::span<const float> got, std::span<const float> wanted) {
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

// Moves the floats from [0,1) to [-1,1), unless that makes an output NaN, as a logarithm would.
// Hundreds of values that are all positive drive a network far from anything it was trained on.
void CentreIfAnswered(const Model& exact, NamedTensors& inputs, Workspace& workspace) {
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

}  // namespace

std::optional<double> MeasurePrecisionError(const Model& model, const Model& exact) {
  constexpr double kMaxWork = 2e10;
  Workspace workspace;
  // The usual length may be too costly, or too short for the model's windows.
  for (const int64_t frames : {50, 8, 1024}) {
    absl::StatusOr<NamedTensors> inputs = exact.RandomInputs(frames, /*seed=*/2);
    if (!inputs.ok()) continue;
    const absl::StatusOr<Inference> prepared = exact.Prepare(*inputs);
    if (!prepared.ok() || prepared->work() > kMaxWork) continue;
    CentreIfAnswered(exact, *inputs, workspace);
    const absl::StatusOr<NamedTensors> wanted = exact.Infer(*inputs, workspace, true);
    const absl::StatusOr<NamedTensors> got = model.Infer(*inputs, workspace, true);
    if (!wanted.ok() || !got.ok()) continue;

    std::optional<double> error;
    // The final states count too, since an argmax or a saturated softmax hides any error.
    for (size_t index = 0; index < wanted->size(); ++index) {
      const Tensor& tensor = (*wanted)[index].tensor;
      if (tensor.type() != DataType::kFloat32) continue;
      error = std::max(error.value_or(0), ShareOfLargest((*got)[index].tensor.values<const float>(),
                                                         tensor.values<const float>()));
    }
    return error;
  }
  return std::nullopt;
}

}  // namespace gruve
