// The example of docs/engines.md.

#include <cmath>
#include <span>
#include <vector>

#include "gruve/gru/fused_config.h"
#include "gruve/testing/checks.h"

namespace {

using Floats = std::vector<float>;

absl::StatusOr<Floats> RunExample(const Floats& w_ir, const Floats& w_hr, const Floats& w_iz,
                                  const Floats& w_hz, const Floats& w_in, const Floats& w_hn,
                                  const std::vector<Floats>& frames) {
  // clang-format off
  gruve::FusedConfig<float> config = {.input_size = 40, .hidden_size = 64, .batch_size = 1};
  config.weights = {{.W_ir = w_ir, .W_hr = w_hr, .W_iz = w_iz,
                     .W_hz = w_hz, .W_in = w_in, .W_hn = w_hn}};
  // clang-format on
  auto gru = gruve::FusedGru<float>::Pack(config);
  if (!gru.ok()) return gru.status();

  gruve::FusedWorkspace workspace;
  std::vector<float> state(64);
  config.hx = config.layer_output = state;
  for (std::span<const float> frame : frames) {
    config.layer_input = frame;
    if (absl::Status status = gru->Run(config, workspace); !status.ok()) return status;
  }
  return state;
}

TEST(EnginesExampleTest, CarriesTheStateFromFrameToFrame) {
  // Both gates are one half, and the candidate is tanh(1), so each frame halves the distance to it.
  const Floats no_input(40 * 64), no_state(64 * 64), mean(40 * 64, 1.0F / 40);
  const Floats state = gruve::Must(
      RunExample(no_input, no_state, no_input, no_state, mean, no_state, {3, Floats(40, 1)}));
  for (const float unit : state) EXPECT_NEAR(unit, std::tanh(1) * 7 / 8, 1e-6);
}

}  // namespace
