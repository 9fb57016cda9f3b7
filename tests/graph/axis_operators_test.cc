// Operators that work along one axis: where they stream, and the forms and errors that the
// standard's own tests leave out.

#include <functional>
#include <limits>

#include "gmock/gmock.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

ValueId AddFloats(GraphBuilder& b, const std::vector<float>& values) {
  return b.graph.AddConstant(Must(Create({std::ssize(values)}, values)));
}

// Adds an operator that works along `axis` of x, which is [time,batch,6].
using AlongAxis = std::function<ValueId(GraphBuilder& b, ValueId x, int64_t axis)>;

ValueId AddTopK(GraphBuilder& b, ValueId x, int64_t axis, int64_t k, int output) {
  const std::vector outputs = {b.graph.AddValue(), b.graph.AddValue()};
  b.graph.AddNode({.op = "TopK",
                   .inputs = {x, b.Ints({k})},
                   .outputs = outputs,
                   .attributes = {{"axis", axis}}});
  return outputs[output];
}

std::map<std::string, AlongAxis> OperatorsAlongAnAxis() {
  return {
      {"CumSum",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         return b.Op("CumSum", {x, b.Ints({axis})});
       }},
      {"DFT",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         return b.Op("DFT", {b.Op("Unsqueeze", {x, b.Ints({3})}), kNoValue, b.Ints({axis})});
       }},
      {"STFT",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         const ValueId frames = b.Op("Squeeze", {x, b.Ints({1})});
         const ValueId signals = axis == 0 ? b.Op("Transpose", {frames}) : frames;
         return b.Op("STFT", {signals, b.Ints({1}), b.Weights({1 + axis})});
       }},
      {"Resize",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         return b.Op("Resize", {x, kNoValue, AddFloats(b, {2})},
                     {{"axes", Shape{axis}}, {"mode", std::string("cubic")}});
       }},
      {"TopK", [](GraphBuilder& b, ValueId x, int64_t axis) { return AddTopK(b, x, axis, 1, 0); }},
      {"GatherND",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         const Attributes swap = {{"perm", Shape{axis, 1, 2 - axis}}};
         const ValueId indices = b.graph.AddConstant(Must(CreateInts({3, 1}, {0, -1, 0})));
         const ValueId picked = b.Op("GatherND", {b.Op("Transpose", {x}, swap), indices});
         return b.Op("Transpose", {picked}, swap);
       }},
      {"GatherElements",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         const ValueId signs = b.Op("Cast", {b.Op("Floor", {x})}, {{"to", int64_t{7}}});
         return b.Op("GatherElements", {x, signs}, {{"axis", axis}});
       }},
      {"ScatterElements",
       [](GraphBuilder& b, ValueId x, int64_t axis) {
         const ValueId signs = b.Op("Cast", {b.Op("Floor", {x})}, {{"to", int64_t{7}}});
         return b.Op("ScatterElements", {x, signs, x},
                     {{"axis", axis}, {"reduction", std::string("add")}});
       }},
  };
}

TEST(AxisOperators, StreamAlongFeaturesAndAlongTimeOnlyIfTheyAreCausal) {
  for (const auto& [name, apply] : OperatorsAlongAnAxis()) {
    SCOPED_TRACE(name);
    const auto compile = [&, &apply = apply](int64_t axis) {
      GraphBuilder b;
      b.Output("y", apply(b, b.Gru(b.Input("x", {-1, 1, 4}), 4, 6).y, axis));
      return b.Compile();
    };
    EXPECT_TRUE(StreamsLikeWhole(*compile(2), {{"x", Must(Random({11, 1, 4}, 3, -2, 2))}}));
    const auto along_time = compile(0);
    if (std::string_view(name) == "CumSum" || std::string_view(name) == "STFT") {
      EXPECT_TRUE(StreamsLikeWhole(*along_time, {{"x", Must(Random({23, 1, 4}, 3))}}));
      continue;
    }
    EXPECT_EQ(along_time->streamer(), nullptr);
    EXPECT_THAT(along_time->analysis().obstacle, ::testing::HasSubstr(name));
  }
}

