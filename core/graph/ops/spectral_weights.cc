// The windows and the mel filter bank that go with STFT. Their inputs decide shapes, so their
// outputs are constants.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

// Every floating type is computed as float32.
absl::StatusOr<Value> NewSpectralWeights(OpContext& context, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type,
                         TypeFromOnnx(context.attributes().Int("output_datatype", 1)));
  if (!IsFloating(type)) return Unsupported("an output of ", TypeName(type), " is unsupported");
  return context.NewOutput(0, DataType::kFloat32, shape);
}

// The window is a - b cos(x) + c cos(2x), over one period.
absl::Status PlanCosineWindow(OpContext& context, double a, double b, double c) {
  GRUVE_ASSIGN_OR_RETURN(const int64_t size, context.IntOr(0, 0));
  if (size < 0) return Invalid("its size is ", size, ", expected at least 0");
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewSpectralWeights(context, {size}));
  const int64_t period = context.attributes().Int("periodic", 1) != 0 ? size : size - 1;
  return context.Emit(
      [=](const Rows& rows) {
        const double step = 2 * std::numbers::pi / static_cast<double>(period);
        for (int64_t i = 0; i < size; ++i) {
          const double x = step * static_cast<double>(i);
          rows.Data<float>(y, 0)[i] = static_cast<float>(a - b * std::cos(x) + c * std::cos(2 * x));
        }
        return absl::OkStatus();
      },
      64 * static_cast<double>(size));
}

absl::Status PlanHannWindow(OpContext& context) { return PlanCosineWindow(context, 0.5, 0.5, 0); }

absl::Status PlanHammingWindow(OpContext& context) {
  // Opset 29 made the coefficients attributes, and changed them.
  if (context.node().opset < 29) return PlanCosineWindow(context, 25.0 / 46, 21.0 / 46, 0);
  return PlanCosineWindow(context, context.attributes().Float("alpha", 0.54F),
                          context.attributes().Float("beta", 0.46F), 0);
}

absl::Status PlanBlackmanWindow(OpContext& context) {
  return PlanCosineWindow(context, 0.42, 0.5, 0.08);
}

absl::Status PlanMelWeightMatrix(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(const int64_t bands, context.IntOr(0, 0));
  GRUVE_ASSIGN_OR_RETURN(const int64_t length, context.IntOr(1, 0));
  GRUVE_ASSIGN_OR_RETURN(const int64_t rate, context.IntOr(2, 0));
  GRUVE_ASSIGN_OR_RETURN(const std::vector<float> low, context.Floats(3));
  GRUVE_ASSIGN_OR_RETURN(const std::vector<float> high, context.Floats(4));
  if (bands < 1 || length < 1 || rate < 1 || low.size() != 1 || high.size() != 1 ||
      !(0 <= low[0] && low[0] <= high[0] && std::isfinite(high[0]))) {
    return Invalid("expected positive sizes and rate, and two edges that rise from 0 or above");
  }
  const int64_t bins = length / 2 + 1;
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewSpectralWeights(context, {bins, bands}));
  // The mel scale is proportional to log(1 + hertz / 700). The standard divides the range into
  // bands + 2 parts, so the last band ends below the upper edge.
  const double first = std::log1p(low[0] / 700.0);
  const double step = (std::log1p(high[0] / 700.0) - first) / static_cast<double>(bands + 2);
  const auto bin_of = [=](int64_t edge) {
    const double hertz = 700 * std::expm1(first + static_cast<double>(edge) * step);
    return std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
  };
  if (bin_of(bands) >= static_cast<double>(bins) || bin_of(bands + 1) > static_cast<double>(bins)) {
    return Invalid("its upper edge is ", high[0], " Hz, above half its sample rate of ", rate);
  }
  return context.Emit(
      [=](const Rows& rows) {
        float* weights = rows.Data<float>(y, 0);
        std::fill_n(weights, bins * bands, 0.0F);
        for (int64_t band = 0; band < bands; ++band) {
          const auto left = static_cast<int64_t>(bin_of(band));
          const auto centre = static_cast<int64_t>(bin_of(band + 1));
          const auto right = static_cast<int64_t>(bin_of(band + 2));
          for (int64_t bin = left + 1; bin < right; ++bin) {
            const int64_t foot = bin < centre ? left : right;
            weights[bin * bands + band] =
                static_cast<float>(bin - foot) / static_cast<float>(centre - foot);
          }
          weights[centre * bands + band] = 1;
        }
        return absl::OkStatus();
      },
      128 * static_cast<double>(bands));
}

}  // namespace

constexpr std::initializer_list<Operator> kSpectralWeightOperators = {
    {"HannWindow", PlanHannWindow, 1, 1, "output_datatype:i periodic:i", InputSet::All()},
    {"HammingWindow", PlanHammingWindow, 1, 1, "alpha:f beta:f output_datatype:i periodic:i",
     InputSet::All()},
    {"BlackmanWindow", PlanBlackmanWindow, 1, 1, "output_datatype:i periodic:i", InputSet::All()},
    {"MelWeightMatrix", PlanMelWeightMatrix, 5, 5, "output_datatype:i", InputSet::All()},
};

}  // namespace gruve
