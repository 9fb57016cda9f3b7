#include "gruve/gru/fused_config.h"

#include <algorithm>
#include <tuple>
#include <type_traits>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

template <typename T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

int64_t DirectionCount(GruDirection direction) {
  return direction == GruDirection::kBidirectional ? 2 : 1;
}

absl::Status CheckArray(const char* name, size_t count, const Shape& sizes) {
  const absl::StatusOr<Dims> dims = Dims::Packed(sizes);
  if (!dims.ok()) return Within(name, dims.status());
  if (static_cast<int64_t>(count) == dims->element_count()) return absl::OkStatus();
  return Invalid(name, " has ", count, " values, expected ", dims->element_count(), " for ",
                 ShapeToString(sizes));
}

// Returns `values` as a float32 tensor, which is a view if they are float already.
template <typename T>
absl::StatusOr<Tensor> WeightTensor(const char* name, std::span<const T> values,
                                    const Shape& sizes) {
  if (values.empty() && sizes.size() == 1) return Tensor();
  GRUVE_RETURN_IF_ERROR(CheckArray(name, values.size(), sizes));
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(sizes));
  const DataType type = kIsFloat<T> ? DataType::kFloat32 : DataType::kBFloat16;
  return Packed(Tensor::Borrow(type, dims, values.data()), DataType::kFloat32);
}

template <typename T>
absl::StatusOr<std::unique_ptr<const GruLayer>> PackWeights(const GruCell& cell,
                                                            const FusedLayerWeights<T>& from,
                                                            Engine engine) {
  const Shape input = {cell.input_size, cell.hidden_size};
  const Shape hidden = {cell.hidden_size, cell.hidden_size};
  const Shape bias = {cell.hidden_size};
  GruWeights to;
  for (const auto& [name, values, sizes, tensor] : {
           std::tuple("W_ir", from.W_ir, &input, &to.input[kResetGate]),
           std::tuple("W_hr", from.W_hr, &hidden, &to.hidden[kResetGate]),
           std::tuple("W_iz", from.W_iz, &input, &to.input[kUpdateGate]),
           std::tuple("W_hz", from.W_hz, &hidden, &to.hidden[kUpdateGate]),
           std::tuple("W_in", from.W_in, &input, &to.input[kCandidateGate]),
           std::tuple("W_hn", from.W_hn, &hidden, &to.hidden[kCandidateGate]),
           std::tuple("b_ir", from.b_ir, &bias, &to.input_bias[kResetGate]),
           std::tuple("b_hr", from.b_hr, &bias, &to.hidden_bias[kResetGate]),
           std::tuple("b_iz", from.b_iz, &bias, &to.input_bias[kUpdateGate]),
           std::tuple("b_hz", from.b_hz, &bias, &to.hidden_bias[kUpdateGate]),
           std::tuple("b_in", from.b_in, &bias, &to.input_bias[kCandidateGate]),
           std::tuple("b_hn", from.b_hn, &bias, &to.hidden_bias[kCandidateGate]),
       }) {
    GRUVE_ASSIGN_OR_RETURN(*tensor, WeightTensor(name, values, *sizes));
  }
  return PackGruLayer(cell, to, {engine, kIsFloat<T> ? Precision::kFloat32 : Precision::kBFloat16});
}

template <typename T>
absl::Status CheckCall(const FusedConfig<T>& packed, const FusedConfig<T>& call) {
  const auto model = [](const FusedConfig<T>& config) {
    return std::tie(config.input_size, config.hidden_size, config.layer_count, config.direction,
                    config.reset);
  };
  if (model(call) != model(packed)) {
    return Invalid(
        "input_size, hidden_size, layer_count, direction or reset has changed since the weights "
        "were packed");
  }
  const int64_t frames = call.sequence_length;
  const int64_t batch = call.batch_size;
  const int64_t units = call.hidden_size;
  const int64_t directions = DirectionCount(call.direction);
  const Shape state = {call.layer_count * directions, batch, units};
  const Shape output = {frames, batch, directions * units};
  GRUVE_RETURN_IF_ERROR(
      CheckArray("layer_input", call.layer_input.size(), {frames, batch, call.input_size}));
  GRUVE_RETURN_IF_ERROR(CheckArray("layer_output", call.layer_output.size(), state));
  GRUVE_RETURN_IF_ERROR(Dims::Packed(output).status());
  const auto check_optional = [](const char* name, size_t count, const Shape& sizes) {
    return count == 0 ? absl::OkStatus() : CheckArray(name, count, sizes);
  };
  GRUVE_RETURN_IF_ERROR(check_optional("hx", call.hx.size(), state));
  GRUVE_RETURN_IF_ERROR(check_optional("lengths", call.lengths.size(), {batch}));
  GRUVE_RETURN_IF_ERROR(check_optional("cell_out", call.cell_out.size(), output));
  return check_optional("one_cell", call.one_cell.size(), {2, batch, units});
}

