// ONNX files with local functions.

#include "google/protobuf/unknown_field_set.h"
#include "onnx_file.h"

namespace gruve {
namespace {

class OnnxFunctions : public OnnxFile {
 protected:
  // The function is called as "local.NAME".
  onnx::FunctionProto& AddFunction(const std::string& name, const char* inputs,
                                   const char* outputs) {
    onnx::FunctionProto& function = *model_.add_functions();
    function.set_domain("local");
    function.set_name(name);
    for (const std::string& input : OnnxNames(inputs)) function.add_input(input);
    for (const std::string& output : OnnxNames(outputs)) function.add_output(output);
    return function;
  }

  // Makes the model call F0, which calls F1 `calls` times, and so on. Returns the last, left empty.
  onnx::FunctionProto& AddChain(int length, int calls) {
    AddOnnxNode(graph_, "local.F0", "x", "y");
    for (int level = 0; level < length; ++level) {
      onnx::FunctionProto& function = AddFunction(absl::StrCat("F", level), "a", "b0");
      for (int call = 0; call < calls; ++call) {
        AddOnnxNode(function, absl::StrCat("local.F", level + 1), "a", absl::StrCat("b", call));
      }
    }
    return AddFunction(absl::StrCat("F", length), "a", "b");
  }

  // Sets a field that this version of the ONNX library may not know.
  static void SetField(google::protobuf::Message& message, int number, const std::string& bytes) {
    message.GetReflection()->MutableUnknownFields(&message)->AddLengthDelimited(number, bytes);
  }

  static onnx::AttributeProto& AddFloat(onnx::NodeProto& node, const char* name) {
    return AddOnnxAttribute(node, name, onnx::AttributeProto::FLOAT);
  }
};

TEST_F(OnnxFunctions, EachCallHasItsOwnValues) {
  onnx::FunctionProto& cube = AddFunction("Cube", "x", "y");
  AddOnnxNode(cube, "Mul", "x x", "t");
  AddOnnxNode(cube, "Mul", "t x", "y");
  AddOnnxNode(graph_, "local.Cube", "x", "t");
  AddOnnxNode(graph_, "local.Cube", "t", "y");
  EXPECT_TRUE(IsClose(Must(Infer({2})), Must(Create({1}, {512}))));
}

TEST_F(OnnxFunctions, AnAttributeComesFromTheCallThenTheFunctionThenTheOperator) {
  onnx::FunctionProto& inner = AddFunction("Inner", "a", "b");
  AddFloat(AddOnnxNode(inner, "LeakyRelu", "a", "b"), "alpha").set_ref_attr_name("slope");
  onnx::FunctionProto& outer = AddFunction("Outer", "a", "b");
  AddFloat(AddOnnxNode(outer, "local.Inner", "a", "b"), "slope").set_ref_attr_name("leak");
  onnx::NodeProto& call = AddOnnxNode(graph_, "local.Outer", "x", "y");
  EXPECT_TRUE(IsClose(Must(Infer({-100})), Must(Create({1}, {-1}))));

  onnx::NodeProto holder;
  AddFloat(holder, "slope").set_f(0.25F);
  SetField(inner, 11, holder.attribute(0).SerializeAsString());
  EXPECT_TRUE(IsClose(Must(Infer({-100})), Must(Create({1}, {-25}))));

  AddFloat(call, "leak").set_f(0.5F);
  EXPECT_TRUE(IsClose(Must(Infer({-100})), Must(Create({1}, {-50}))));
}

TEST_F(OnnxFunctions, TellsOverloadsApart) {
  AddOnnxNode(AddFunction("F", "a", "b"), "Neg", "a", "b");
  onnx::FunctionProto& square = AddFunction("F", "a", "b");
  AddOnnxNode(square, "Mul", "a a", "b");
  SetField(square, 13, "square");
  SetField(AddOnnxNode(graph_, "local.F", "x", "t"), 8, "square");
  AddOnnxNode(graph_, "local.F", "t", "y");
  EXPECT_TRUE(IsClose(Must(Infer({3})), Must(Create({1}, {-9}))));
}

TEST_F(OnnxFunctions, TakesOmittedInputsAndReturnsAnInput) {
  AddWeights("high", Must(Create({}, {2})));
  AddOnnxNode(AddFunction("Limit", "a low high", "b a"), "Clip", "a low high", "b");
  AddOnnxNode(graph_, "local.Limit", "x _ high", "limited same");
  AddOnnxNode(graph_, "Sub", "same limited", "y");
  EXPECT_TRUE(IsClose(Must(Infer({-4, 7})), Must(Create({2}, {0, 5}))));
}

TEST_F(OnnxFunctions, CallsAFunctionFromTheSubgraphOfAnother) {
  AddWeights("three", Must(CreateInts({}, {3})));
  AddOnnxNode(AddFunction("Plus", "p q", "sum"), "Add", "p q", "sum");
  onnx::NodeProto& loop = AddOnnxNode(AddFunction("Repeat", "a n", "b"), "Loop", "n _ a", "b");
  AddOnnxNode(AddOnnxSubgraph(loop, "body", "i c x", "c z"), "local.Plus", "x a", "z");
  AddOnnxNode(graph_, "local.Repeat", "x three", "y");
  EXPECT_TRUE(IsClose(Must(Infer({2})), Must(Create({1}, {8}))));
}

TEST_F(OnnxFunctions, RefusesRecursion) {
  AddOnnxNode(AddChain(2, 1), "local.F0", "a", "b");
  EXPECT_ERROR(Import(), kInvalidArgument, "function \"F0\" calls itself");
}

TEST_F(OnnxFunctions, RefusesDeepNesting) {
  AddOnnxNode(AddChain(100, 1), "Neg", "a", "b");
  EXPECT_ERROR(Import(), kResourceExhausted, "nest deeper than the limit of 64");
}

TEST_F(OnnxFunctions, RefusesCallsThatMultiply) {
  AddChain(40, 2);
  EXPECT_ERROR(Import(), kResourceExhausted, "limit of 200000 nodes");
}

TEST_F(OnnxFunctions, RefusesManyCopiesOfALargeFunction) {
  AddChain(20, 2).set_doc_string(std::string(1 << 20, 'x'));
  EXPECT_ERROR(Import(), kResourceExhausted, "inlining its functions takes more than");
}

TEST_F(OnnxFunctions, RefusesAReferenceOutsideAFunction) {
  AddFloat(AddOnnxNode(graph_, "LeakyRelu", "x", "y"), "alpha").set_ref_attr_name("slope");
  EXPECT_ERROR(Import(), kInvalidArgument, "refers to that of a function");
}

}  // namespace
}  // namespace gruve
