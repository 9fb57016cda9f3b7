// A fixture that writes small ONNX files. Lists of names have spaces between them.

#ifndef GRUVE_TESTS_IMPORT_ONNX_FILE_H_
#define GRUVE_TESTS_IMPORT_ONNX_FILE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/import/import.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/paths.h"
#include "onnx/onnx_pb.h"

namespace gruve {

inline std::vector<std::string> OnnxNames(const std::string& list) {
  return absl::StrSplit(list, ' ', absl::SkipEmpty());
}

// Adds a node to a graph or a function. "_" leaves an input out. `op` may start with a domain.
template <typename Body>
onnx::NodeProto& AddOnnxNode(Body& body, const std::string& op, const std::string& inputs,
                             const std::string& outputs) {
  onnx::NodeProto& node = *body.add_node();
  const size_t dot = op.rfind('.');
  if (dot != std::string::npos) node.set_domain(op.substr(0, dot));
  node.set_op_type(op.substr(dot + 1));
  for (const std::string& name : OnnxNames(inputs)) node.add_input(name == "_" ? "" : name);
  for (const std::string& name : OnnxNames(outputs)) node.add_output(name);
  return node;
}

inline onnx::AttributeProto& AddOnnxAttribute(onnx::NodeProto& node, const char* name,
                                              onnx::AttributeProto::AttributeType type) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

inline onnx::GraphProto& AddOnnxSubgraph(onnx::NodeProto& node, const char* name,
                                         const char* inputs, const char* outputs) {
  onnx::GraphProto& graph = *AddOnnxAttribute(node, name, onnx::AttributeProto::GRAPH).mutable_g();
  for (const std::string& input : OnnxNames(inputs)) graph.add_input()->set_name(input);
  for (const std::string& output : OnnxNames(outputs)) graph.add_output()->set_name(output);
  return graph;
}

inline onnx::TensorProto OnnxTensor(const char* name, const Tensor& tensor) {
  onnx::TensorProto proto;
  proto.set_name(name);
  proto.set_data_type(static_cast<int>(TypeToOnnx(tensor.type())));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  proto.set_raw_data(std::string(tensor.bytes()));
  return proto;
}

// An axis of size -1 is free.
inline void DeclareOnnxType(onnx::ValueInfoProto& info, DataType type, const Shape& shape) {
  onnx::TypeProto::Tensor& declared = *info.mutable_type()->mutable_tensor_type();
  declared.set_elem_type(static_cast<int>(TypeToOnnx(type)));
  onnx::TensorShapeProto& axes = *declared.mutable_shape();
  for (const int64_t size : shape) axes.add_dim()->set_dim_value(size);
}

// A model from a float input x of any shape to y.
class OnnxFile : public ::testing::Test {
 protected:
  OnnxFile() {
    model_.set_ir_version(8);
    model_.add_opset_import()->set_version(17);
    x_.set_name("x");
    x_.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
    graph_.add_output()->set_name("y");
  }

  onnx::TensorProto& AddWeights(const char* name, const Tensor& tensor) {
    return *graph_.add_initializer() = OnnxTensor(name, tensor);
  }

  void AddInput(const char* name, DataType type, const Shape& shape) {
    onnx::ValueInfoProto& input = *graph_.add_input();
    input.set_name(name);
    DeclareOnnxType(input, type, shape);
  }

  absl::StatusOr<std::shared_ptr<const Model>> Import() const {
    return ImportModel(folder_.Write("model.onnx", model_.SerializeAsString()));
  }

  absl::StatusOr<Tensor> Infer(const std::vector<float>& x) const {
    GRUVE_ASSIGN_OR_RETURN(const auto model, Import());
    const NamedTensors inputs = {{"x", Must(Create({std::ssize(x)}, x))}};
    Workspace workspace;
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, model->Infer(inputs, workspace));
    return outputs[0].tensor;
  }

  const TempDir folder_;
  onnx::ModelProto model_;
  onnx::GraphProto& graph_ = *model_.mutable_graph();
  onnx::ValueInfoProto& x_ = *graph_.add_input();
};

}  // namespace gruve

#endif  // GRUVE_TESTS_IMPORT_ONNX_FILE_H_