template <typename From, typename To>
void ConvertValues(const From* from, int64_t count, To* to) {
  std::transform(from, from + count, to, [](From value) { return static_cast<To>(value); });
}

// Returns a view [1,T,B,size] of data in which consecutive sequences are `width` values apart.
Tensor FramesView(const float* data, int64_t frames, int64_t batch, int64_t size, int64_t width) {
  return Tensor::Borrow(DataType::kFloat32, Dims::Of(size).By(batch, width).By(frames).By(1), data);
}

}  // namespace

template <typename T>
absl::StatusOr<FusedGru<T>> FusedGru<T>::Pack(const FusedConfig<T>& config, Engine engine) {
  const int64_t directions = DirectionCount(config.direction);
  const int64_t count = std::ssize(config.weights);
  if (count == 0 || count % directions != 0 || count / directions != config.layer_count) {
    return Invalid("weights has ", count, " entries, expected ", directions, " for each of ",
                   config.layer_count, " layers, and at least one layer");
  }
  FusedGru gru;
  gru.packed_ = {.input_size = config.input_size,
                 .hidden_size = config.hidden_size,
                 .layer_count = config.layer_count,
                 .direction = config.direction,
                 .reset = config.reset};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t inputs = i < directions ? config.input_size : directions * config.hidden_size;
    auto layer = PackWeights({inputs, config.hidden_size, config.reset}, config.weights[i], engine);
    if (!layer.ok()) return Within(absl::StrCat("weights[", i, "]"), layer.status());
    gru.layers_.push_back(*std::move(layer));
  }
  return gru;
}

template <typename T>
absl::Status FusedGru<T>::Run(const FusedConfig<T>& config, FusedWorkspace& workspace) const {
  GRUVE_RETURN_IF_ERROR(CheckCall(packed_, config));
  const int64_t frames = config.sequence_length;
  const int64_t batch = config.batch_size;
  const int64_t units = config.hidden_size;
  const int64_t directions = DirectionCount(config.direction);
  const int64_t width = directions * units;
  if (batch == 0) return absl::OkStatus();

  // Each layer passes its output to the next in float32, through two alternating buffers. If T is
  // float, the first layer reads, and the last writes, the caller's arrays directly.
  const int64_t state_size = batch * units;
  const int64_t buffer_size =
      frames * batch * (kIsFloat<T> ? width : std::max(width, config.input_size));
  const int64_t buffers = kIsFloat<T> ? std::min<int64_t>(config.layer_count - 1, 2) : 2;
  const int64_t floats = buffers * buffer_size + (config.one_cell.empty() ? 2 * state_size : 0);
  GRUVE_ASSIGN_OR_RETURN(const std::span memory, workspace.layers.Reserve(floats * sizeof(float)));
  auto* const buffer = reinterpret_cast<float*>(memory.data());
  float* const before =
      config.one_cell.empty() ? buffer + buffers * buffer_size : config.one_cell.data();
  float* const after = before + state_size;

  const float* input = nullptr;
  if constexpr (kIsFloat<T>) {
    input = config.layer_input.data();
  } else {
    ConvertValues(config.layer_input.data(), std::ssize(config.layer_input), buffer + buffer_size);
    input = buffer + buffer_size;
  }
  const Dims state_dims = Dims::Of(units).By(batch).By(1);
  GruPass pass = {.final_state = Tensor::Borrow(DataType::kFloat32, state_dims, after)};
  if (!config.hx.empty())
    pass.initial_state = Tensor::Borrow(DataType::kFloat32, state_dims, before);
  if (!config.lengths.empty()) {
    pass.lengths = Tensor::Borrow(DataType::kInt32, Dims::Of(batch).By(1), config.lengths.data());
  }

  for (int64_t layer = 0; layer < config.layer_count; ++layer) {
    const bool top = layer + 1 == config.layer_count;
    const bool wanted = frames > 0 && (!top || !config.cell_out.empty());
    float* output = nullptr;
    if constexpr (kIsFloat<T>) output = config.cell_out.data();
    if (!top || !kIsFloat<T>) output = buffer + layer % 2 * buffer_size;
    const int64_t inputs = layer == 0 ? config.input_size : width;
    pass.input = FramesView(input, frames, batch, inputs, inputs);
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t index = layer * directions + direction;
      pass.reverse = direction == 1 || config.direction == GruDirection::kReverse;
      pass.output =
          wanted ? FramesView(output + direction * units, frames, batch, units, width) : Tensor();
      if (!config.hx.empty()) ConvertValues(&config.hx[index * state_size], state_size, before);
      GRUVE_RETURN_IF_ERROR(layers_[index]->Run(pass, workspace.engine));
      ConvertValues(after, state_size, &config.layer_output[index * state_size]);
    }
    input = output;
  }
  if (!kIsFloat<T>) ConvertValues(input, std::ssize(config.cell_out), config.cell_out.data());
  return absl::OkStatus();
}

template class FusedGru<float>;
template class FusedGru<BFloat16>;

}  // namespace gruve
