// The reader of ONNX files.

#include <algorithm>
#include <map>
#include <string_view>

#include "gruve/graph/ops/onnx_type.h"
#include "gruve/graph/simplify.h"
#include "gruve/import/onnx_tensor.h"
#include "gruve/import/readers.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// An operator, and the index of an input that is a weight.
constexpr std::pair<std::string_view, int> kWeightInputs[] = {
    {"GRU", 1},
    {"GRU", 2},
    {"LSTM", 1},
    {"LSTM", 2},
    {"RNN", 1},
    {"RNN", 2},
    {"MatMul", 1},
    {"Gemm", 1},
    {"Einsum", 1},
    {"Conv", 1},
    {"ConvTranspose", 1},
    {"BatchNormalization", 1},
    {"BatchNormalization", 4},
    {"InstanceNormalization", 1},
    {"LayerNormalization", 1},
    {"RMSNormalization", 1},
};

// Exporters put these between a stored weight and its layer.
constexpr std::string_view kRearrangingOperators[] = {
    "Cast", "Concat", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
};

// Adds the names of the values, in `graph` and its subgraphs, that become a layer's matrix, kernel,
// scale or table. Biases and initial states are not among them.
// NOLINTNEXTLINE(misc-no-recursion): the protobuf parser limits the depth.
void AddOnnxWeights(const onnx::GraphProto& graph, std::set<std::string>& weights) {
  // Gather looks rows up in an embedding, but also picks a layer's initial state from a stack of
  // them, which has three axes.
  std::set<std::string> matrices;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (tensor.dims_size() == 2) matrices.insert(tensor.name());
  }
  const auto is_weight = [&](const std::string& name) { return weights.contains(name); };
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    for (const onnx::AttributeProto& attribute : node->attribute()) {
      if (attribute.has_g()) AddOnnxWeights(attribute.g(), weights);
    }
    if (node->input().empty()) continue;
    for (const auto& [op, index] : kWeightInputs) {
      if (op == node->op_type() && index < node->input_size()) weights.insert(node->input(index));
    }
    if (node->op_type() == "Gather" && matrices.contains(node->input(0))) {
      weights.insert(node->input(0));
    }
    if (std::ranges::count(kRearrangingOperators, node->op_type()) > 0 &&
        std::any_of(node->output().begin(), node->output().end(), is_weight)) {
      weights.insert(node->input().begin(), node->input().end());
    }
  }
}

// In older opsets, operators had other rules for broadcasting, and some defaulted to training mode.
constexpr int kOldestOpset = 7;
constexpr int kMaxOnnxNodes = 200'000;
constexpr int kMaxOnnxNesting = 8;

bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

absl::StatusOr<Port> PortFromOnnx(const onnx::ValueInfoProto& info, bool is_input) {
  Port port = {.name = info.name()};
  if (!is_input && !info.has_type()) return port;
  if (!info.type().has_tensor_type()) return Unsupported("it is not a tensor");
  const onnx::TypeProto::Tensor& declared = info.type().tensor_type();
  GRUVE_ASSIGN_OR_RETURN(port.type, TypeFromOnnx(declared.elem_type()));
  if (!declared.has_shape()) return port;
  std::vector<Axis>& axes = port.axes.emplace();
  Shape fixed;
  for (const auto& dim : declared.shape().dim()) {
    const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    axes.push_back({is_fixed ? dim.dim_value() : Axis::kFree, dim.dim_param()});
    fixed.push_back(is_fixed ? dim.dim_value() : 1);
  }
  GRUVE_RETURN_IF_ERROR(Dims::Packed(fixed).status());
  return port;
}

absl::StatusOr<Tensor> ConstantOfNode(const Node& node) {
  const Attributes& given = node.attributes;
  if (given.entries().size() == 1 && node.outputs.size() == 1) {
    if (const auto* tensor = given.Get<Tensor>("value")) return *tensor;
    if (const auto* one = given.Get<float>("value_float")) return Create({}, {*one});
    if (const auto* one = given.Get<int64_t>("value_int")) return CreateInts({}, {*one});
    if (const auto* list = given.Get<std::vector<float>>("value_floats")) {
      return Create({std::ssize(*list)}, *list);
    }
    if (const auto* list = given.Get<Shape>("value_ints")) {
      return CreateInts({std::ssize(*list)}, {list->begin(), list->end()});
    }
  }
  return Unsupported("expected one value, of numbers");
}

// Collects the GRUs of `graph` and its subgraphs that have linear_before_reset=0.
// NOLINTNEXTLINE(misc-no-recursion): the protobuf parser limits the depth.
void FindResetBeforeGrus(onnx::GraphProto& graph, std::vector<onnx::NodeProto*>& found) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    bool resets_before = node.op_type() == "GRU" && IsStandardDomain(node.domain());
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.name() == "linear_before_reset" && attribute.i() != 0) resets_before = false;
      if (attribute.has_g()) FindResetBeforeGrus(*attribute.mutable_g(), found);
    }
    if (resets_before) found.push_back(&node);
  }
}

