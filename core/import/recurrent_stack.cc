#include "gruve/import/recurrent_stack.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr const TorchCell* kTorchCells[] = {&kTorchGru, &kTorchLstm, &kTorchRnn};
// The last letters of the six matrices, in the order of the GRU operator's gates.
constexpr std::string_view kGateLetters = "zrn";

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
       {"weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh", "W_iz", "W_ir", "W_in", "W_hz",
        "W_hr", "W_hn", "b_iz", "b_ir", "b_in", "b_hz", "b_hr", "b_hn"}) {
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
                   " does not belong with the other weights of its module");
  }

  std::string Key(const std::string& role, int layer, bool reverse) const {
    return absl::StrCat(prefix_, role, "_l", layer, reverse ? "_reverse" : "");
  }

 private:
  const std::string prefix_;
  std::map<std::string, const NamedTensor*> left_;
};

// Views of one direction's weights. Each list has an entry for each gate, in the operator's order.
struct DirectionWeights {
  // [hidden_size, width], for the input and then for the hidden state.
  std::array<std::vector<Tensor>, 2> matrices;
  // [hidden_size], in the same way. A bias that is left out is undefined.
  std::array<std::vector<Tensor>, 2> biases;
  Tensor projection;
};

// Checks the shapes, and allocates no tensor.
absl::StatusOr<DirectionWeights> TakeWeights(UnusedWeights& pool, const RecurrentStack& stack,
                                             bool is_torch, int layer, bool reverse) {
  const TorchCell& cell = *stack.cell;
  const int64_t hidden = stack.hidden_size;
  const int64_t rows = cell.gate_count * hidden;
  const int64_t input_size = layer == 0 ? stack.input_size : stack.directions * stack.output_size;
  const auto has = [&](const std::string& role) { return pool.Peek(role, layer, reverse); };
  // PyTorch has both biases or neither.
  const bool has_torch_biases = has("bias_ih") != nullptr || has("bias_hh") != nullptr;
  DirectionWeights weights;
  for (const int side : {0, 1}) {
    const int64_t width = side == 0 ? input_size : stack.output_size;
    const std::string letter = side == 0 ? "i" : "h";
    Tensor matrix;
    Tensor bias;
    if (is_torch) {
      GRUVE_ASSIGN_OR_RETURN(matrix,
                             pool.Take("weight_" + letter + "h", layer, reverse, {rows, width}));
    }
    if (is_torch && has_torch_biases) {
      GRUVE_ASSIGN_OR_RETURN(bias, pool.Take("bias_" + letter + "h", layer, reverse, {rows}));
    }
    for (int gate = 0; gate < cell.gate_count; ++gate) {
      Tensor& gate_bias = weights.biases[side].emplace_back();
      if (is_torch) {
        const int64_t start = cell.torch_gate_index[gate] * hidden;
        weights.matrices[side].push_back(matrix.Slice(0, start, hidden));
        if (bias.IsDefined()) gate_bias = bias.Slice(0, start, hidden);
        continue;
      }
      const std::string part = letter + kGateLetters[gate];
      GRUVE_ASSIGN_OR_RETURN(matrix, pool.Take("W_" + part, layer, reverse, {width, hidden}));
      weights.matrices[side].push_back(matrix.Transposed({1, 0}));
      if (has("b_" + part) == nullptr) continue;
      GRUVE_ASSIGN_OR_RETURN(gate_bias, pool.Take("b_" + part, layer, reverse, {hidden}));
    }
  }
  // PyTorch requires proj_size < hidden_size, so equal sizes mean that there is no projection.
  if (stack.output_size != hidden) {
    GRUVE_ASSIGN_OR_RETURN(weights.projection,
                           pool.Take("weight_hr", layer, reverse, {stack.output_size, hidden}));
  }
  return weights;
}

