// The library's entry point: a stack of GRU layers over plain arrays.
//
//   FusedConfig<float> config = {.input_size = 40, .hidden_size = 64, .batch_size = 1, ...};
//   GRUVE_ASSIGN_OR_RETURN(const auto gru, FusedGru<float>::Pack(config));
//   FusedWorkspace workspace;
//   GRUVE_RETURN_IF_ERROR(gru.Run(config, workspace));

#ifndef GRUVE_GRU_FUSED_CONFIG_H_
#define GRUVE_GRU_FUSED_CONFIG_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/gru/engine.h"
#include "gruve/tensor/data_type.h"
#include "gruve/tensor/scratch.h"

namespace gruve {

enum class GruDirection : uint8_t { kForward, kReverse, kBidirectional };

// One layer in one direction. Matrices are row-major: W_i* [in,H] and W_h* [H,H], where `in` is
// input_size for the first layer and D × H above it. A bias is [H], or empty for zeros.
template <typename T>
struct FusedLayerWeights {
  std::span<const T> W_ir, W_hr, W_iz, W_hz, W_in, W_hn;
  std::span<const T> b_ir, b_hr, b_iz, b_hz, b_in, b_hn;
};

// A GRU and one call of it, after fused_config_t in Intel's XeTLA. T is float or BFloat16. It owns
// none of the arrays. D is 2 if bidirectional, with forward first, and otherwise 1.
template <typename T>
struct FusedConfig {
  int64_t input_size = 0;       // I
  int64_t hidden_size = 0;      // H
  int64_t batch_size = 0;       // B
  int64_t sequence_length = 1;  // T
  int64_t layer_count = 1;      // L
  GruDirection direction = GruDirection::kForward;
  ResetForm reset = ResetForm::kAfter;

  std::vector<FusedLayerWeights<T>> weights;  // [L×D]. Only Pack reads them.

  std::span<const T> layer_input;    // [T,B,I]
  std::span<const T> hx;             // [L×D,B,H]: the initial state, or empty for zeros.
  std::span<const int32_t> lengths;  // [B], or empty for T. Past its length, an output is zero.

  // What is written overlaps nothing else, except that layer_output may be hx itself.
  std::span<T> cell_out;      // [T,B,D×H]: the top layer at every frame, or empty if not wanted.
  std::span<T> layer_output;  // [L×D,B,H]: the final state.
  // [2,B,H]: scratch for one layer's state before and after, or empty to use the workspace.
  std::span<float> one_cell;
};

// Memory that one thread reuses from call to call. It carries no state.
struct FusedWorkspace {
  Scratch layers;
  Scratch engine;
};

// A config's weights, packed once. It holds no state. Copies share the weights, and any number of
// threads may run them at once, each with its own workspace.
template <typename T>
class FusedGru {
 public:
  // Reads `weights`, and the fields declared before it except batch_size and sequence_length.
  static absl::StatusOr<FusedGru> Pack(const FusedConfig<T>& config, Engine engine = Engine::kAuto);

  // `config` describes the GRU that was packed; B, T and the arrays may differ in every call. After
  // an error in a size or a length, nothing has been written.
  absl::Status Run(const FusedConfig<T>& config, FusedWorkspace& workspace) const;

 private:
  FusedGru() = default;

  FusedConfig<T> packed_;  // Only the sizes, the direction and the reset form are set.
  std::vector<std::shared_ptr<const GruLayer>> layers_;
};

extern template class FusedGru<float>;
extern template class FusedGru<BFloat16>;

}  // namespace gruve

#endif  // GRUVE_GRU_FUSED_CONFIG_H_
