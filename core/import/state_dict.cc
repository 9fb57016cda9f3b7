#include "gruve/import/state_dict.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_split.h"
#include "gruve/import/recurrent_stack.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Tracks which tensors a graph has used. Using a tensor also uses those that are tied to it.
class UsedTensors {
 public:
  explicit UsedTensors(std::span<const NamedTensor> tensors) : tensors_(tensors) {}

  void Add(const Tensor& tensor) { used_.insert(ViewOf(tensor)); }

  void AddRecurrent(const std::string& prefix) {
    for (const auto& [name, tensor] : tensors_) {
      if (RecurrentWeightPrefix(name) == prefix) Add(tensor);
    }
  }

  // Returns the names of the first few unused tensors, or "" if all are used.
  std::string ListUnused() const {
    constexpr int kMaxListed = 20;
    std::string list;
    int count = 0;
    for (const auto& [name, tensor] : tensors_) {
      if (used_.contains(ViewOf(tensor))) continue;
      if (++count > kMaxListed) return list + ", ...";
      absl::StrAppend(&list, list.empty() ? "" : ", ", Quoted(name));
    }
    return list;
  }

 private:
  using View = std::tuple<uintptr_t, Shape, Shape>;

  static View ViewOf(const Tensor& tensor) {
    return {reinterpret_cast<uintptr_t>(tensor.data()), tensor.shape(), tensor.dims().Strides()};
  }

  const std::span<const NamedTensor> tensors_;
  std::set<View> used_;
};

// Maps each way to write a module's prefix, such as "rnn.", to the prefix that its tensors have.
// DataParallel and torch.compile wrap a module in "module" and "_orig_mod", which may be left out.
std::map<std::string, std::string> ModulePrefixes(std::span<const NamedTensor> tensors) {
  std::map<std::string, std::string> prefixes;
  for (const NamedTensor& named : tensors) {
    const std::string prefix = named.name.substr(0, named.name.rfind('.') + 1);
    std::string unwrapped;
    for (const absl::string_view part : absl::StrSplit(prefix, '.', absl::SkipEmpty())) {
      if (part != "module" && part != "_orig_mod") absl::StrAppend(&unwrapped, part, ".");
    }
    // A prefix that a tensor really has takes precedence.
    prefixes.emplace(unwrapped, prefix);
    prefixes[prefix] = prefix;
  }
  return prefixes;
}

// Builds a graph from the layers that model.json lists, one after another. The value between layers
// is [T,B,C], or [B,C] once a layer such as LastStep has removed the time axis.
class LayerChain {
 public:
  LayerChain(std::span<const NamedTensor> tensors, const ModelConfig& config)
      : tensors_(tensors),
        prefixes_(ModulePrefixes(tensors)),
        batch_first_(config.batch_first),
        used_(tensors) {
    const bool takes_tokens = config.layers[0].type == "Embedding";
    std::vector<Axis> axes = {{.name = "time"}, {.name = "batch"}};
    if (batch_first_) std::swap(axes[0], axes[1]);
    if (!takes_tokens) axes.emplace_back();
    x_ = graph_.AddInput(
        {.name = "x", .type = takes_tokens ? DataType::kInt64 : DataType::kFloat32, .axes = axes});
    if (batch_first_) Permute(takes_tokens ? Shape{1, 0} : Shape{1, 0, 2});
  }