TEST(AxisOperators, ResizeStreamsIfItsSizesKeepTheNumberOfFrames) {
  GraphBuilder b;
  const ValueId y = b.Gru(b.Input("x", {-1, -1, 4}), 4, 6).y;
  const ValueId sizes = b.Op("Concat", {b.Op("Shape", {y}, {{"end", int64_t{2}}}), b.Ints({4})},
                             {{"axis", int64_t{0}}});
  b.Output("y", b.Op("Resize", {y, kNoValue, kNoValue, sizes}, {{"mode", std::string("linear")}}));
  EXPECT_TRUE(StreamsLikeWhole(*b.Compile(), {{"x", Must(Random({11, 2, 4}, 3))}}));
}

// Runs the one node that `build` adds, in `opset`. The result is converted to float32.
absl::StatusOr<Tensor> RunInOpset(int opset, const Tensor& x,
                                  const std::function<ValueId(GraphBuilder&, ValueId)>& build) {
  GraphBuilder b;
  b.Output("y", build(b, b.Input("x", x.shape(), x.type())));
  b.graph.nodes.back().opset = opset;
  GRUVE_ASSIGN_OR_RETURN(const auto model, Model::Compile(b.graph));
  Workspace workspace;
  GRUVE_ASSIGN_OR_RETURN(const auto outputs, model->Infer(NamedTensors{{"x", x}}, workspace));
  return CopyOf(outputs[0].tensor, DataType::kFloat32);
}

::testing::AssertionResult HasElements(const absl::StatusOr<Tensor>& result,
                                       const std::vector<float>& expected) {
  if (!result.ok()) return IsOk(result.status());
  return IsClose(result->View(Dims::Of(result->element_count())),
                 Must(Create({std::ssize(expected)}, expected)));
}

TEST(AxisOperators, ResizeAsOldOpsetsDo) {
  const Tensor x = Must(Create({4}, {1, 2, 4, 8}));
  const auto upsample = [](GraphBuilder& b, ValueId x) {
    return b.Op("Upsample", {x},
                {{"scales", std::vector<float>{2}}, {"mode", std::string("linear")}});
  };
  EXPECT_TRUE(HasElements(RunInOpset(7, x, upsample), {1, 1.5, 2, 3, 4, 6, 8, 8}));
  const auto resize = [](float scale) {
    return [=](GraphBuilder& b, ValueId x) { return b.Op("Resize", {x, AddFloats(b, {scale})}); };
  };
  EXPECT_TRUE(HasElements(RunInOpset(10, x, resize(1.5)), {1, 1, 2, 4, 4, 8}));
  EXPECT_TRUE(HasElements(RunInOpset(10, x, resize(0.6F)), {1, 4}));
  EXPECT_ERROR(RunInOpset(10, x, resize(-1)), kInvalidArgument, "cannot scale");
  EXPECT_ERROR(RunInOpset(10, x, resize(1e7)), kResourceExhausted, "more than the limit");
  // In float64, 0.7F × 10 is below 7.
  EXPECT_EQ(Must(RunInOpset(10, Must(Zeros({10})), resize(0.7F))).size(0), 7);
}

TEST(AxisOperators, TopKKeepsTiesInOrderAndRanksNaNFirst) {
  const Tensor x = Must(Create({5}, {2, 7, std::numeric_limits<float>::quiet_NaN(), 7, 1}));
  const auto indices = [](int64_t k) {
    return [=](GraphBuilder& b, ValueId x) { return AddTopK(b, x, 0, k, 1); };
  };
  EXPECT_TRUE(HasElements(RunInOpset(11, x, indices(4)), {2, 1, 3, 0}));
  EXPECT_EQ(Must(RunInOpset(11, x, indices(0))).size(0), 0);
  EXPECT_ERROR(RunInOpset(11, x, indices(6)), kInvalidArgument, "its k is 6, expected 0 to 5");
  const auto by_attribute = [](GraphBuilder& b, ValueId x) {
    return b.Op("TopK", {x}, {{"k", int64_t{2}}});
  };
  EXPECT_TRUE(HasElements(RunInOpset(9, Must(CreateInts({3}, {4, -1, 9})), by_attribute), {9, 4}));
}

