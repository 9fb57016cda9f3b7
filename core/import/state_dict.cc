#include "gruve/import/state_dict.h"

#include <algorithm>
#include <set>

#include "gruve/import/gru_stack.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Builds a graph from the layers that model.json lists, one after another. The value between layers
// is [T,B,C], or [B,C] once a layer such as LastStep has removed the time axis.
class LayerChain {
 public:
  LayerChain(std::span<const NamedTensor> tensors, const ModelConfig& config)
      : tensors_(tensors), batch_first_(config.batch_first) {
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
    if (type == "GRU" || type == "Conv1d" || type == "LastStep" || type == "FinalState") {
      if (!is_sequence_) return Invalid("it needs a sequence, and an earlier layer has ended that");
    }
    if (type == "FinalState") return AddFinalState();
    if (type != "Dropout") final_states_ = kNoValue;
    if (type == "Embedding") return AddEmbedding();
    if (type == "Linear") return AddLinear();
    if (type == "GRU") return AddGru();
    if (type == "Conv1d") return AddConv();
    if (type == "LayerNorm") return AddLayerNorm();
    if (type == "BatchNorm1d") return AddBatchNorm();
    AddWeightless();
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> Finish() {
    std::string unused;
    int count = 0;
    for (const NamedTensor& named : tensors_) {
      if (used_.contains(named.name) || ++count > 20) continue;
      absl::StrAppend(&unused, unused.empty() ? "" : ", ", Quoted(named.name));
    }
    if (count > 0) return Invalid("the layers in model.json leave out these tensors: ", unused);
    if (batch_first_ && is_sequence_) Permute({1, 0, 2});
    graph_.outputs = {{.name = "y", .value = x_}};
    return std::move(graph_);
  }

 private:
  std::string Key(const char* part) const {
    return absl::StrCat(layer_->name, layer_->name.empty() ? "" : ".", part);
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
    used_.insert(key);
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

  absl::Status AddGru() {
    const std::string prefix = Key("");
    GRUVE_ASSIGN_OR_RETURN(const GruStack stack, ReadGruStack(tensors_, prefix));
    GRUVE_RETURN_IF_ERROR(ChangeWidth(stack.input_size, stack.directions * stack.hidden_size));
    for (const NamedTensor& named : tensors_) {
      if (GruWeightPrefix(named.name) == prefix) used_.insert(named.name);
    }
    const auto [y, hn] = AddGruStack(graph_, stack, x_, kNoValue, kNoValue);
    x_ = y;
    final_states_ = hn;
    directions_ = stack.directions;
    return absl::OkStatus();
  }

  absl::Status AddFinalState() {
    if (final_states_ == kNoValue) return Invalid("it must follow a GRU");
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
    used_.insert(Key("num_batches_tracked"));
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
  const bool batch_first_;
  Graph graph_;
  std::set<std::string> used_;
  const ListedLayer* layer_ = nullptr;
  ValueId x_ = kNoValue;
  int64_t width_ = Axis::kFree;
  bool is_sequence_ = true;
  // The final states and the number of directions of the previous layer, if that is a GRU.
  ValueId final_states_ = kNoValue;
  int64_t directions_ = 1;
};

}  // namespace

absl::StatusOr<Graph> GraphOfWeights(std::span<const NamedTensor> tensors, ResetForm reset) {
  constexpr int kMaxListed = 20;
  std::optional<std::string> prefix;
  for (const NamedTensor& named : tensors) {
    if (!prefix) prefix = GruWeightPrefix(named.name);
  }
  if (!prefix) return Invalid("it has no GRU weights, such as \"weight_ih_l0\" or \"W_ir_l0\"");
  std::string others;
  int other_count = 0;
  for (const NamedTensor& named : tensors) {
    if (GruWeightPrefix(named.name) == prefix || ++other_count > kMaxListed) continue;
    absl::StrAppend(&others, others.empty() ? "" : ", ", Quoted(named.name));
  }
  if (other_count > 0) {
    return Unsupported("these tensors are not the GRU's, and would be left out: ", others,
                       other_count > kMaxListed ? ", ..." : "", "; export the whole model to ONNX");
  }
  GRUVE_ASSIGN_OR_RETURN(GruStack stack, ReadGruStack(tensors, *prefix));
  stack.reset = reset;

  Graph graph;
  const Axis batch = {.name = "batch"};
  const int64_t states = std::ssize(stack.layers) * stack.directions;
  const ValueId x = graph.AddInput(
      {.name = "x", .axes = std::vector<Axis>{{.name = "time"}, batch, {stack.input_size}}});
  const ValueId h0 =
      graph.AddInput({.name = "h0",
                      .axes = std::vector<Axis>{{states}, batch, {stack.hidden_size}},
                      .if_omitted = Port::IfOmitted::kZeros});
  const ValueId lengths = graph.AddInput({.name = "lengths",
                                          .type = DataType::kInt32,
                                          .axes = std::vector<Axis>{batch},
                                          .if_omitted = Port::IfOmitted::kAbsent});
  const auto [y, hn] = AddGruStack(graph, stack, x, h0, lengths);
  graph.outputs = {{.name = "y", .value = y}, {.name = "hn", .value = hn}};
  return graph;
}

absl::StatusOr<Graph> GraphOfStateDict(std::span<const NamedTensor> tensors,
                                       const ModelConfig& config) {
  GRUVE_RETURN_IF_ERROR(RefuseResetGate(config));
  if (config.layers.empty()) {
    absl::StatusOr<Graph> bare = GraphOfWeights(tensors);
    const std::string guess = bare.ok() ? "" : GuessModelConfig(tensors);
    if (guess.empty()) return bare;
    return Unsupported(
        bare.status().message(),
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
