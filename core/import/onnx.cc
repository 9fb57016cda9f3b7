// The reader of ONNX files.

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "gruve/graph/inputs.h"
#include "gruve/graph/ports.h"
#include "gruve/graph/simplify.h"
#include "gruve/import/onnx_domain.h"
#include "gruve/import/onnx_functions.h"
#include "gruve/import/onnx_lowering.h"
#include "gruve/import/onnx_order.h"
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
    {"FusedConv", 1},
    {"FusedGemm", 1},
    {"FusedMatMul", 1},
    {"ConvInteger", 1},
    {"DynamicQuantizeLSTM", 1},
    {"DynamicQuantizeLSTM", 2},
    {"DynamicQuantizeMatMul", 1},
    {"MatMulInteger", 1},
    {"MatMulIntegerToFloat", 1},
    {"MatMulNBits", 1},
    {"QGemm", 3},
    {"QLinearConv", 3},
    {"QLinearMatMul", 3},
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
    if (std::none_of(node->output().begin(), node->output().end(), is_weight)) continue;
    if (std::ranges::count(kRearrangingOperators, node->op_type()) > 0) {
      weights.insert(node->input().begin(), node->input().end());
    }
    if (node->op_type() == "DequantizeLinear") weights.insert(node->input(0));
  }
}

// Returns whether an input that also has an initializer is meant as an input with a default. ONNX
// once required every weight to be listed as an input, and some exporters still list them all.
// Those stay constants, so that they are packed.
bool HasInputsWithDefaults(const onnx::ModelProto& model, const std::set<std::string>& weights) {
  constexpr int kFirstIrVersionWithDefaults = 4;
  if (model.ir_version() < kFirstIrVersionWithDefaults) return false;
  std::set<std::string_view> stored;
  for (const onnx::TensorProto& tensor : model.graph().initializer()) stored.insert(tensor.name());
  std::set<std::string_view> listed;
  int listed_weights = 0;
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    if (!stored.contains(input.name())) continue;
    listed.insert(input.name());
    listed_weights += weights.contains(input.name()) ? 1 : 0;
  }
  // A quantiser takes the matrices that it replaces off the list, and leaves the biases on it.
  constexpr std::string_view kRecurrentOperators[] = {"GRU", "LSTM", "RNN", "DynamicQuantizeLSTM"};
  const auto has_listed_bias = [&](const onnx::NodeProto& node) {
    return std::ranges::count(kRecurrentOperators, node.op_type()) > 0 && node.input_size() > 3 &&
           listed.contains(node.input(3));
  };
  return listed_weights < 2 && std::ranges::none_of(model.graph().node(), has_listed_bias);
}

// In older opsets, operators had other rules for broadcasting, and some defaulted to training mode.
constexpr int kOldestOpset = 7;
constexpr int kMaxOnnxNodes = 200'000;
constexpr int kMaxOnnxNesting = 8;