// PyTorch's GRU always resets after the product, but some versions of its exporter write
// linear_before_reset=0. The model then has one answer in PyTorch and another in ONNX Runtime, and
// only the user knows which is wanted.
absl::Status ApplyResetGate(const ModelConfig& config, onnx::ModelProto& model) {
  std::vector<onnx::NodeProto*> grus;
  if (model.producer_name() == "pytorch") FindResetBeforeGrus(*model.mutable_graph(), grus);
  if (grus.empty()) return RefuseResetGate(config);
  if (!config.reset_gate) {
    return Invalid(
        "GRU node ", Quoted(grus[0]->name()),
        " has linear_before_reset=0, which no PyTorch GRU has: some versions of its exporter write "
        "that by mistake (pytorch/pytorch#189225). Choose in model.json: ",
        R"({"reset_gate": "after"} gives PyTorch's answers, and {"reset_gate": "before"} runs )",
        "the file as it is written, as ONNX Runtime does");
  }
  if (config.reset_gate == ResetForm::kBefore) return absl::OkStatus();
  for (onnx::NodeProto* gru : grus) {
    // The reader keeps the last attribute of a name.
    onnx::AttributeProto& attribute = *gru->add_attribute();
    attribute.set_name("linear_before_reset");
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(1);
  }
  return absl::OkStatus();
}

// Reads one graph. A subgraph gets a further input for each outer value that it uses, and so does
// the node that holds it.
// NOLINTBEGIN(misc-no-recursion): kMaxOnnxNesting bounds it.
class OnnxReader {
 public:
  OnnxReader(DataFolder& folder, int opset) : folder_(folder), opset_(opset) {}

  absl::StatusOr<Graph> Read(const onnx::GraphProto& proto) {
    if (proto.sparse_initializer_size() > 0) return Unsupported("sparse weights are unsupported");
    if (proto.node_size() > kMaxOnnxNodes - graph_.next_node_id) {
      return TooLarge("it has more than the limit of ", kMaxOnnxNodes, " nodes");
    }
    for (const onnx::TensorProto& initializer : proto.initializer()) {
      GRUVE_ASSIGN_OR_RETURN(Tensor tensor, TensorFromOnnx(initializer, folder_));
      GRUVE_RETURN_IF_ERROR(Define(initializer.name(), graph_.AddConstant(std::move(tensor))));
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      GRUVE_RETURN_IF_ERROR(Within("input " + Quoted(input.name()), AddInput(input)));
    }
    for (const onnx::NodeProto& node : proto.node()) GRUVE_RETURN_IF_ERROR(AddNode(node));
    for (const onnx::ValueInfoProto& output : proto.output()) {
      GRUVE_RETURN_IF_ERROR(Within("output " + Quoted(output.name()), AddOutput(output)));
    }
    return std::move(graph_);
  }

 private:
  absl::Status Define(const std::string& name, ValueId value) {
    if (!ids_.emplace(name, value).second) return Invalid(Quoted(name), " is defined twice");
    return absl::OkStatus();
  }

  absl::StatusOr<ValueId> Find(const std::string& name) {
    if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
    if (outer_ == nullptr) return Invalid(Quoted(name), " is used before it is defined");
    GRUVE_ASSIGN_OR_RETURN(captured_.emplace_back(), outer_->Find(name));
    return ids_[name] = graph_.AddInput({.name = name});
  }

  // A subgraph's types and shapes follow from what it is given.
  absl::StatusOr<Port> ReadPort(const onnx::ValueInfoProto& info, bool is_input) const {
    return outer_ != nullptr ? Port{.name = info.name()} : PortFromOnnx(info, is_input);
  }

  absl::StatusOr<Attributes::Setting> ReadSubgraph(const onnx::GraphProto& proto,
                                                   std::vector<ValueId>& captured) {
    if (depth_ == kMaxOnnxNesting) {
      return TooLarge("its subgraphs nest deeper than the limit of ", kMaxOnnxNesting);
    }
    OnnxReader inner(folder_, opset_);
    inner.outer_ = this;
    inner.depth_ = depth_ + 1;
    inner.graph_.next_node_id = graph_.next_node_id;
    GRUVE_ASSIGN_OR_RETURN(Graph subgraph, inner.Read(proto));
    graph_.next_node_id = subgraph.next_node_id;
    captured = std::move(inner.captured_);
    Prune(subgraph);
    return std::make_shared<const Graph>(std::move(subgraph));
  }

  absl::Status AddInput(const onnx::ValueInfoProto& info) {
    // Older exporters list the weights as inputs too.
    const auto known = ids_.find(info.name());
    if (outer_ == nullptr && known != ids_.end() && graph_.ConstantOf(known->second) != nullptr)
      return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(Port port, ReadPort(info, /*is_input=*/true));
    return Define(info.name(), graph_.AddInput(std::move(port)));
  }

