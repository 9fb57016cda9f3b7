#include "gruve/import/gru_stack.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// In the order of Gate.
constexpr std::string_view kGateLetters = "zrn";
// The index of each Gate in PyTorch's order, which is r, z, n.
constexpr int kTorchGateIndex[kGateCount] = {1, 0, 2};

struct WeightName {
  std::string prefix;
  // Such as "weight_ih" or "W_hz".
  std::string role;
  int layer = 0;
  bool reverse = false;
};

// A name without a layer number, as in a GRUCell, belongs to layer 0.
std::optional<WeightName> ParseWeightName(const std::string& name) {
  WeightName parsed;
  absl::string_view rest = name;
  parsed.reverse = absl::ConsumeSuffix(&rest, "_reverse");
  if (const size_t mark = rest.rfind("_l"); mark != absl::string_view::npos) {
    const absl::string_view digits = rest.substr(mark + 2);
    if (!digits.empty() && digits.size() <= 4 && std::ranges::all_of(digits, absl::ascii_isdigit) &&
        absl::SimpleAtoi(digits, &parsed.layer)) {
      rest = rest.substr(0, mark);
    }
  }
  for (const char* role :
       {"weight_ih", "weight_hh", "bias_ih", "bias_hh", "W_iz", "W_ir", "W_in", "W_hz", "W_hr",
        "W_hn", "b_iz", "b_ir", "b_in", "b_hz", "b_hr", "b_hn"}) {
    if (!absl::ConsumeSuffix(&rest, role)) continue;
    parsed.prefix = std::string(rest);
    parsed.role = role;
    return parsed;
  }
  return std::nullopt;
}

// Gives out each tensor once, so that unused tensors can be reported.
class UnusedWeights {
 public:
  explicit UnusedWeights(std::string prefix) : prefix_(std::move(prefix)) {}

  absl::Status Add(const WeightName& name, const NamedTensor& named) {
    if (!IsFloating(named.tensor.type())) {
      return Invalid("tensor ", Quoted(named.name), " has type ", TypeName(named.tensor.type()),
                     ", expected floats");
    }
    if (!left_.emplace(Key(name.role, name.layer, name.reverse), &named).second) {
      return Invalid("tensor ", Quoted(named.name), " is given twice");
    }
    return absl::OkStatus();
  }

  const Tensor* Peek(const std::string& role, int layer, bool reverse) const {
    const auto found = left_.find(Key(role, layer, reverse));
    return found == left_.end() ? nullptr : &found->second->tensor;
  }

  absl::StatusOr<Tensor> Take(const std::string& role, int layer, bool reverse,
                              const Shape& shape) {
    const auto entry = left_.extract(Key(role, layer, reverse));
    if (entry.empty()) {
      return Invalid("tensor ", Quoted(Key(role, layer, reverse)), " is missing, expected shape ",
                     ShapeToString(shape));
    }
    const auto& [name, tensor] = *entry.mapped();
    if (tensor.shape() != shape) {
      return Invalid("tensor ", Quoted(name), " has shape ", ShapeToString(tensor.shape()),
                     ", expected ", ShapeToString(shape));
    }
    return tensor;
  }

  absl::Status CheckAllTaken() const {
    if (left_.empty()) return absl::OkStatus();
    return Invalid("tensor ", Quoted(left_.begin()->second->name),
                   " does not belong with the other weights of the GRU");
  }

  std::string Key(const std::string& role, int layer, bool reverse) const {
    return absl::StrCat(prefix_, role, "_l", layer, reverse ? "_reverse" : "");
  }

 private:
  const std::string prefix_;
  std::map<std::string, const NamedTensor*> left_;
};

