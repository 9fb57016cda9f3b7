// ONNX files with subgraphs, data files and exporters' faults.

#include "gruve/import/onnx_tensor.h"
#include "onnx_file.h"

namespace gruve {
namespace {

using OnnxSubgraph = OnnxFile;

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

TEST_F(OnnxSubgraph, CountsParametersInsideBranchesAndSharedOnesOnce) {
  AddWeights("one", Must(CreateInts({}, {1})));
  AddWeights("shared", Must(Random({5}, 1)));
  AddOnnxNode(graph_, "Size", "x", "size");
  AddOnnxNode(graph_, "Equal", "size one", "single");
  onnx::NodeProto& choice = AddOnnxNode(graph_, "If", "single", "y");
  AddOnnxNode(AddOnnxSubgraph(choice, "else_branch", "", "z"), "Sub", "shared x", "z");
  onnx::GraphProto& branch = AddOnnxSubgraph(choice, "then_branch", "", "z");
  *branch.add_initializer() = OnnxTensor("own", Must(Random({3, 5}, 2)));
  AddOnnxNode(branch, "Sum", "own shared x", "z");
  EXPECT_EQ(Must(Import())->summary().parameter_count, 5 + 15);
}

TEST_F(OnnxSubgraph, AConstantThatCannotBeComputedFailsOnlyItsOwnBranch) {
  AddWeights("one", Must(CreateInts({}, {1})));
  AddWeights("two", Must(Create({2}, {1, 2})));
  AddWeights("three", Must(Create({3}, {1, 2, 3})));
  AddOnnxNode(graph_, "Size", "x", "size");
  AddOnnxNode(graph_, "Equal", "size one", "single");
  onnx::NodeProto& choice = AddOnnxNode(graph_, "If", "single", "y");
  AddOnnxNode(AddOnnxSubgraph(choice, "else_branch", "", "z"), "Add", "two three", "z");
  onnx::GraphProto& branch = AddOnnxSubgraph(choice, "then_branch", "", "z");
  AddOnnxNode(branch, "Add", "two two", "sum");
  AddOnnxNode(branch, "Mul", "sum x", "z");
  EXPECT_TRUE(IsClose(Must(Infer({3})), Must(Create({2}, {6, 12}))));
  EXPECT_ERROR(Infer({3, 4}), kInvalidArgument, "Add node");
}

TEST_F(OnnxSubgraph, SortsNodesByWhatTheirSubgraphsRead) {
  AddWeights("three", Must(CreateInts({}, {3})));
  AddOnnxNode(graph_, "Neg", "sum", "y");
  onnx::NodeProto& loop = AddOnnxNode(graph_, "Loop", "three _ x", "sum");
  AddOnnxNode(AddOnnxSubgraph(loop, "body", "i c a", "c b"), "Add", "a square", "b");
  AddOnnxNode(graph_, "Mul", "x x", "square");
  EXPECT_TRUE(IsClose(Must(Infer({2})), Must(Create({1}, {-14}))));
}

TEST_F(OnnxSubgraph, RefusesACycle) {
  AddOnnxNode(graph_, "Add", "x z", "y");
  AddOnnxNode(graph_, "Neg", "y", "z");
  EXPECT_ERROR(Import(), kInvalidArgument, "\"z\" is used before it is defined");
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