absl::StatusOr<RecurrentStack::Layer> JoinDirections(const RecurrentStack& stack,
                                                     std::span<const DirectionWeights> directions) {
  const int gate_count = stack.cell->gate_count;
  const int64_t hidden = stack.hidden_size;
  const int64_t rows = gate_count * hidden;
  const auto allocate = [&](Shape sizes) {
    sizes.insert(sizes.begin(), stack.directions);
    return Tensor::Allocate(DataType::kFloat32, sizes);
  };
  RecurrentStack::Layer layer;
  GRUVE_ASSIGN_OR_RETURN(layer.w, allocate({rows, directions[0].matrices[0][0].size(1)}));
  GRUVE_ASSIGN_OR_RETURN(layer.r, allocate({rows, stack.output_size}));
  GRUVE_ASSIGN_OR_RETURN(const Tensor bias, allocate({2 * rows}));
  if (directions[0].projection.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(layer.projection, allocate({stack.output_size, hidden}));
  }
  for (int direction = 0; direction < stack.directions; ++direction) {
    const DirectionWeights& weights = directions[direction];
    const auto place = [&](const Tensor& all, int index) {
      return all.At(direction).Slice(0, index * hidden, hidden);
    };
    for (const int side : {0, 1}) {
      for (int gate = 0; gate < gate_count; ++gate) {
        GRUVE_RETURN_IF_ERROR(
            Copy(weights.matrices[side][gate], place(side == 0 ? layer.w : layer.r, gate)));
        const Tensor& given = weights.biases[side][gate];
        if (!given.IsDefined()) continue;
        GRUVE_RETURN_IF_ERROR(Copy(given, place(bias, side * gate_count + gate)));
        layer.bias = bias;
      }
    }
    if (!layer.projection.IsDefined()) continue;
    GRUVE_RETURN_IF_ERROR(Copy(weights.projection, layer.projection.At(direction)));
  }
  return layer;
}

bool IsFilledMatrix(const Tensor& tensor) {
  return tensor.rank() == 2 && tensor.element_count() > 0;
}

// The sizes come from the first layer's input matrix and projection.
absl::Status ReadStackSizes(const UnusedWeights& pool, bool is_torch, RecurrentStack& stack) {
  const int gate_count = stack.cell->gate_count;
  const std::string role = is_torch ? "weight_ih" : "W_iz";
  const std::string name = Quoted(pool.Key(role, 0, false));
  const Tensor* first = pool.Peek(role, 0, false);
  if (first == nullptr) return Invalid("tensor ", name, " is missing");
  if (!IsFilledMatrix(*first) || (is_torch && first->size(0) % gate_count != 0)) {
    return Invalid("tensor ", name, " has shape ", ShapeToString(first->shape()), ", expected ",
                   is_torch ? absl::StrCat("[", gate_count, " × hidden,input]") : "[input,hidden]");
  }
  stack.input_size = first->size(is_torch ? 1 : 0);
  stack.hidden_size = is_torch ? first->size(0) / gate_count : first->size(1);
  const Tensor* projection = pool.Peek("weight_hr", 0, false);
  const bool projects =
      stack.cell == &kTorchLstm && projection != nullptr && IsFilledMatrix(*projection);
  stack.output_size = projects ? projection->size(0) : stack.hidden_size;
  return absl::OkStatus();
}

Attributes AttributesOfStack(const RecurrentStack& stack) {
  Attributes attributes = {{"direction", stack.directions == 2 ? "bidirectional" : "forward"},
                           {"hidden_size", stack.hidden_size}};
  if (stack.cell == &kTorchGru) {
    attributes.Set("linear_before_reset", int64_t{!stack.resets_before});
  }
  if (stack.uses_relu) {
    attributes.Set("activations", std::vector<std::string>(stack.directions, "Relu"));
  }
  return attributes;
}

}  // namespace

const TorchCell* FindTorchCell(std::string_view name) {
  const auto* found = std::ranges::find(kTorchCells, name, &TorchCell::name);
  return found == std::end(kTorchCells) ? nullptr : *found;
}

std::optional<std::string> RecurrentWeightPrefix(const std::string& name) {
  std::optional<WeightName> parsed = ParseWeightName(name);
  return parsed ? std::optional(std::move(parsed->prefix)) : std::nullopt;
}

