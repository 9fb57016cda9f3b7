#include "gruve/import/onnx_functions.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "google/protobuf/unknown_field_set.h"
#include "gruve/import/onnx_domain.h"
#include "gruve/tensor/status.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// Debian's ONNX library is older than these fields, so they are read by their numbers.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

// Returns the bytes of each string or message in field `number`, whether or not the library knows
// that field.
std::vector<std::string> FieldsNumbered(const google::protobuf::Message& message, int number) {
  std::vector<std::string> found;
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString())) return found;
  for (int index = 0; index < fields.field_count(); ++index) {
    const google::protobuf::UnknownField& field = fields.field(index);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      found.emplace_back(field.length_delimited());
    }
  }
  return found;
}

std::string OverloadIn(const google::protobuf::Message& message, int field_number) {
  const std::vector<std::string> fields = FieldsNumbered(message, field_number);
  return fields.empty() ? "" : fields.back();
}

struct LocalFunction {
  const onnx::FunctionProto* proto = nullptr;
  std::map<std::string, onnx::AttributeProto> defaults;
};

// What one call gives to the nodes of its function.
struct FunctionCall {
  const LocalFunction* function = nullptr;
  std::map<std::string, const onnx::AttributeProto*> attributes;
  // The caller's name for each of the function's inputs and outputs.
  std::map<std::string, std::string> names;
  // The prefix that makes the names of the function's nodes and inner values unique to this call.
  std::string prefix;

  // Returns null if neither the call nor the function gives the attribute.
  const onnx::AttributeProto* Attribute(const std::string& name) const {
    if (const auto given = attributes.find(name); given != attributes.end()) return given->second;
    const auto usual = function->defaults.find(name);
    return usual != function->defaults.end() ? &usual->second : nullptr;
  }
};

// NOLINTBEGIN(misc-no-recursion): kMaxDepth and the protobuf parser bound it.
class FunctionInliner {
 public:
  FunctionInliner(int opset, int max_nodes) : opset_(opset), max_nodes_(max_nodes) {}

  absl::Status Define(const onnx::FunctionProto& proto) {
    LocalFunction function = {&proto};
    for (const std::string& bytes : FieldsNumbered(proto, kFunctionDefaultsField)) {
      onnx::AttributeProto attribute;
      if (!attribute.ParseFromString(bytes)) return Invalid("a default attribute is damaged");
      function.defaults[attribute.name()] = attribute;
    }
    auto& overloads = functions_[{proto.domain(), proto.name()}];
    if (!overloads.emplace(OverloadIn(proto, kFunctionOverloadField), std::move(function)).second) {
      return Invalid("it is defined twice");
    }
    return absl::OkStatus();
  }

  absl::Status InlineInto(onnx::GraphProto& graph, int depth) {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    for (onnx::NodeProto& node : nodes) GRUVE_RETURN_IF_ERROR(Append(node, graph, depth));
    return absl::OkStatus();
  }

 private:
  // Each nested call or subgraph adds one to the depth.
  static constexpr int kMaxDepth = 64;
  static constexpr size_t kMaxCopiedBytes = size_t{1} << 29;

  const LocalFunction* FunctionOf(const onnx::NodeProto& node) const {
    const auto overloads = functions_.find({node.domain(), node.op_type()});
    if (overloads == functions_.end()) return nullptr;
    const auto found = overloads->second.find(OverloadIn(node, kNodeOverloadField));
    return found != overloads->second.end() ? &found->second : nullptr;
  }

  // A small file can call a large function many times, so each copy is counted before it is made.
  absl::Status CountCopy(size_t bytes) {
    copied_bytes_ += bytes;
    if (copied_bytes_ <= kMaxCopiedBytes) return absl::OkStatus();
    return TooLarge("inlining its functions takes more than the limit of ", kMaxCopiedBytes,
                    " bytes");
  }

