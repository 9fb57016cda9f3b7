// ONNX files with subgraphs, data files and exporters' faults.

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gruve/import/import.h"
#include "gruve/import/onnx_tensor.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/paths.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// Lists of names have spaces between them.
std::vector<std::string> OnnxNames(const char* list) {
  return absl::StrSplit(list, ' ', absl::SkipEmpty());
}

// "_" leaves an input out.
onnx::NodeProto& AddOnnxNode(onnx::GraphProto& graph, const char* op, const char* inputs,
                             const char* outputs) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  for (const std::string& name : OnnxNames(inputs)) node.add_input(name == "_" ? "" : name);
  for (const std::string& name : OnnxNames(outputs)) node.add_output(name);
  return node;
}

onnx::GraphProto& AddOnnxSubgraph(onnx::NodeProto& node, const char* name, const char* inputs,
                                  const char* outputs) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::GRAPH);
  onnx::GraphProto& graph = *attribute.mutable_g();
  for (const std::string& input : OnnxNames(inputs)) graph.add_input()->set_name(input);
  for (const std::string& output : OnnxNames(outputs)) graph.add_output()->set_name(output);
  return graph;
}

// A model from a float input x of any shape to y.
class OnnxSubgraph : public ::testing::Test {
 protected:
  OnnxSubgraph() {
    model_.add_opset_import()->set_version(17);
    onnx::ValueInfoProto& x = *graph_.add_input();
    x.set_name("x");
    x.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
    graph_.add_output()->set_name("y");
  }

  void AddWeights(const char* name, const Tensor& tensor) {
    onnx::TensorProto& proto = *graph_.add_initializer();
    proto.set_name(name);
    proto.set_data_type(IsFloating(tensor.type()) ? onnx::TensorProto::FLOAT
                                                  : onnx::TensorProto::INT64);
    for (const int64_t size : tensor.shape()) proto.add_dims(size);
    proto.set_raw_data(std::string(tensor.bytes()));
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
};

TEST_F(OnnxSubgraph, IfChoosesByShapeAndEachBranchCapturesItsOwnValues) {
  AddWeights("one", Must(CreateInts({}, {1})));
  AddWeights("ten", Must(Create({}, {10})));
  AddOnnxNode(graph_, "Size", "x", "size");
  AddOnnxNode(graph_, "Equal", "size one", "single");
  onnx::NodeProto& choice = AddOnnxNode(graph_, "If", "single", "y");
  AddOnnxNode(AddOnnxSubgraph(choice, "else_branch", "", "z"), "Sub", "ten x", "z");
  AddOnnxNode(AddOnnxSubgraph(choice, "then_branch", "", "z"), "Neg", "x", "z");
  EXPECT_TRUE(IsClose(Must(Infer({3})), Must(Create({1}, {-3}))));
  EXPECT_TRUE(IsClose(Must(Infer({3, 4})), Must(Create({2}, {7, 6}))));
}

TEST_F(OnnxSubgraph, AnInnerLoopCapturesFromTwoLevelsOut) {
  AddWeights("three", Must(CreateInts({}, {3})));
  onnx::GraphProto& outer =
      AddOnnxSubgraph(AddOnnxNode(graph_, "Loop", "three _ x", "y"), "body", "i c a", "c b");
  onnx::GraphProto& inner =
      AddOnnxSubgraph(AddOnnxNode(outer, "Loop", "three _ a", "b"), "body", "j d p", "d q");
  AddOnnxNode(inner, "Add", "p x", "q");
  EXPECT_TRUE(IsClose(Must(Infer({1, 2})), Must(Create({2}, {10, 20}))));
}

TEST_F(OnnxSubgraph, RefusesAnEndlessLoop) {
  AddOnnxSubgraph(AddOnnxNode(graph_, "Loop", "_ _ x", "y"), "body", "i c a", "c a");
  EXPECT_ERROR(Infer({1}), kResourceExhausted, "limit of 65536 iterations");
}

TEST_F(OnnxSubgraph, RefusesLoopsThatAreTooLongTogether) {
  AddWeights("many", Must(CreateInts({}, {60000})));
  onnx::GraphProto& outer =
      AddOnnxSubgraph(AddOnnxNode(graph_, "Loop", "many _ x", "y"), "body", "i c a", "c b");
  AddOnnxSubgraph(AddOnnxNode(outer, "Loop", "many _ a", "b"), "body", "j d p", "d p");
  EXPECT_ERROR(Infer({1}), kResourceExhausted, "with its loops unrolled");
}

TEST_F(OnnxSubgraph, RefusesDeepNesting) {
  onnx::GraphProto* graph = &graph_;
  for (int depth = 0; depth < 9; ++depth) {
    graph = &AddOnnxSubgraph(AddOnnxNode(*graph, "Loop", "_ _ x", "y"), "body", "i c x", "c y");
  }
  EXPECT_ERROR(Import(), kResourceExhausted, "nest deeper");
}

TEST_F(OnnxSubgraph, NamesWhatIsUnsupportedInsideABody) {
  onnx::NodeProto& loop = AddOnnxNode(graph_, "Loop", "_ _ x", "y");
  AddOnnxNode(AddOnnxSubgraph(loop, "body", "i c a", "c b"), "Det", "a", "b");
  EXPECT_ERROR(Import(), kUnimplemented, "operator \"Det\"");
}

TEST_F(OnnxSubgraph, AsksForTheResetGateOfAPyTorchGruInsideABody) {
  AddWeights("w", Must(Random({1, 6, 2}, 1)));
  onnx::NodeProto& loop = AddOnnxNode(graph_, "Loop", "_ _ x", "y");
  AddOnnxNode(AddOnnxSubgraph(loop, "body", "i c a", "c b"), "GRU", "a w w", "_ b");
  model_.set_producer_name("pytorch");
  EXPECT_ERROR(Import(), kInvalidArgument, "linear_before_reset=0");
}

TEST_F(OnnxSubgraph, CountsBytesOfADataFileEachTimeATensorNamesThem) {
  onnx::TensorProto tensor;
  tensor.set_data_type(onnx::TensorProto::FLOAT);
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& location = *tensor.add_external_data();
  location.set_key("location");
  location.set_value(folder_.Write("weights", "1234").filename().string());
  DataFolder data = {folder_.path(), 7};
  EXPECT_OK(TensorFromOnnx(tensor, data));
  EXPECT_ERROR(TensorFromOnnx(tensor, data), kResourceExhausted, "data files");
}

}  // namespace
}  // namespace gruve
