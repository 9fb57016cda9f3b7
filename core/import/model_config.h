// model.json, which says what cannot be found from a model's file. docs/models.md has the format.

#ifndef GRUVE_IMPORT_MODEL_CONFIG_H_
#define GRUVE_IMPORT_MODEL_CONFIG_H_

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/hints.h"
#include "gruve/gru/cell.h"
#include "gruve/import/listed_layer.h"

namespace gruve {

struct ModelConfig {
  // What a file without "version" is taken for.
  static constexpr int kVersion = 1;

  ModelHints hints;
  // For a state_dict; docs/weights.md has their format.
  std::vector<ListedLayer> layers;
  bool batch_first = false;
  // How to run a PyTorch export whose GRUs have linear_before_reset=0.
  std::optional<ResetForm> reset_gate;
  // The tensors whose zeros are the model's own, though they look like an unfinished copy.
  std::set<std::string> allow_zeros;
};

// A reader calls these where a key cannot apply. Each fails if `config` has its key.
absl::Status RefuseResetGate(const ModelConfig& config);
absl::Status RefuseAllowZeros(const ModelConfig& config);

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view text);

// The model.json beside `model_file` or, for NAME/VERSION/model.EXT, in NAME. Empty if there is
// none.
std::filesystem::path ModelConfigPathFor(const std::filesystem::path& model_file);

// Without a model.json, the result is empty.
absl::StatusOr<ModelConfig> ReadModelConfigFor(const std::filesystem::path& model_file);

}  // namespace gruve

#endif  // GRUVE_IMPORT_MODEL_CONFIG_H_