const TorchCell& CellOfWeights(std::span<const NamedTensor> tensors, const std::string& prefix,
                               const TorchCell& fallback) {
  const TorchCell* shown = &fallback;
  for (const auto& [key, tensor] : tensors) {
    const std::optional<WeightName> name = ParseWeightName(key);
    if (!name || name->prefix != prefix || name->layer != 0 || name->reverse) continue;
    if (name->role == "weight_hr") return kTorchLstm;
    if (name->role == "W_iz") return kTorchGru;
    if (name->role != "weight_hh" || !IsFilledMatrix(tensor)) continue;
    for (const TorchCell* cell : kTorchCells) {
      if (tensor.size(0) == cell->gate_count * tensor.size(1)) shown = cell;
    }
  }
  return *shown;
}

absl::StatusOr<RecurrentStack> ReadRecurrentStack(std::span<const NamedTensor> tensors,
                                                  const std::string& prefix,
                                                  const TorchCell& cell) {
  if (const TorchCell& shown = CellOfWeights(tensors, prefix, cell); &shown != &cell) {
    return Invalid("its weights have the shapes of type ", Quoted(shown.name));
  }
  RecurrentStack stack = {.cell = &cell};
  UnusedWeights pool(prefix);
  int layer_count = 1;
  bool is_torch = &cell != &kTorchGru;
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
    std::vector<DirectionWeights> directions(stack.directions);
    for (int direction = 0; direction < stack.directions; ++direction) {
      GRUVE_ASSIGN_OR_RETURN(directions[direction],
                             TakeWeights(pool, stack, is_torch, layer, direction == 1));
    }
    GRUVE_ASSIGN_OR_RETURN(RecurrentStack::Layer joined, JoinDirections(stack, directions));
    stack.layers.push_back(std::move(joined));
  }
  GRUVE_RETURN_IF_ERROR(pool.CheckAllTaken());
  return stack;
}

RecurrentStackOutputs AddRecurrentStack(Graph& graph, const RecurrentStack& stack, ValueId x,
                                        std::span<const ValueId> initial_states, ValueId lengths) {
  constexpr size_t kProjectionInput = 9;
  // For each of the cell's states, its final value in each layer.
  std::vector<std::vector<ValueId>> final_states(stack.cell->states.size());
  for (int64_t index = 0; index < std::ssize(stack.layers); ++index) {
    const RecurrentStack::Layer& layer = stack.layers[index];
    std::vector<ValueId> initial(initial_states.begin(), initial_states.end());
    if (stack.layers.size() > 1) {
      const int64_t first = index * stack.directions;
      for (ValueId& state : initial) {
        state = graph.Apply(
            "Slice", {state, graph.AddInts({first}), graph.AddInts({first + stack.directions})});
      }
    }
    initial.resize(final_states.size(), kNoValue);
    const ValueId y = graph.AddValue();
    Node node = {.op = std::string(stack.cell->name),
                 .name = absl::StrCat("layer ", index),
                 .outputs = {y},
                 .attributes = AttributesOfStack(stack)};
    for (std::vector<ValueId>& layers : final_states) {
      node.outputs.push_back(layers.emplace_back(graph.AddValue()));
    }
    node.inputs = {x, graph.AddConstant(layer.w), graph.AddConstant(layer.r),
                   layer.bias.IsDefined() ? graph.AddConstant(layer.bias) : kNoValue, lengths};
    node.inputs.insert(node.inputs.end(), initial.begin(), initial.end());
    if (layer.projection.IsDefined()) {
      node.inputs.resize(kProjectionInput, kNoValue);
      node.inputs.push_back(graph.AddConstant(layer.projection));
    }
    graph.AddNode(std::move(node));
    const ValueId side_by_side = graph.Apply("Transpose", {y}, {{"perm", Shape{0, 2, 1, 3}}});
    x = graph.Apply("Reshape",
                    {side_by_side, graph.AddInts({0, 0, stack.directions * stack.output_size})});
  }
  RecurrentStackOutputs outputs = {.y = x};
  for (const std::vector<ValueId>& layers : final_states) {
    outputs.final_states.push_back(graph.Apply("Concat", layers, {{"axis", int64_t{0}}}));
  }
  return outputs;
}

}  // namespace gruve