  absl::Status Add(const ListedLayer& layer) {
    layer_ = &layer;
    const std::string& type = layer.type;
    if (type == "Unused") return MarkUnused();
    const TorchCell* cell = FindTorchCell(type);
    if (cell != nullptr || type == "Conv1d" || type == "LastStep" || type == "FinalState") {
      if (!is_sequence_) return Invalid("it needs a sequence, and an earlier layer has ended that");
    }
    if (type == "FinalState") return AddFinalState();
    if (type != "Dropout") final_states_ = kNoValue;
    if (type == "Embedding") return AddEmbedding();
    if (type == "Linear") return AddLinear();
    if (cell != nullptr) return AddRecurrent(*cell);
    if (type == "Conv1d") return AddConv();
    if (type == "LayerNorm") return AddLayerNorm();
    if (type == "BatchNorm1d") return AddBatchNorm();
    AddWeightless();
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> Finish() {
    if (const std::string unused = used_.ListUnused(); !unused.empty()) {
      return Invalid(
          "the layers in model.json leave out these tensors: ", unused,
          R"(. If a module serves only in training, end the list with {"type": "Unused", "name": NAME})");
    }
    if (batch_first_ && is_sequence_) Permute({1, 0, 2});
    graph_.outputs = {{.name = "y", .value = x_}};
    return std::move(graph_);
  }

 private:
  // Counts the tensor of the layer's name, and all those of a module of that name, as used.
  absl::Status MarkUnused() {
    const std::string prefix = Key("");
    bool found = false;
    for (const auto& [name, tensor] : tensors_) {
      if (prefix.empty() || !(name + ".").starts_with(prefix)) continue;
      used_.Add(tensor);
      found = true;
    }
    return found ? absl::OkStatus()
                 : Invalid("no module or tensor is named ", Quoted(layer_->name));
  }

  std::string Key(const char* part) const {
    const std::string prefix = layer_->name.empty() ? "" : layer_->name + ".";
    const auto found = prefixes_.find(prefix);
    return (found == prefixes_.end() ? prefix : found->second) + part;
  }

  // Adds the current layer's tensor NAME.`part` as a constant. Axis::kFree in `shape` is any size.
  absl::StatusOr<ValueId> Take(const char* part, const Shape& shape, bool is_optional = false) {
    const std::string key = Key(part);
    const Tensor* tensor = FindTensor(tensors_, key);
    if (tensor == nullptr && is_optional) return kNoValue;
    if (tensor == nullptr) return Invalid("tensor ", Quoted(key), " is missing");
    const auto fits = [](int64_t size, int64_t wanted) {
      return size > 0 && (wanted == Axis::kFree || size == wanted);
    };
    if (!IsFloating(tensor->type()) || !std::ranges::equal(tensor->shape(), shape, fits)) {
      return Invalid("tensor ", Quoted(key), " is ", tensor->Describe(), ", expected floats ",
                     ShapeToString(shape));
    }
    used_.Add(*tensor);
    GRUVE_ASSIGN_OR_RETURN(Tensor floats, Packed(*tensor, DataType::kFloat32));
    return graph_.AddConstant(std::move(floats));
  }

  int64_t SizeOf(ValueId weight, int axis) const { return graph_.constants[weight].size(axis); }

  // The first layer with weights decides the input's width.
  absl::Status ChangeWidth(int64_t from, int64_t to) {
    if (width_ == Axis::kFree) graph_.inputs[0].axes->back().size = width_ = from;
    if (from != width_) return Invalid("it takes ", from, " features, and is given ", width_);
    width_ = to;
    return absl::OkStatus();
  }

  void Apply(const std::string& op, std::vector<ValueId> others = {}, Attributes attributes = {}) {
    std::erase(others, kNoValue);
    others.insert(others.begin(), x_);
    x_ = graph_.Apply(op, std::move(others), std::move(attributes));
    if (layer_ != nullptr) graph_.nodes.back().name = layer_->name;
  }

  void Permute(const Shape& order) { Apply("Transpose", {}, {{"perm", order}}); }

  absl::Status AddEmbedding() {
    if (graph_.inputs[0].type != DataType::kInt64 || width_ != Axis::kFree) {
      return Invalid("only the first layer may be an Embedding");
    }
    GRUVE_ASSIGN_OR_RETURN(const ValueId table, Take("weight", {Axis::kFree, Axis::kFree}));
    width_ = SizeOf(table, 1);
    x_ = graph_.Apply("Gather", {table, x_});
    return absl::OkStatus();
  }

  absl::Status AddLinear() {
    GRUVE_ASSIGN_OR_RETURN(const ValueId weight, Take("weight", {Axis::kFree, Axis::kFree}));
    GRUVE_RETURN_IF_ERROR(ChangeWidth(SizeOf(weight, 1), SizeOf(weight, 0)));
    GRUVE_ASSIGN_OR_RETURN(const ValueId bias, Take("bias", {width_}, true));
    Apply("MatMul", {graph_.Apply("Transpose", {weight})});
    if (bias != kNoValue) Apply("Add", {bias});
    return absl::OkStatus();
  }

  absl::Status AddRecurrent(const TorchCell& cell) {
    const std::string prefix = Key("");
    GRUVE_ASSIGN_OR_RETURN(RecurrentStack stack, ReadRecurrentStack(tensors_, prefix, cell));
    stack.uses_relu = layer_->nonlinearity == Nonlinearity::kRelu;
    GRUVE_RETURN_IF_ERROR(ChangeWidth(stack.input_size, stack.directions * stack.output_size));
    used_.AddRecurrent(prefix);
    const RecurrentStackOutputs outputs = AddRecurrentStack(graph_, stack, x_, {}, kNoValue);
    x_ = outputs.y;
    final_states_ = outputs.final_states[0];
    directions_ = stack.directions;
    return absl::OkStatus();
  }

  absl::Status AddFinalState() {
    if (final_states_ == kNoValue) return Invalid("it must follow a GRU, an LSTM or an RNN");
    x_ = final_states_;
    Apply("Slice", {graph_.AddInts({-directions_}), graph_.AddInts({INT64_MAX})});
    Permute({1, 0, 2});
    Apply("Reshape", {graph_.AddInts({0, width_})});
    is_sequence_ = false;
    return absl::OkStatus();
  }

  absl::Status AddConv() {
    const ListedLayer& layer = *layer_;
    GRUVE_ASSIGN_OR_RETURN(const ValueId weight, Take("weight", Shape(3, Axis::kFree)));
    GRUVE_RETURN_IF_ERROR(ChangeWidth(SizeOf(weight, 1) * layer.groups, SizeOf(weight, 0)));
    GRUVE_ASSIGN_OR_RETURN(const ValueId bias, Take("bias", {width_}, true));
    Permute({1, 2, 0});
    Apply("Conv", {weight, bias},
          {{"strides", Shape{layer.stride}},
           {"dilations", Shape{layer.dilation}},
           {"group", layer.groups},
           {"pads", Shape{layer.padding[0], layer.padding[1]}}});
    Permute({2, 0, 1});
    return absl::OkStatus();
  }

  absl::Status AddLayerNorm() {
    GRUVE_ASSIGN_OR_RETURN(const ValueId weight, Take("weight", {Axis::kFree}));
    GRUVE_RETURN_IF_ERROR(ChangeWidth(SizeOf(weight, 0), SizeOf(weight, 0)));
    GRUVE_ASSIGN_OR_RETURN(const ValueId bias, Take("bias", {width_}, true));
    Apply("LayerNormalization", {weight, bias}, {{"epsilon", layer_->eps}});
    return absl::OkStatus();
  }

  absl::Status AddBatchNorm() {
    GRUVE_ASSIGN_OR_RETURN(const ValueId mean, Take("running_mean", {Axis::kFree}));
    GRUVE_RETURN_IF_ERROR(ChangeWidth(SizeOf(mean, 0), SizeOf(mean, 0)));
    GRUVE_ASSIGN_OR_RETURN(const ValueId variance, Take("running_var", {width_}));
    GRUVE_ASSIGN_OR_RETURN(const ValueId weight, Take("weight", {width_}, true));
    GRUVE_ASSIGN_OR_RETURN(const ValueId bias, Take("bias", {width_}, true));
    if (const Tensor* count = FindTensor(tensors_, Key("num_batches_tracked"))) used_.Add(*count);
    GRUVE_ASSIGN_OR_RETURN(Tensor eps,
                           CopyOf(Tensor::Borrow(DataType::kFloat32, D1, &layer_->eps)));
    const ValueId divisor =
        graph_.Apply("Sqrt", {graph_.Apply("Add", {variance, graph_.AddConstant(std::move(eps))})});
    Apply("Sub", {mean});
    if (weight == kNoValue) Apply("Div", {divisor});
    if (weight != kNoValue) Apply("Mul", {graph_.Apply("Div", {weight, divisor})});
    if (bias != kNoValue) Apply("Add", {bias});
    return absl::OkStatus();
  }

  void AddWeightless() {
    const std::string& type = layer_->type;
    if (type == "LastStep") {
      Apply("Gather", {graph_.AddInts({-1})});
      Apply("Squeeze", {graph_.AddInts({0})});
      is_sequence_ = false;
    } else if (type == "LeakyReLU") {
      Apply("LeakyRelu", {}, {{"alpha", layer_->negative_slope}});
    } else if (type == "SiLU") {
      Apply("Mul", {graph_.Apply("Sigmoid", {x_})});
    } else if (type == "ReLU" || type == "ELU" || type == "GELU") {
      Apply(type == "ReLU" ? "Relu" : type == "ELU" ? "Elu" : "Gelu");
    } else if (type != "Dropout") {
      // The rest have the same names in ONNX.
      Apply(type);
    }
  }

  const std::span<const NamedTensor> tensors_;
  const std::map<std::string, std::string> prefixes_;
  const bool batch_first_;
  Graph graph_;
  UsedTensors used_;
  const ListedLayer* layer_ = nullptr;
  ValueId x_ = kNoValue;
  int64_t width_ = Axis::kFree;
  bool is_sequence_ = true;
  // The final hidden states and the number of directions of the previous layer, if it is recurrent.
  ValueId final_states_ = kNoValue;
  int64_t directions_ = 1;
};

// Returns the prefix of the one recurrent module to which all of `tensors` must belong.
absl::StatusOr<std::string> PrefixOfLoneStack(std::span<const NamedTensor> tensors) {
  std::optional<std::string> prefix;
  for (const NamedTensor& named : tensors) {
    if (!prefix) prefix = RecurrentWeightPrefix(named.name);
  }
  if (!prefix) {
    return Invalid(R"(it has no GRU, LSTM or RNN weights, such as "weight_ih_l0" or "W_ir_l0")");
  }
  UsedTensors used(tensors);
  used.AddRecurrent(*prefix);
  const std::string others = used.ListUnused();
  if (others.empty()) return *prefix;
  return Unsupported("these tensors are not the ", Piece(CellOfWeights(tensors, *prefix).name),
                     "'s, and would be left out: ", others, "; export the whole model to ONNX");
}

absl::StatusOr<Graph> GraphOfLoneStack(std::span<const NamedTensor> tensors,
                                       const std::string& prefix, ResetForm reset,
                                       std::optional<Nonlinearity> nonlinearity) {
  const TorchCell& cell = CellOfWeights(tensors, prefix);
  GRUVE_ASSIGN_OR_RETURN(RecurrentStack stack, ReadRecurrentStack(tensors, prefix, cell));
  stack.resets_before = reset == ResetForm::kBefore;
  stack.uses_relu = nonlinearity == Nonlinearity::kRelu;
  if (stack.resets_before && &cell != &kTorchGru) {
    return Invalid("its weights are an ", Piece(cell.name), "'s, which has no reset gate");
  }
  if (nonlinearity && &cell != &kTorchRnn) {
    return Invalid(R"("nonlinearity" in model.json is only for an RNN, and these weights have )",
                   "type ", Quoted(cell.name));
  }
  if (!nonlinearity && &cell == &kTorchRnn) {
    return Unsupported("the weights of an RNN do not show its nonlinearity. Serve them from a ",
                       "file, with this in a model.json beside it: ",
                       R"({"nonlinearity": "CHOOSE: tanh, which is PyTorch's default, or relu"})");
  }

  Graph graph;
  const Axis batch = {.name = "batch"};
  const int64_t states = std::ssize(stack.layers) * stack.directions;
  const ValueId x = graph.AddInput(
      {.name = "x", .axes = std::vector<Axis>{{.name = "time"}, batch, {stack.input_size}}});
  std::vector<ValueId> initial_states;
  for (const char letter : cell.states) {
    const int64_t size = letter == 'h' ? stack.output_size : stack.hidden_size;
    initial_states.push_back(graph.AddInput({.name = {letter, '0'},
                                             .axes = std::vector<Axis>{{states}, batch, {size}},
                                             .if_omitted = Port::IfOmitted::kZeros}));
  }
  const ValueId lengths = graph.AddInput({.name = "lengths",
                                          .type = DataType::kInt32,
                                          .axes = std::vector<Axis>{batch},
                                          .if_omitted = Port::IfOmitted::kAbsent});
  const RecurrentStackOutputs outputs = AddRecurrentStack(graph, stack, x, initial_states, lengths);
  graph.outputs = {{.name = "y", .value = outputs.y}};
  for (size_t index = 0; index < cell.states.size(); ++index) {
    graph.outputs.push_back(
        {.name = {cell.states[index], 'n'}, .value = outputs.final_states[index]});
  }
  return graph;
}

}  // namespace

absl::StatusOr<Graph> GraphOfWeights(std::span<const NamedTensor> tensors, ResetForm reset) {
  GRUVE_ASSIGN_OR_RETURN(const std::string prefix, PrefixOfLoneStack(tensors));
  return GraphOfLoneStack(tensors, prefix, reset, std::nullopt);
}

absl::Status CheckSizeOfTiedWeights(std::span<const NamedTensor> tensors, size_t file_bytes) {
  constexpr int64_t kMaxGrowth = 16;
  const int64_t limit = std::clamp(kMaxGrowth * static_cast<int64_t>(file_bytes), int64_t{16} << 20,
                                   int64_t{1} << 31);
  int64_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    total += tensor.byte_count();
    if (total <= limit) continue;
    return TooLarge("the tensors of this file of ", file_bytes, " bytes pass its limit of ", limit,
                    " bytes, at tensor ", Quoted(name));
  }
  return absl::OkStatus();
}

