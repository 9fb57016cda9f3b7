// ONNX files that have been converted, quantised, optimised or downloaded. tests/frameworks
// compares the values of each lowered operator with ONNX Runtime's.

#include <cmath>

#include "gmock/gmock.h"
#include "gruve/tensor/copy.h"
#include "onnx_file.h"

namespace gruve {
namespace {

class OnnxConverted : public OnnxFile {
 protected:
  // Makes x [time,1,2], and adds a GRU of size 3 from it.
  void AddGru(const char* inputs, const char* outputs, DataType type = DataType::kFloat32,
              int64_t frames = Axis::kFree) {
    DeclareOnnxType(x_, type, {frames, 1, 2});
    AddWeights("w", Must(CopyOf(Must(Random({1, 9, 2}, 1, -1, 1)), type)));
    AddWeights("r", Must(CopyOf(Must(Random({1, 9, 3}, 2, -1, 1)), type)));
    AddOnnxNode(graph_, "GRU", inputs, outputs);
  }

  void AddDefault(const char* name, const Tensor& value) {
    AddWeights(name, value);
    AddInput(name, value.type(), value.shape());
  }

  // Moves the elements of `tensor` to a data file, and returns them.
  static std::string MoveToDataFile(onnx::TensorProto& tensor, const std::string& location) {
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    tensor.clear_external_data();
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key("location");
    entry.set_value(location);
    return std::exchange(*tensor.mutable_raw_data(), "");
  }

