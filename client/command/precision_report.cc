#include "gruve/client/command/precision_report.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "absl/strings/str_format.h"
#include "gruve/graph/sample_checks.h"

namespace gruve::command {
namespace {

using FloatSpan = std::span<const float>;

template <typename Differs>
std::string CountChanged(int64_t count, const char* what, const Differs& differs) {
  int64_t changed = 0;
  for (int64_t index = 0; index < count; ++index) changed += differs(index) ? 1 : 0;
  return absl::StrFormat("%d of %d %s changed", changed, count, what);
}

std::string SignalToErrorText(FloatSpan got, FloatSpan wanted) {
  double signal = 0;
  double noise = 0;
  for (size_t index = 0; index < wanted.size(); ++index) {
    signal += std::pow(wanted[index], 2);
    noise += std::pow(got[index] - wanted[index], 2);
  }
  if (noise == 0) return "no sample changed";
  return absl::StrFormat("the error is %.1f dB below the signal", 10 * std::log10(signal / noise));
}

// Probabilities that do not add up to 1, as in a mask, each decide by passing 0.5. Of any other
// scores, the largest decides.
std::string DecisionsText(FloatSpan got, FloatSpan wanted, int64_t width) {
  if (wanted.empty()) return "";
  const bool are_probabilities =
      std::ranges::all_of(wanted, [](float value) { return value >= 0 && value <= 1; });
  const bool add_up =
      width > 1 && std::abs(std::reduce(wanted.begin(), wanted.begin() + width) - 1) < 1e-3;
  if (are_probabilities && !add_up) {
    return CountChanged(std::ssize(wanted), "decisions at 0.5", [&](int64_t index) {
      return (got[index] > 0.5F) != (wanted[index] > 0.5F);
    });
  }
  if (width == 1) return "";
  const auto choice = [width](FloatSpan values, int64_t index) {
    const FloatSpan scores = values.subspan(index * width, width);
    return std::ranges::max_element(scores) - scores.begin();
  };
  return CountChanged(std::ssize(wanted) / width, "argmaxes",
                      [&](int64_t index) { return choice(got, index) != choice(wanted, index); });
}

}  // namespace

PrecisionReport ComparePrecisions(const NamedTensors& reduced, const NamedTensors& exact,
                                  const v1::ModelInfo& model) {
  PrecisionReport report;
  for (size_t output = 0; output < exact.size(); ++output) {
    const Tensor& got = reduced[output].tensor;
    const Tensor& wanted = exact[output].tensor;
    if (wanted.type() != DataType::kFloat32) {
      const int64_t bytes = ElementBytes(wanted.type());
      const auto differs = [&](int64_t index) {
        return got.bytes().substr(index * bytes, bytes) !=
               wanted.bytes().substr(index * bytes, bytes);
      };
      report.rows.push_back(
          {exact[output].name, "", CountChanged(wanted.element_count(), "values", differs)});
      continue;
    }
    const FloatSpan ours = got.values<const float>();
    const FloatSpan theirs = wanted.values<const float>();
    const double error = RelativeError(ours, theirs);
    report.error = std::max(report.error, error);
    Cells& row = report.rows.emplace_back(
        Cells{exact[output].name, absl::StrFormat("error %.3g%%", 100 * error), ""});
    const auto is_this_state = [&](const v1::TensorInfo& port) {
      return port.is_state() && port.name() == exact[output].name;
    };
    if (model.audio().gives_audio() && output == 0) {
      row[2] = SignalToErrorText(ours, theirs);
    } else if (std::ranges::none_of(model.outputs(), is_this_state)) {
      row[2] = DecisionsText(ours, theirs, wanted.rank() > 0 ? wanted.size(wanted.rank() - 1) : 1);
    }
  }
  return report;
}

}  // namespace gruve::command
