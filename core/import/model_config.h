// model.json, which says what cannot be found from a model's file. docs/models.md has the format.

#ifndef GRUVE_IMPORT_MODEL_CONFIG_H_
#define GRUVE_IMPORT_MODEL_CONFIG_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/audio/settings.h"
#include "gruve/graph/hints.h"
#include "gruve/gru/cell.h"

namespace gruve {

inline constexpr int64_t kMaxConfigBytes = 1 << 20;

// The activation of a torch.nn.RNN.
enum class Nonlinearity : uint8_t { kTanh, kRelu };

// The settings have the names and defaults of torch.nn.
struct ListedLayer {
  // Such as "Linear".
  std::string type;
  // Its tensors are NAME.weight and so on.
  std::string name;
  float eps = 1e-5F;
  float negative_slope = 0.01F;
  Nonlinearity nonlinearity = Nonlinearity::kTanh;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t groups = 1;
  // How many frames of zeros are added before and after the input.
  std::array<int64_t, 2> padding = {0, 0};
};

// The numbers that model.json gives an input, in row-major order.
struct ConstantInput {
  // Empty for a single number, which fills the input.
  Shape shape;
  std::vector<double> values;
};

struct ModelConfig {
  // A file without "version" is read as this version.
  static constexpr int kVersion = 1;

  ModelHints hints;
  // The layers of a state_dict. docs/weights.md has their format.
  std::vector<ListedLayer> layers;
  bool batch_first = false;
  // The inputs whose values are fixed, by name.
  std::map<std::string, ConstantInput> constants;
  std::optional<AudioSettings> audio;
  // Set by {"audio": false}. The model then takes its own inputs, whatever its metadata says.
  bool refuses_audio = false;
  // The activation of an RNN that is alone in its file. It excludes `layers`.
  std::optional<Nonlinearity> nonlinearity;
  // Which state_dicts of a PyTorch checkpoint to read. It is empty if the key is left out.
  std::vector<std::string> state_dicts;
  // How to run a PyTorch export whose GRUs have linear_before_reset=0.
  std::optional<ResetForm> reset_gate;
  // These tensors are exempt from the check for partly copied files.
  std::set<std::string> allow_zeros;
};

// Each of these fails if `config` sets its key. A reader calls them where the key cannot apply.
absl::Status RefuseResetGate(const ModelConfig& config);
absl::Status RefuseAllowZeros(const ModelConfig& config);

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view text);

// Returns the path of the model.json beside `model_file` or, for NAME/VERSION/model.EXT, in NAME.
// Returns an empty path if there is none.
std::filesystem::path ModelConfigPathFor(const std::filesystem::path& model_file);

// Returns the default config if there is no model.json.
absl::StatusOr<ModelConfig> ReadModelConfigFor(const std::filesystem::path& model_file);

}  // namespace gruve

#endif  // GRUVE_IMPORT_MODEL_CONFIG_H_
