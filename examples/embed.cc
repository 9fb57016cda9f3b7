// Runs a GRU in this process, a frame at a time, with no server.

#include <iostream>
#include <vector>

#include "gruve/gru/fused_config.h"
#include "gruve/tensor/status.h"

absl::Status Run() {
  // Two inputs and one hidden unit. Each matrix is [in,hidden].
  const std::vector<float> w_ir = {0.1F, -0.2F};
  const std::vector<float> w_iz = {0.3F, 0.4F};
  const std::vector<float> w_in = {-0.5F, 0.6F};
  const std::vector<float> w_hr = {0.7F};
  const std::vector<float> w_hz = {-0.8F};
  const std::vector<float> w_hn = {0.9F};

  gruve::FusedConfig<float> config = {.input_size = 2, .hidden_size = 1, .batch_size = 1};
  config.weights = {
      {.W_ir = w_ir, .W_hr = w_hr, .W_iz = w_iz, .W_hz = w_hz, .W_in = w_in, .W_hn = w_hn}};
  GRUVE_ASSIGN_OR_RETURN(const auto gru, gruve::FusedGru<float>::Pack(config));

  gruve::FusedWorkspace workspace;  // One for each thread.
  std::vector<float> state(1);
  config.hx = config.layer_output = state;  // Each call continues from the last.
  for (const std::vector<float>& frame : {std::vector{1.0F, 2.0F}, std::vector{3.0F, -1.0F}}) {
    config.layer_input = frame;
    GRUVE_RETURN_IF_ERROR(gru.Run(config, workspace));
    std::cout << state[0] << "\n";
  }
  return absl::OkStatus();
}

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