bool IsWeightOfStateDict(const std::string& name, int rank) {
  return rank > 1 || name.ends_with("weight") || name.ends_with("running_var");
}

absl::StatusOr<Graph> GraphOfStateDict(std::span<const NamedTensor> tensors,
                                       const ModelConfig& config) {
  GRUVE_RETURN_IF_ERROR(RefuseResetGate(config));
  if (config.layers.empty()) {
    const absl::StatusOr<std::string> prefix = PrefixOfLoneStack(tensors);
    if (prefix.ok()) {
      return GraphOfLoneStack(tensors, *prefix, ResetForm::kAfter, config.nonlinearity);
    }
    const std::string guess = GuessModelConfig(tensors);
    if (guess.empty()) return prefix.status();
    return Unsupported(
        prefix.status().message(),
        ", or list the layers in a model.json beside the file. Weights do not show "
        "all that the model's code does, so compare this outline with its forward(): replace each "
        "CHOOSE, check the order and the types, and add any activation, LastStep, FinalState or "
        "eps: ",
        guess);
  }
  LayerChain chain(tensors, config);
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const ListedLayer& layer = config.layers[index];
    GRUVE_RETURN_IF_ERROR(Within(
        absl::StrCat("layer ", index + 1, " in model.json (", layer.type, ")"), chain.Add(layer)));
  }
  return chain.Finish();
}

}  // namespace gruve