  // Moves `node` to the end of `graph`, or the nodes of the function that it calls.
  absl::Status Append(onnx::NodeProto& node, onnx::GraphProto& graph, int depth) {
    if (++node_count_ > max_nodes_) {
      return TooLarge("with its functions inlined, it has more than the limit of ", max_nodes_,
                      " nodes");
    }
    if (depth > kMaxDepth) {
      return TooLarge("its functions and subgraphs nest deeper than the limit of ", kMaxDepth);
    }
    if (const LocalFunction* function = FunctionOf(node)) {
      if (std::ranges::count(active_, function) > 0) {
        return Invalid("function ", Quoted(node.op_type()), " calls itself");
      }
      active_.push_back(function);
      absl::Status status = AppendBody(*function, node, graph, depth + 1);
      active_.pop_back();
      return status;
    }
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) GRUVE_RETURN_IF_ERROR(InlineInto(*attribute.mutable_g(), depth + 1));
    }
    graph.add_node()->Swap(&node);
    return absl::OkStatus();
  }

  absl::Status CheckCall(const onnx::FunctionProto& function, const onnx::NodeProto& node) const {
    if (node.input_size() > function.input_size() || node.output_size() > function.output_size()) {
      return Invalid("it is called with ", node.input_size(), " inputs and ", node.output_size(),
                     " outputs, expected at most ", function.input_size(), " and ",
                     function.output_size());
    }
    // ONNX requires a function's operators to mean the same in the model's opset, in which they are
    // run. Softmax changed its meaning in opset 13, and nothing else would reveal a mismatch.
    constexpr int kSoftmaxOpset = 13;
    for (const onnx::OperatorSetIdProto& own : function.opset_import()) {
      if (IsStandardDomain(own.domain()) &&
          (own.version() < kSoftmaxOpset) != (opset_ < kSoftmaxOpset)) {
        return Unsupported("its opset is ", own.version(), ", but the model's is ", opset_);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AppendBody(const LocalFunction& function, const onnx::NodeProto& node,
                          onnx::GraphProto& graph, int depth) {
    const onnx::FunctionProto& proto = *function.proto;
    GRUVE_RETURN_IF_ERROR(Within("function " + Quoted(proto.name()), CheckCall(proto, node)));
    GRUVE_RETURN_IF_ERROR(CountCopy(proto.SpaceUsedLong()));
    FunctionCall call = {.function = &function,
                         .prefix = absl::StrCat(proto.name(), "#", ++call_count_, "/")};
    for (const onnx::AttributeProto& given : node.attribute()) {
      call.attributes[given.name()] = &given;
    }
    for (int index = 0; index < proto.input_size(); ++index) {
      call.names[proto.input(index)] = index < node.input_size() ? node.input(index) : "";
    }
    // An output that is also an input or an earlier output needs a node to give it its name.
    std::vector<onnx::NodeProto> aliases;
    for (int index = 0; index < node.output_size(); ++index) {
      if (node.output(index).empty()) continue;
      if (call.names.emplace(proto.output(index), node.output(index)).second) continue;
      onnx::NodeProto& alias = aliases.emplace_back();
      alias.set_op_type("Identity");
      alias.add_input(proto.output(index));
      alias.add_output(node.output(index));
      GRUVE_RETURN_IF_ERROR(Rename(call, *alias.mutable_input(0)));
    }
    for (onnx::NodeProto inner : proto.node()) {
      GRUVE_RETURN_IF_ERROR(Bind(call, inner));
      GRUVE_RETURN_IF_ERROR(Append(inner, graph, depth));
    }
    for (onnx::NodeProto& alias : aliases) GRUVE_RETURN_IF_ERROR(Append(alias, graph, depth));
    return absl::OkStatus();
  }

  absl::Status Rename(const FunctionCall& call, std::string& name) {
    if (name.empty()) return absl::OkStatus();
    const auto given = call.names.find(name);
    name = given != call.names.end() ? given->second : call.prefix + name;
    return CountCopy(name.size());
  }

  // Gives a copy of a function's node the names and the attributes of one call.
  absl::Status Bind(const FunctionCall& call, onnx::NodeProto& node) {
    if (!node.name().empty()) node.set_name(call.prefix + node.name());
    GRUVE_RETURN_IF_ERROR(CountCopy(node.name().size()));
    for (std::string& name : *node.mutable_input()) GRUVE_RETURN_IF_ERROR(Rename(call, name));
    for (std::string& name : *node.mutable_output()) GRUVE_RETURN_IF_ERROR(Rename(call, name));
    google::protobuf::RepeatedPtrField<onnx::AttributeProto> attributes;
    attributes.Swap(node.mutable_attribute());
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) GRUVE_RETURN_IF_ERROR(Bind(call, *attribute.mutable_g()));
        node.add_attribute()->Swap(&attribute);
      } else if (const onnx::AttributeProto* given = call.Attribute(attribute.ref_attr_name())) {
        GRUVE_RETURN_IF_ERROR(CountCopy(given->SpaceUsedLong()));
        onnx::AttributeProto& bound = *node.add_attribute() = *given;
        bound.set_name(attribute.name());
      }
    }
    return absl::OkStatus();
  }

  absl::Status Bind(const FunctionCall& call, onnx::GraphProto& graph) {
    for (auto* ports : {graph.mutable_input(), graph.mutable_output()}) {
      for (auto& port : *ports) GRUVE_RETURN_IF_ERROR(Rename(call, *port.mutable_name()));
    }
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
      GRUVE_RETURN_IF_ERROR(Rename(call, *tensor.mutable_name()));
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) GRUVE_RETURN_IF_ERROR(Bind(call, node));
    return absl::OkStatus();
  }

  const int opset_;
  const int max_nodes_;
  // By domain and name, and then by overload.
  std::map<std::pair<std::string, std::string>, std::map<std::string, LocalFunction>> functions_;
  // The functions whose calls are being inlined.
  std::vector<const LocalFunction*> active_;
  int node_count_ = 0;
  int call_count_ = 0;
  size_t copied_bytes_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

absl::Status InlineFunctions(onnx::ModelProto& model, int opset, int max_nodes) {
  if (model.functions().empty()) return absl::OkStatus();
  FunctionInliner inliner(opset, max_nodes);
  for (const onnx::FunctionProto& function : model.functions()) {
    GRUVE_RETURN_IF_ERROR(Within("function " + Quoted(function.name()), inliner.Define(function)));
  }
  return inliner.InlineInto(*model.mutable_graph(), 0);
}

}  // namespace gruve