TEST(AxisOperators, ScatterElementsRefusesAnIndexOutOfRange) {
  const auto scatter = [](GraphBuilder& b, ValueId x) {
    return b.Op("ScatterElements", {AddFloats(b, {1, 2, 3}), x, AddFloats(b, {7})});
  };
  EXPECT_TRUE(HasElements(RunInOpset(18, Must(CreateInts({1}, {-3})), scatter), {7, 2, 3}));
  EXPECT_ERROR(RunInOpset(18, Must(CreateInts({1}, {3})), scatter), kInvalidArgument,
               "index 3 is out of range");
}

TEST(AxisOperators, TransformsPadCutAndRefuse) {
  const Tensor x = Must(Create({1, 3, 1}, {1, 2, 3}));
  const auto dft = [](int64_t length, int64_t inverse) {
    return [=](GraphBuilder& b, ValueId x) {
      return b.Op("DFT", {x, b.Ints({length})}, {{"onesided", int64_t{1}}, {"inverse", inverse}});
    };
  };
  EXPECT_TRUE(HasElements(RunInOpset(17, x, dft(4, 0)), {6, 0, -2, -2, 2, 0}));
  EXPECT_TRUE(HasElements(RunInOpset(20, x, dft(2, 0)), {3, 0, -1, 0}));
  EXPECT_ERROR(RunInOpset(20, x, dft(4, 1)), kUnimplemented, "one-sided inverse of a real input");
  EXPECT_ERROR(RunInOpset(20, x, dft(1 << 23, 0)), kResourceExhausted, "above the limit");
  const auto stft = [](int64_t hop, int64_t length) {
    return [=](GraphBuilder& b, ValueId x) {
      return b.Op("STFT", {x, b.Ints({hop}), kNoValue, b.Ints({length})});
    };
  };
  EXPECT_TRUE(HasElements(RunInOpset(17, x, stft(1, 2)), {3, 0, -1, 0, 5, 0, -1, 0}));
  EXPECT_ERROR(RunInOpset(17, x, stft(0, 2)), kInvalidArgument, "frame_step is 0");
  EXPECT_ERROR(RunInOpset(17, x, stft(1, 4)), kInvalidArgument, "3 samples, expected at least");
}

TEST(AxisOperators, ScanFollowsItsAxesAndDirections) {
  GraphBuilder body;
  body.graph.next_node_id = 1000;
  const ValueId total = body.graph.AddInput({});
  const ValueId sum = body.Op("Add", {total, body.graph.AddInput({})});
  body.Output("", sum);
  body.Output("", sum);
  const auto scan = [&](const char* attribute, const Shape& setting) {
    return [=](GraphBuilder& b, ValueId x) {
      const std::vector outputs = {b.graph.AddValue(), b.graph.AddValue()};
      b.graph.AddNode({.op = "Scan",
                       .inputs = {AddFloats(b, {10, 20}), x},
                       .outputs = outputs,
                       .attributes = {{"body", std::make_shared<const Graph>(body.graph)},
                                      {"num_scan_inputs", int64_t{1}},
                                      {attribute, setting}}});
      return outputs[1];
    };
  };
  const Tensor x = Must(Create({2, 2}, {1, 2, 3, 4}));
  EXPECT_TRUE(HasElements(RunInOpset(16, x, scan("scan_input_axes", {-1})), {11, 23, 13, 27}));
  EXPECT_TRUE(HasElements(RunInOpset(16, x, scan("scan_input_directions", {1})), {13, 24, 14, 26}));
  EXPECT_TRUE(HasElements(RunInOpset(16, x, scan("scan_output_axes", {1})), {11, 14, 22, 26}));
  EXPECT_TRUE(
      HasElements(RunInOpset(16, x, scan("scan_output_directions", {1})), {14, 26, 11, 22}));
  EXPECT_ERROR(RunInOpset(16, x, scan("scan_input_axes", {0, 0})), kFailedPrecondition,
               "one entry for each sequence");
}

}  // namespace
}  // namespace gruve