  const Tensor frames_ = Must(Random({9, 1, 2}, 3, -1, 1));
  const Tensor start_ = Must(Random({1, 1, 3}, 4, -1, 1));
};

TEST_F(OnnxConverted, HalfPrecisionPortsAndStateAreFloat32) {
  for (const DataType type : {DataType::kFloat16, DataType::kBFloat16}) {
    SCOPED_TRACE(TypeName(type));
    graph_.mutable_input()->DeleteSubrange(1, graph_.input_size() - 1);
    graph_.mutable_output()->DeleteSubrange(1, graph_.output_size() - 1);
    graph_.clear_initializer();
    graph_.clear_node();
    x_.clear_type();
    AddGru("x w r _ _ h0", "y hn", type);
    AddInput("h0", type, {1, 1, 3});
    graph_.add_output()->set_name("hn");
    DeclareOnnxType(*graph_.mutable_output(1), type, {1, 1, 3});
    const auto model = Must(Import());
    EXPECT_EQ(model->analysis().state.size(), 1);
    const NamedTensors inputs = {{"x", frames_}, {"h0", start_}};
    EXPECT_TRUE(StreamsLikeWhole(*model, inputs));

    GraphBuilder wide;
    const auto rounded = [&](const Shape& shape, uint64_t seed) {
      const Tensor narrow = Must(CopyOf(Must(Random(shape, seed, -1, 1)), type));
      return wide.graph.AddConstant(Must(CopyOf(narrow, DataType::kFloat32)));
    };
    wide.Output("y", wide.Op("GRU", {wide.Input("x", {-1, 1, 2}), rounded({1, 9, 2}, 1),
                                     rounded({1, 9, 3}, 2), kNoValue, kNoValue,
                                     wide.Input("h0", {1, 1, 3})}));
    EXPECT_TRUE(
        IsClose(RunWhole(*model, inputs)[0].tensor, RunWhole(*wide.Compile(), inputs)[0].tensor));
  }
}

TEST_F(OnnxConverted, ARequestMayReplaceADefault) {
  AddDefault("gain", Must(Create({1}, {2})));
  AddOnnxNode(graph_, "Mul", "x gain", "y");
  EXPECT_TRUE(IsClose(Must(Infer({3})), Must(Create({1}, {6}))));
  const NamedTensors inputs = {{"x", Must(Create({1}, {3}))}, {"gain", Must(Create({1}, {5}))}};
  EXPECT_TRUE(IsClose(RunWhole(*Must(Import()), inputs)[0].tensor, Must(Create({1}, {15}))));
}

TEST_F(OnnxConverted, AStepMayGiveOrOmitAnInputWithADefault) {
  AddDefault("gain", Must(Create({1}, {2})));
  AddDefault("shape", Must(CreateInts({2}, {-1, 3})));
  AddGru("x w r", "h");
  AddOnnxNode(graph_, "Mul", "h gain", "scaled");
  AddOnnxNode(graph_, "Reshape", "scaled shape", "y");
  const auto model = Must(Import());
  EXPECT_TRUE(StreamsLikeWhole(*model, {{"x", frames_}}));
  EXPECT_TRUE(StreamsLikeWhole(*model, {{"x", frames_}, {"gain", Must(Create({1}, {5}))}}));
}

TEST_F(OnnxConverted, AFirstStateWithADefaultIsImplicitUnlessItIsListed) {
  AddDefault("h0", start_);
  AddGru("x w r _ _ h0", "y hn");
  graph_.add_output()->set_name("hn");
  const Tensor expected = RunWhole(*Must(Import()), {{"x", frames_}, {"h0", start_}})[0].tensor;
  for (const char* name : {"gru_0", "h0"}) {
    const auto model = Must(Import());
    ASSERT_NE(model->streamer(), nullptr) << model->analysis().obstacle;
    EXPECT_EQ(model->streamer()->default_format()->pieces()[0].name, name);
    EXPECT_TRUE(IsClose(RunWhole(*model, {{"x", frames_}})[0].tensor, expected));
    EXPECT_TRUE(IsClose(RunInChunks(*model, {{"x", frames_}}, 2)[0].tensor, expected));
    folder_.Write("model.json", R"({"state": {"h0": "hn"}})");
  }
}

TEST_F(OnnxConverted, AsksWhetherADefaultOfAOneFrameModelIsState) {
  AddDefault("total", Must(Zeros({1, 1, 2})));
  AddOnnxNode(graph_, "Add", "x total", "sum");
  AddGru("sum w r", "y", DataType::kFloat32, /*frames=*/1);
  graph_.add_output()->set_name("sum");
  EXPECT_THAT(Must(Import())->analysis().obstacle,
              ::testing::HasSubstr(R"({"state": {"total": "sum"}})"));
}

TEST_F(OnnxConverted, WeightsThatAreAllListedAsInputsStayConstants) {
  AddDefault("h0", start_);
  AddGru("x w r _ _ h0", "y");
  AddInput("w", DataType::kFloat32, {1, 9, 2});
  AddInput("r", DataType::kFloat32, {1, 9, 3});
  EXPECT_EQ(Must(Import())->inputs().size(), 1);
}

TEST_F(OnnxConverted, DynamicQuantisationScalesEachRowByItself) {
  AddOnnxNode(graph_, "DynamicQuantizeLinear", "x", "levels scale zero");
  AddOnnxNode(graph_, "DequantizeLinear", "levels scale zero", "y");
  const auto model = Must(Import());
  const std::vector<float> given[] = {{-55, 0.4F, 200}, {0, 3.1F, 510}};
  const std::vector<float> expected[] = {{-55, 0, 200}, {0, 4, 510}};
  std::vector<Inference> rows;
  std::vector<Tensor> answers;
  for (const std::vector<float>& values : given) {
    rows.push_back(Must(model->Prepare(NamedTensors{{"x", Must(Create({3}, values))}})));
    rows.back().SetDestination(0, answers.emplace_back(Must(Zeros({3}))));
  }
  ASSERT_EQ(rows[0].batch_key(), rows[1].batch_key());
  Workspace workspace;
  Inference::RunAll(std::array{&rows[0], &rows[1]}, workspace);
  for (const int row : {0, 1}) EXPECT_TRUE(IsClose(answers[row], Must(Create({3}, expected[row]))));
}

TEST_F(OnnxConverted, DynamicQuantisationOfFramesDoesNotStream) {
  AddGru("x w r", "h");
  AddOnnxNode(graph_, "DynamicQuantizeLinear", "h", "levels scale zero");
  AddOnnxNode(graph_, "DequantizeLinear", "levels scale zero", "y");
  const auto model = Must(Import());
  EXPECT_EQ(model->streamer(), nullptr);
  EXPECT_THAT(model->analysis().obstacle, ::testing::HasSubstr("scale from all the frames"));
}

TEST_F(OnnxConverted, DynamicQuantisationOfTheFinalStateStreams) {
  AddGru("x w r", "unused h");
  AddOnnxNode(graph_, "DynamicQuantizeLinear", "h", "levels scale zero");
  AddOnnxNode(graph_, "DequantizeLinear", "levels scale zero", "y");
  EXPECT_TRUE(StreamsLikeWhole(*Must(Import()), {{"x", frames_}}));
}

TEST_F(OnnxConverted, QuantisesTiesToEvenAndSaturates) {
  AddWeights("scale", Must(Create({}, {2})));
  AddWeights("zero", Must(CopyOf(Must(CreateInts({}, {-3})), DataType::kInt8)));
  AddOnnxNode(graph_, "QuantizeLinear", "x scale zero", "levels");
  AddOnnxNode(graph_, "DequantizeLinear", "levels scale zero", "y");
  // The values are repeated to fill whole vectors as well as a remainder.
  std::vector<float> given;
  std::vector<float> expected;
  for (int copy = 0; copy < 3; ++copy) {
    given.insert(given.end(), {1, 3, 5, -1, -3, 1e30F, -INFINITY});
    expected.insert(expected.end(), {0, 4, 4, 0, -4, 260, -250});
  }
  EXPECT_TRUE(IsClose(Must(Infer(given)), Must(Create({21}, expected)), 0));
}

TEST_F(OnnxConverted, DequantisesAWeightOnceAtLoad) {
  AddWeights("levels", Must(CopyOf(Must(CreateInts({2, 2}, {1, 2, 3, 4})), DataType::kInt8)));
  AddWeights("scales", Must(Create({2}, {10, 100})));
  AddOnnxNode(graph_, "DequantizeLinear", "levels scales", "matrix");
  AddOnnxNode(graph_, "MatMul", "x matrix", "y");
  EXPECT_TRUE(IsClose(Must(Infer({1, 1})), Must(Create({2}, {40, 600}))));
  EXPECT_FALSE(Must(Import())->summary().operator_counts.contains("DequantizeLinear"));
}

TEST_F(OnnxConverted, RefusesALayoutForOneCpuAndNamesTheCure) {
  AddOnnxNode(graph_, "com.microsoft.nchwc.ReorderInput", "x", "y");
  EXPECT_ERROR(Import(), kUnimplemented, "com.microsoft.nchwc.ReorderInput");
  EXPECT_ERROR(Import(), kUnimplemented, "ORT_ENABLE_EXTENDED");
}

TEST_F(OnnxConverted, RefusesWhatAFusedOperatorHasBeyondItsParts) {
  onnx::NodeProto& node = AddOnnxNode(graph_, "com.microsoft.FusedGemm", "x x", "y");
  AddOnnxAttribute(node, "sharpness", onnx::AttributeProto::FLOAT);
  EXPECT_ERROR(Import(), kUnimplemented, "attribute \"sharpness\"");
  AddOnnxAttribute(node, "activation", onnx::AttributeProto::STRING).set_s("Loop");
  EXPECT_ERROR(Import(), kUnimplemented, "activation \"Loop\"");
  node.mutable_input()->RemoveLast();
  EXPECT_ERROR(Import(), kFailedPrecondition, "input 1 is missing");
}

TEST_F(OnnxConverted, CountsThePartsOfFusedOperatorsTowardsTheLimitOnNodes) {
  // Each becomes three nodes.
  for (int index = 0; index < 70'000; ++index) {
    AddOnnxNode(graph_, "com.microsoft.QuickGelu", "x", absl::StrCat("y", index));
  }
  EXPECT_ERROR(Import(), kResourceExhausted, "limit of 200000 nodes");
}

TEST_F(OnnxConverted, RefusesAQuantisedWeightThatIsNotFullyCopied) {
  onnx::TensorProto& matrix = AddWeights("matrix", Must(Ones({64, 64}, DataType::kInt8)));
  AddOnnxNode(graph_, "DynamicQuantizeLinear", "x", "levels");
  AddOnnxNode(graph_, "MatMulInteger", "levels matrix", "y");
  std::string bytes = MoveToDataFile(matrix, "data");
  folder_.Write("data", bytes);
  EXPECT_OK(Import());
  folder_.Write("data", bytes.replace(1000, std::string::npos, bytes.size() - 1000, '\0'));
  EXPECT_ERROR(Import(), kInvalidArgument, "looks incomplete");
}

// y = x * a + b, where a and b are equal, and so share a blob.
class OnnxInCache : public OnnxConverted {
 protected:
  OnnxInCache() {
    folder_.Write("repo/blobs/weights", MoveToDataFile(a_, "a.data"));
    MoveToDataFile(AddWeights("b", Must(Create({1}, {3}))), "b.data");
    AddOnnxNode(graph_, "Mul", "x a", "product");
    AddOnnxNode(graph_, "Add", "product b", "y");
    std::filesystem::create_directories(snapshot_);
    Link("model.onnx", "../../blobs/graph");
    Link("a.data", "../../blobs/weights");
    Link("b.data", "../../blobs/weights");
  }

