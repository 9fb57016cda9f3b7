// Small files that ask for a great deal of memory, depth or time.

#include <cstring>

#include "google/protobuf/text_format.h"
#include "gruve/import/import.h"
#include "gruve/io/zip.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/paths.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

class OversizedModel : public ::testing::Test {
 protected:
  absl::Status Load(const std::string& name, std::string_view bytes) const {
    return ImportModel(folder_.Write(name, bytes)).status();
  }

  absl::Status Load(const onnx::ModelProto& model) const {
    return Load("model.onnx", model.SerializeAsString());
  }

  // A model from x, a float32 [1], to y.
  static onnx::ModelProto Onnx(const std::string& graph) {
    onnx::ModelProto model;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        R"(opset_import { version: 17 } graph {
             input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 1 } } } } }
             output { name: "y" })" +
            graph + "}",
        &model));
    return model;
  }

  static std::string Safetensors(const std::string& header, size_t data_bytes) {
    std::string bytes(sizeof(uint64_t), '\0');
    const uint64_t size = header.size();
    std::memcpy(bytes.data(), &size, sizeof size);
    return bytes + header + std::string(data_bytes, '\0');
  }

  // An archive whose one entry says that it inflates to 2 GB.
  static std::string Bomb(const std::string& entry) {
    constexpr size_t kSizeField = 24;
    constexpr uint32_t kSize = 2'000'000'000;
    std::string zip = Must(ToZip(std::vector<ZipEntry>{{entry, "{}"}}));
    std::memcpy(&zip[zip.rfind("PK\1\2") + kSizeField], &kSize, sizeof kSize);
    return zip;
  }

  const TempDir folder_;
};

TEST_F(OversizedModel, RefusesWeightsThatAreOnlyDeclared) {
  EXPECT_ERROR(Load(Onnx(R"(
      initializer { name: "w" data_type: 1 dims: [30000, 30000] raw_data: "1234" }
      node { op_type: "Add" input: ["x", "w"] output: "y" })")),
               kInvalidArgument, "tensor \"w\"");
  const std::string header =
      R"({"weight_ih_l0":{"dtype":"F32","shape":[30000,30000],"data_offsets":[0,3600000000]}})";
  EXPECT_ERROR(Load("model.safetensors", Safetensors(header, 4)), kInvalidArgument, "weight_ih_l0");
}

TEST_F(OversizedModel, RefusesAHugeInput) {
  onnx::ModelProto model = Onnx(R"(node { op_type: "Relu" input: "x" output: "y" })");
  auto* type = model.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type();
  for (int axis = 0; axis < 2; ++axis) type->mutable_shape()->add_dim()->set_dim_value(1 << 20);
  EXPECT_ERROR(Load(model), kResourceExhausted, "[1,1048576,1048576] is above the limit");
}

TEST_F(OversizedModel, RefusesAHugeComputedConstant) {
  EXPECT_ERROR(Load(Onnx(R"(
      initializer { name: "zero" data_type: 1 float_data: 0 }
      initializer { name: "end" data_type: 1 float_data: 4e8 }
      initializer { name: "one" data_type: 1 float_data: 1 }
      node { op_type: "Range" input: ["zero", "end", "one"] output: "ramp" }
      node { op_type: "Add" input: ["x", "ramp"] output: "y" })")),
               kResourceExhausted, "Range node \"ramp\"");
}

TEST_F(OversizedModel, RefusesAHugeResult) {
  EXPECT_ERROR(Load(Onnx(R"(
      initializer { name: "shape" data_type: 7 dims: 2 int64_data: [1000000, 1000000] }
      node { op_type: "Expand" input: ["x", "shape"] output: "wide" }
      node { op_type: "Relu" input: "wide" output: "y" })")),
               kResourceExhausted, "above the limit");
}

TEST_F(OversizedModel, RefusesTensorsThatShareTheirBytes) {
  folder_.Write("weights", std::string(1 << 20, '\0'));
  std::string graph;
  std::string header;
  for (int index = 0; index < 2000; ++index) {
    absl::StrAppend(&graph, "initializer { name: \"w", index, R"(" data_type: 1 dims: 262144
        data_location: EXTERNAL external_data { key: "location" value: "weights" } })");
    absl::StrAppend(&header, index == 0 ? "{" : ",", "\"w", index,
                    R"(":{"dtype":"F32","shape":[262144],"data_offsets":[0,1048576]})");
  }
  EXPECT_ERROR(Load(Onnx(graph + R"(node { op_type: "Add" input: ["x", "w0"] output: "y" })")),
               kResourceExhausted, "data file \"weights\"");
  EXPECT_ERROR(Load("model.safetensors", Safetensors(header + "}", 1 << 20)), kInvalidArgument,
               "\"w1");
}

TEST_F(OversizedModel, RefusesDeeplyNestedGraphs) {
  onnx::ModelProto model = Onnx("");
  onnx::GraphProto* graph = model.mutable_graph();
  for (int depth = 0; depth < 200; ++depth) {
    onnx::NodeProto* node = graph->add_node();
    node->set_op_type("Loop");
    onnx::AttributeProto* body = node->add_attribute();
    body->set_name("body");
    body->set_type(onnx::AttributeProto::GRAPH);
    graph = body->mutable_g();
  }
  EXPECT_ERROR(Load(model), kInvalidArgument, "nest");
}

TEST_F(OversizedModel, RefusesDeeplyNestedJson) {
  const std::string nested =
      "{\"a\":" + std::string(100'000, '[') + std::string(100'000, ']') + "}";
  const std::vector<ZipEntry> keras = {
      {"metadata.json", "{}"}, {"config.json", nested}, {"model.weights.h5", ""}};
  EXPECT_ERROR(Load("model.keras", Must(ToZip(keras))), kResourceExhausted, "nest");
  EXPECT_ERROR(Load("model.safetensors", Safetensors(nested, 0)), kResourceExhausted, "nest");
  folder_.Write("model.json", nested);
  EXPECT_ERROR(Load(Onnx("")), kResourceExhausted, "nest");
}

TEST_F(OversizedModel, RefusesAnEndlessLoop) {
  for (const char* count : {"", "many"}) {
    EXPECT_ERROR(Load(Onnx(absl::StrCat(R"(
        initializer { name: "many" data_type: 7 int64_data: 9223372036854775807 }
        initializer { name: "yes" data_type: 9 int32_data: 1 }
        node { op_type: "Loop" input: [")",
                                        count, R"(", "yes", "x"] output: "y"
          attribute { name: "body" type: GRAPH g {
            input { name: "turn" type { tensor_type { elem_type: 7 } } }
            input { name: "go" type { tensor_type { elem_type: 9 } } }
            input { name: "a" type { tensor_type { elem_type: 1 } } }
            node { op_type: "Identity" input: "go" output: "again" }
            node { op_type: "Tanh" input: "a" output: "b" }
            output { name: "again" } output { name: "b" } } } })"))),
                 kResourceExhausted, "Loop node \"y\"");
  }
}

TEST_F(OversizedModel, RefusesAnArchiveBomb) {
  EXPECT_ERROR(Load("model.npz", Bomb("W_ir_l0.npy")), kResourceExhausted, "inflates past");
  EXPECT_ERROR(Load("model.keras", Bomb("config.json")), kResourceExhausted, "inflates past");
}

}  // namespace
}  // namespace gruve
