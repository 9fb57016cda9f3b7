// A description of a model's layers and operators, for `gruve inspect` and DescribeModel.

#ifndef GRUVE_GRAPH_SUMMARY_H_
#define GRUVE_GRAPH_SUMMARY_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gruve/graph/graph.h"
#include "gruve/graph/packed_weights.h"

namespace gruve {

struct LayerSummary {
  std::string name;
  // The operator, such as "LSTM".
  std::string cell;
  // The names of its states, as final outputs and in sessions.
  std::vector<std::string> states;
  // The sizes may be 0 if the weights are not constants.
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  int64_t projection_size = 0;  // 0 if there is no projection.
  std::string direction;
  bool reset_after = false;
  bool peepholes = false;
  bool coupled_gates = false;
  // The engine that runs one sequence.
  Engine engine = Engine::kAuto;
};

struct AudioSummary {
  struct Output {
    // The time from one block to the next.
    double hop_seconds = 0;
    // The longest that a sample waits for its audio, or the wait for another output's first entry.
    double delay_seconds = 0;
  };

  int64_t sample_rate = 0;
  // One for each of the model's outputs, at that rate.
  std::vector<Output> outputs;
  // Whether the first output is audio.
  bool gives_audio = false;
};

struct ModelSummary {
  std::vector<LayerSummary> recurrent_layers;
  std::map<std::string, int64_t> operator_counts;
  int64_t parameter_count = 0;
  // Set if the model takes samples.
  std::optional<AudioSummary> audio;
};

// Also packs the weights of each recurrent layer, and so fails if any are malformed.
absl::StatusOr<ModelSummary> Summarize(const Graph& graph, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_SUMMARY_H_