// Returns views of one direction's weights. Checks their shapes, and allocates nothing.
absl::StatusOr<GruWeights> TakeWeights(UnusedWeights& pool, bool is_torch, int layer, bool reverse,
                                       int64_t input_size, int64_t hidden) {
  GruWeights weights;
  for (const bool of_input : {true, false}) {
    auto& matrices = of_input ? weights.input : weights.hidden;
    auto& biases = of_input ? weights.input_bias : weights.hidden_bias;
    const int64_t width = of_input ? input_size : hidden;
    const std::string side = of_input ? "i" : "h";
    if (!is_torch) {
      for (int gate = 0; gate < kGateCount; ++gate) {
        const std::string part = side + kGateLetters[gate];
        GRUVE_ASSIGN_OR_RETURN(matrices[gate],
                               pool.Take("W_" + part, layer, reverse, {width, hidden}));
        if (pool.Peek("b_" + part, layer, reverse) == nullptr) continue;
        GRUVE_ASSIGN_OR_RETURN(biases[gate], pool.Take("b_" + part, layer, reverse, {hidden}));
      }
      continue;
    }
    GRUVE_ASSIGN_OR_RETURN(const Tensor matrix,
                           pool.Take("weight_" + side + "h", layer, reverse, {3 * hidden, width}));
    // PyTorch has both biases or neither.
    Tensor bias;
    if (weights.input_bias[0].IsDefined() || pool.Peek("bias_ih", layer, reverse) != nullptr ||
        pool.Peek("bias_hh", layer, reverse) != nullptr) {
      GRUVE_ASSIGN_OR_RETURN(bias, pool.Take("bias_" + side + "h", layer, reverse, {3 * hidden}));
    }
    for (int gate = 0; gate < kGateCount; ++gate) {
      const int64_t start = kTorchGateIndex[gate] * hidden;
      matrices[gate] = matrix.Slice(0, start, hidden).Transposed({1, 0});
      if (bias.IsDefined()) biases[gate] = bias.Slice(0, start, hidden);
    }
  }
  return weights;
}

absl::StatusOr<GruStack::Layer> JoinDirections(std::span<const GruWeights> directions) {
  const int64_t count = std::ssize(directions);
  const int64_t input_size = directions[0].input[0].size(0);
  const int64_t hidden = directions[0].input[0].size(1);
  GruStack::Layer layer;
  GRUVE_ASSIGN_OR_RETURN(layer.w,
                         Tensor::Allocate(DataType::kFloat32, {count, 3 * hidden, input_size}));
  GRUVE_ASSIGN_OR_RETURN(layer.r,
                         Tensor::Allocate(DataType::kFloat32, {count, 3 * hidden, hidden}));
  GRUVE_ASSIGN_OR_RETURN(const Tensor bias,
                         Tensor::Allocate(DataType::kFloat32, {count, 6 * hidden}));
  for (int direction = 0; direction < count; ++direction) {
    const GruWeights& weights = directions[direction];
    const auto place = [&](const Tensor& all, int index) {
      return all.At(direction).Slice(0, index * hidden, hidden);
    };
    for (int gate = 0; gate < kGateCount; ++gate) {
      GRUVE_RETURN_IF_ERROR(Copy(weights.input[gate].Transposed({1, 0}), place(layer.w, gate)));
      GRUVE_RETURN_IF_ERROR(Copy(weights.hidden[gate].Transposed({1, 0}), place(layer.r, gate)));
      for (const int side : {0, 1}) {
        const Tensor& given = (side == 0 ? weights.input_bias : weights.hidden_bias)[gate];
        if (!given.IsDefined()) continue;
        GRUVE_RETURN_IF_ERROR(Copy(given, place(bias, side * kGateCount + gate)));
        layer.bias = bias;
      }
    }
  }
  return layer;
}

