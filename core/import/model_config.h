// model.json, which says what cannot be found from a model's file. docs/models.md has the format.

#ifndef GRUVE_IMPORT_MODEL_CONFIG_H_
#define GRUVE_IMPORT_MODEL_CONFIG_H_

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/hints.h"
#include "gruve/import/listed_layer.h"

namespace gruve {

struct ModelConfig {
  // What a file without "version" is taken for.
  static constexpr int kVersion = 1;

  ModelHints hints;
  // For a state_dict; docs/weights.md has their format.
  std::vector<ListedLayer> layers;
  bool batch_first = false;
};

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view text);

// The model.json beside `model_file` or, for NAME/VERSION/model.EXT, in NAME. Empty if there is
// none.
std::filesystem::path ModelConfigPathFor(const std::filesystem::path& model_file);

// Without a model.json, the result is empty.
absl::StatusOr<ModelConfig> ReadModelConfigFor(const std::filesystem::path& model_file);

}  // namespace gruve

#endif  // GRUVE_IMPORT_MODEL_CONFIG_H_
