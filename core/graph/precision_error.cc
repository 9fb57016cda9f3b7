#include "gruve/graph/precision_error.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gruve {
namespace {

// Places where float32 itself has no finite answer say nothing of precision.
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

}  // namespace

std::optional<double> MeasurePrecisionError(const Model& model, const Model& exact) {
  constexpr double kMostWork = 2e10;
  Workspace workspace;
  // The usual length may be too costly, or too short for the model's windows.
  for (const int64_t frames : {50, 8, 1024}) {
    const absl::StatusOr<NamedTensors> inputs = exact.RandomInputs(frames, /*seed=*/2);
    if (!inputs.ok()) continue;
    const absl::StatusOr<Inference> prepared = exact.Prepare(*inputs);
    if (!prepared.ok() || prepared->work() > kMostWork) continue;
    const absl::StatusOr<NamedTensors> wanted = exact.Infer(*inputs, workspace, true);
    const absl::StatusOr<NamedTensors> got = model.Infer(*inputs, workspace, true);
    if (!wanted.ok() || !got.ok()) continue;

    std::optional<double> error;
    for (size_t index = 0; index < wanted->size(); ++index) {
      // The GRUs' final states stand in for a model that gives only indices.
      if (index == exact.outputs().size() && error) break;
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