  void Link(const char* name, const char* target) const {
    std::filesystem::remove(snapshot_ / name);
    std::filesystem::create_symlink(target, snapshot_ / name);
  }

  absl::StatusOr<std::shared_ptr<const Model>> ImportSnapshot() {
    folder_.Write("repo/blobs/graph", model_.SerializeAsString());
    return ImportModel(snapshot_ / "model.onnx", {}, &data_files_);
  }

  onnx::TensorProto& a_ = AddWeights("a", Must(Create({1}, {3})));
  const std::filesystem::path snapshot_ = folder_.path() / "repo/snapshots/main";
  std::vector<std::filesystem::path> data_files_;
};

TEST_F(OnnxInCache, ReadsDataFilesThatLinkToBlobs) {
  const NamedTensors outputs = RunWhole(*Must(ImportSnapshot()), {{"x", Must(Create({1}, {2}))}});
  EXPECT_TRUE(IsClose(outputs[0].tensor, Must(Create({1}, {9}))));
  EXPECT_EQ(data_files_, (std::vector{snapshot_ / "a.data", snapshot_ / "b.data"}));
}

TEST_F(OnnxInCache, RefusesALinkToAnyOtherFolder) {
  folder_.Write("other/blobs/weights", "1234");
  Link("a.data", "../../../other/blobs/weights");
  EXPECT_ERROR(ImportSnapshot(), kInvalidArgument, "outside the model's folder");
  std::filesystem::create_symlink("../../other/blobs/weights", folder_.path() / "repo/blobs/out");
  Link("a.data", "../../blobs/out");
  EXPECT_ERROR(ImportSnapshot(), kInvalidArgument, "outside the model's folder");
}

TEST_F(OnnxInCache, RefusesALinkThatIsNamedThroughAMissingFolder) {
  folder_.Write("other/weights", "1234");
  Link("a.data", "../../../other/weights");
  MoveToDataFile(a_, "missing/../a.data");
  EXPECT_ERROR(ImportSnapshot(), kInvalidArgument, "cannot read its data file");
}

TEST_F(OnnxInCache, RefusesABlobThatTheSnapshotDoesNotLink) {
  MoveToDataFile(a_, "../../blobs/weights");
  EXPECT_ERROR(ImportSnapshot(), kInvalidArgument, "outside the model's folder");
}

TEST_F(OnnxInCache, RefusesALinkToABlobIfTheModelIsNotOne) {
  std::filesystem::remove(snapshot_ / "model.onnx");
  folder_.Write("repo/snapshots/main/model.onnx", model_.SerializeAsString());
  EXPECT_ERROR(ImportSnapshot(), kInvalidArgument, "outside the model's folder");
}

}  // namespace
}  // namespace gruve