absl::StatusOr<Port> PortFromOnnx(const onnx::ValueInfoProto& info, bool is_input) {
  Port port = {.name = info.name()};
  if (!is_input && !info.has_type()) return port;
  if (!info.type().has_tensor_type()) return Unsupported("it is not a tensor");
  const onnx::TypeProto::Tensor& declared = info.type().tensor_type();
  GRUVE_ASSIGN_OR_RETURN(port.type, ComputedTypeFromOnnx(declared.elem_type()));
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
  OnnxReader(DataFolder& folder, int opset, bool reads_defaults = false)
      : folder_(folder), opset_(opset), reads_defaults_(reads_defaults) {}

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
    std::stable_partition(graph_.inputs.begin(), graph_.inputs.end(), [](const Port& port) {
      return port.if_omitted == Port::IfOmitted::kRefuse;
    });
    for (const onnx::NodeProto& node : proto.node()) {
      GRUVE_RETURN_IF_ERROR(AddNode(node));
      if (graph_.next_node_id > kMaxOnnxNodes) {
        return TooLarge("with its fused and quantised operators written as their parts, it has ",
                        "more than the limit of ", kMaxOnnxNodes, " nodes");
      }
    }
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

  // Makes the constant `value` an optional input. It stays a constant if no request could give it,
  // or if it does not fit its own declaration.
  void AddInputWithDefault(const onnx::ValueInfoProto& info, ValueId value) {
    Tensor& constant = graph_.constants[value];
    absl::StatusOr<Port> port = ReadPort(info, /*is_input=*/true);
    if (!port.ok() || port->type != constant.type() || !IsPortType(port->type) ||
        !CheckShape(*port, constant.shape()).ok()) {
      return;
    }
    if (!port->axes) port->axes.emplace(constant.rank());
    port->value = value;
    port->if_omitted = Port::IfOmitted::kAbsent;
    port->default_value = std::exchange(constant, {});
    graph_.inputs.push_back(*std::move(port));
  }

  absl::Status AddInput(const onnx::ValueInfoProto& info) {
    const auto known = ids_.find(info.name());
    if (outer_ == nullptr && known != ids_.end() && graph_.ConstantOf(known->second) != nullptr) {
      if (reads_defaults_) AddInputWithDefault(info, known->second);
      return absl::OkStatus();
    }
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
      if (!attribute.ref_attr_name().empty()) {
        return Invalid("its attribute ", Quoted(attribute.name()),
                       " refers to that of a function, but it is not in one");
      }
      GRUVE_ASSIGN_OR_RETURN(Attributes::Setting setting,
                             attribute.type() == onnx::AttributeProto::GRAPH
                                 ? ReadSubgraph(attribute.g(), captured[attribute.name()])
                                 : SettingOf(attribute));
      node.attributes.Set(attribute.name(), std::move(setting));
    }
    for (const std::string& name : proto.input()) {
      GRUVE_ASSIGN_OR_RETURN(node.inputs.emplace_back(), name.empty() ? kNoValue : Find(name));
    }
    if (node.op == "Loop") node.inputs.resize(std::max<size_t>(node.inputs.size(), 2), kNoValue);
    if (node.op == "Loop" || node.op == "Scan") {
      node.attributes.Set("captured", static_cast<int64_t>(captured["body"].size()));
    }
    for (const auto& [name, values] : captured) {
      node.inputs.insert(node.inputs.end(), values.begin(), values.end());
    }
    node.outputs.resize(proto.output_size(), kNoValue);
    return absl::OkStatus();
  }

  absl::Status ReadNode(const onnx::NodeProto& proto, Node node) {
    GRUVE_RETURN_IF_ERROR(FillNode(proto, node));
    std::vector<ValueId> outputs;
    if (node.op == "Constant") {
      GRUVE_ASSIGN_OR_RETURN(Tensor constant, ConstantOfNode(node));
      outputs.push_back(graph_.AddConstant(std::move(constant)));
    } else {
      GRUVE_ASSIGN_OR_RETURN(outputs, lowering_.Add(std::move(node)));
    }
    outputs.resize(proto.output_size(), kNoValue);
    for (int index = 0; index < proto.output_size(); ++index) {
      if (proto.output(index).empty()) continue;
      if (outputs[index] == kNoValue) return Unsupported("its output ", index, " is unsupported");
      GRUVE_RETURN_IF_ERROR(Define(proto.output(index), outputs[index]));
    }
    return absl::OkStatus();
  }

  absl::Status AddNode(const onnx::NodeProto& proto) {
    const Node node = {
        .op = IsStandardDomain(proto.domain()) ? proto.op_type()
                                               : absl::StrCat(proto.domain(), ".", proto.op_type()),
        .name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name(),
        .opset = opset_,
        .id = graph_.next_node_id,
    };
    const absl::Status status = ReadNode(proto, node);
    return status.ok() ? status : Within(node.Describe(), status);
  }

  DataFolder& folder_;
  const int opset_;
  const bool reads_defaults_;
  Graph graph_;
  Lowering lowering_{graph_};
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
  const int opset = static_cast<int>(standard->version());
  GRUVE_RETURN_IF_ERROR(InlineFunctions(model, opset, kMaxOnnxNodes));
  // The reader refuses a larger graph at once.
  if (model.graph().node_size() <= kMaxOnnxNodes) SortNodes(*model.mutable_graph());
  GRUVE_RETURN_IF_ERROR(ApplyResetGate(file.config, model));
  DataFolder folder = {.path = file.folder,
                       .named = file.data_files,
                       .check = PartialCopyCheck(file.config.allow_zeros),
                       .blobs = BlobFolderOf(file.folder / file.name)};
  AddOnnxWeights(model.graph(), folder.weights);
  OnnxReader reader(folder, opset, HasInputsWithDefaults(model, folder.weights));
  GRUVE_ASSIGN_OR_RETURN(Graph graph, reader.Read(model.graph()));
  GRUVE_RETURN_IF_ERROR(folder.check.Finish());
  for (const auto& entry : model.metadata_props()) graph.metadata[entry.key()] = entry.value();
  return graph;
}

}  // namespace gruve