// The sizes come from the first layer's input matrix.
absl::Status ReadStackSizes(const UnusedWeights& pool, bool is_torch, GruStack& stack) {
  const std::string role = is_torch ? "weight_ih" : "W_iz";
  const std::string name = Quoted(pool.Key(role, 0, false));
  const Tensor* first = pool.Peek(role, 0, false);
  if (first == nullptr) return Invalid("tensor ", name, " is missing");
  const Tensor* square = pool.Peek("weight_hh", 0, false);
  if (square != nullptr && square->rank() == 2 && square->element_count() > 0) {
    if (square->size(0) == 4 * square->size(1)) return Unsupported("its weights are an LSTM's");
    if (square->size(0) == square->size(1)) return Unsupported("its weights are a plain RNN's");
  }
  if (first->rank() != 2 || first->element_count() == 0 || (is_torch && first->size(0) % 3 != 0)) {
    return Invalid("tensor ", name, " has shape ", ShapeToString(first->shape()), ", expected ",
                   is_torch ? "[3 × hidden,input]" : "[input,hidden]");
  }
  stack.input_size = first->size(is_torch ? 1 : 0);
  stack.hidden_size = is_torch ? first->size(0) / 3 : first->size(1);
  return absl::OkStatus();
}

}  // namespace

std::optional<std::string> GruWeightPrefix(const std::string& name) {
  std::optional<WeightName> parsed = ParseWeightName(name);
  return parsed ? std::optional(std::move(parsed->prefix)) : std::nullopt;
}

absl::StatusOr<GruStack> ReadGruStack(std::span<const NamedTensor> tensors,
                                      const std::string& prefix) {
  GruStack stack;
  UnusedWeights pool(prefix);
  int layer_count = 1;
  bool is_torch = false;
  for (const NamedTensor& named : tensors) {
    const std::optional<WeightName> name = ParseWeightName(named.name);
    if (!name || name->prefix != prefix) continue;
    GRUVE_RETURN_IF_ERROR(pool.Add(*name, named));
    layer_count = std::max(layer_count, name->layer + 1);
    if (name->reverse) stack.directions = 2;
    is_torch |= name->role.starts_with("weight");
  }
  GRUVE_RETURN_IF_ERROR(ReadStackSizes(pool, is_torch, stack));

  for (int layer = 0; layer < layer_count; ++layer) {
    const int64_t input_size = layer == 0 ? stack.input_size : stack.directions * stack.hidden_size;
    std::vector<GruWeights> directions(stack.directions);
    for (int direction = 0; direction < stack.directions; ++direction) {
      GRUVE_ASSIGN_OR_RETURN(
          directions[direction],
          TakeWeights(pool, is_torch, layer, direction == 1, input_size, stack.hidden_size));
    }
    GRUVE_ASSIGN_OR_RETURN(stack.layers.emplace_back(), JoinDirections(directions));
  }
  GRUVE_RETURN_IF_ERROR(pool.CheckAllTaken());
  return stack;
}

GruStackOutputs AddGruStack(Graph& graph, const GruStack& stack, ValueId x, ValueId h0,
                            ValueId lengths) {
  std::vector<ValueId> final_states;
  for (const GruStack::Layer& layer : stack.layers) {
    const int64_t first = std::ssize(final_states) * stack.directions;
    ValueId initial = h0;
    if (h0 != kNoValue && stack.layers.size() > 1) {
      initial = graph.Apply(
          "Slice", {h0, graph.AddInts({first}), graph.AddInts({first + stack.directions})});
    }
    const ValueId y = graph.AddValue();
    final_states.push_back(graph.AddValue());
    graph.AddNode({
        .op = "GRU",
        .name = absl::StrCat("layer ", final_states.size() - 1),
        .inputs = {x, graph.AddConstant(layer.w), graph.AddConstant(layer.r),
                   layer.bias.IsDefined() ? graph.AddConstant(layer.bias) : kNoValue, lengths,
                   initial},
        .outputs = {y, final_states.back()},
        .attributes = {{"direction", stack.directions == 2 ? "bidirectional" : "forward"},
                       {"hidden_size", stack.hidden_size},
                       {"linear_before_reset", int64_t{stack.reset == ResetForm::kAfter}}},
    });
    const ValueId side_by_side = graph.Apply("Transpose", {y}, {{"perm", Shape{0, 2, 1, 3}}});
    x = graph.Apply("Reshape",
                    {side_by_side, graph.AddInts({0, 0, stack.directions * stack.hidden_size})});
  }
  return {x, graph.Apply("Concat", final_states, {{"axis", int64_t{0}}})};
}

}  // namespace gruve