  absl::Status AddOutput(const onnx::ValueInfoProto& info) {
    GRUVE_ASSIGN_OR_RETURN(Port port, ReadPort(info, /*is_input=*/false));
    GRUVE_ASSIGN_OR_RETURN(port.value, Find(info.name()));
    graph_.outputs.push_back(std::move(port));
    return absl::OkStatus();
  }

  absl::StatusOr<Attributes::Setting> SettingOf(const onnx::AttributeProto& proto) const {
    switch (proto.type()) {
      case onnx::AttributeProto::INT:
        return proto.i();
      case onnx::AttributeProto::FLOAT:
        return proto.f();
      case onnx::AttributeProto::STRING:
        return proto.s();
      case onnx::AttributeProto::INTS:
        return Shape(proto.ints().begin(), proto.ints().end());
      case onnx::AttributeProto::FLOATS:
        return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case onnx::AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case onnx::AttributeProto::TENSOR:
        return TensorFromOnnx(proto.t(), folder_);
      default:
        // Return a placeholder that no operator accepts, so that CheckGraph reports it.
        return std::shared_ptr<const Graph>();
    }
  }

  absl::Status FillNode(const onnx::NodeProto& proto, Node& node) {
    constexpr int kMaxAttributes = 64;
    if (proto.attribute_size() > kMaxAttributes) return TooLarge("it has too many attributes");
    // In the order that If takes them: then_branch before else_branch.
    std::map<std::string, std::vector<ValueId>, std::greater<>> captured;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      GRUVE_ASSIGN_OR_RETURN(Attributes::Setting setting,
                             attribute.type() == onnx::AttributeProto::GRAPH
                                 ? ReadSubgraph(attribute.g(), captured[attribute.name()])
                                 : SettingOf(attribute));
      node.attributes.Set(attribute.name(), std::move(setting));
    }
    for (const std::string& name : proto.input()) {
      GRUVE_ASSIGN_OR_RETURN(node.inputs.emplace_back(), name.empty() ? kNoValue : Find(name));
    }
    if (node.op == "Loop") {
      node.inputs.resize(std::max<size_t>(node.inputs.size(), 2), kNoValue);
      node.attributes.Set("captured", static_cast<int64_t>(captured["body"].size()));
    }
    for (const auto& [name, values] : captured) {
      node.inputs.insert(node.inputs.end(), values.begin(), values.end());
    }
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(name.empty() ? kNoValue : graph_.AddValue());
      if (!name.empty()) GRUVE_RETURN_IF_ERROR(Define(name, node.outputs.back()));
    }
    if (node.op == "Constant" && node.output(0) != kNoValue) {
      GRUVE_ASSIGN_OR_RETURN(graph_.constants[node.outputs[0]], ConstantOfNode(node));
      node.outputs.clear();
    }
    return absl::OkStatus();
  }

  absl::Status AddNode(const onnx::NodeProto& proto) {
    Node& node = graph_.AddNode({
        .op = IsStandardDomain(proto.domain()) ? proto.op_type()
                                               : absl::StrCat(proto.domain(), ".", proto.op_type()),
        .name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name(),
        .opset = opset_,
    });
    const absl::Status status = FillNode(proto, node);
    return status.ok() ? status : Within(node.Describe(), status);
  }

  DataFolder& folder_;
  const int opset_;
  Graph graph_;
  std::map<std::string, ValueId> ids_;
  OnnxReader* outer_ = nullptr;
  int depth_ = 0;
  // The values of the outer graph that this one uses, one for each input that Find has added.
  std::vector<ValueId> captured_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

absl::StatusOr<Graph> ReadOnnx(const ModelFile& file) {
  onnx::ModelProto model;
  if (!model.ParseFromArray(file.bytes.data(), static_cast<int>(file.bytes.size())) ||
      !model.has_graph()) {
    return Invalid("not an ONNX file, or one that is truncated, partly copied or nests too deep");
  }
  const auto standard = std::ranges::find_if(
      model.opset_import(), [](const auto& opset) { return IsStandardDomain(opset.domain()); });
  if (standard == model.opset_import().end())
    return Invalid("it names no opset; it may be truncated");
  if (standard->version() < kOldestOpset || standard->version() > kLatestOpset) {
    return Unsupported("its opset is ", standard->version(), ", expected ", kOldestOpset, " to ",
                       kLatestOpset);
  }
  GRUVE_RETURN_IF_ERROR(ApplyResetGate(file.config, model));
  DataFolder folder = {.path = file.folder,
                       .named = file.data_files,
                       .check = PartialCopyCheck(file.config.allow_zeros)};
  AddOnnxWeights(model.graph(), folder.weights);
  GRUVE_ASSIGN_OR_RETURN(
      Graph graph, OnnxReader(folder, static_cast<int>(standard->version())).Read(model.graph()));
  GRUVE_RETURN_IF_ERROR(folder.check.Finish());
  return graph;
}

}  // namespace gruve
