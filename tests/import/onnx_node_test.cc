// The operator tests of the ONNX standard.

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>

#include "gruve/import/import.h"
#include "gruve/import/onnx_tensor.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"
#include "gruve/testing/paths.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// What the error says, for the tests of forms that GRU models have no use for.
const char* RefusalOfNodeTest(const std::string& name) {
  const std::map<std::string, const char*> by_prefix = {
      {"test_averagepool_3d_", "a 3-D AveragePool is unsupported"},
      {"test_convtranspose_3d", "a 3-D ConvTranspose is unsupported"},
      {"test_maxpool_3d_", "a 3-D MaxPool is unsupported"},
      {"test_maxpool_with_argmax_", "its output of indices is unsupported"},
  };
  for (const auto& [prefix, message] : by_prefix) {
    if (name.starts_with(prefix)) return message;
  }
  return nullptr;
}

NamedTensors ReadNodeTensors(const std::filesystem::path& folder, const std::string& kind) {
  NamedTensors tensors;
  DataFolder no_folder;
  while (true) {
    const auto file = folder / "test_data_set_0" / absl::StrCat(kind, "_", tensors.size(), ".pb");
    if (!std::filesystem::exists(file)) return tensors;
    onnx::TensorProto proto;
    EXPECT_TRUE(proto.ParseFromString(std::string(Must(ReadFile(file)))));
    tensors.push_back({proto.name(), Must(TensorFromOnnx(proto, no_folder))});
  }
}

// The same inputs with other floats. Scalars and Resize's lists stay, since they decide a shape.
NamedTensors WithOtherFloats(NamedTensors inputs, float change) {
  for (auto& [name, tensor] : inputs) {
    if (tensor.type() != DataType::kFloat32 || tensor.rank() == 0) continue;
    if (name == "scales" || name == "roi") continue;
    tensor = Must(CopyOf(tensor));
    for (float& value : tensor.values<float>()) value = value * (1 + change) + change;
  }
  return inputs;
}

void ExpectRowsStayApart(const Model& model, const NamedTensors& inputs) {
  const std::vector<NamedTensors> rows = {WithOtherFloats(inputs, 0.5F), inputs,
                                          WithOtherFloats(inputs, 1.25F)};
  std::vector<Inference> inferences;
  inferences.reserve(rows.size());
  std::vector<Inference*> batch;
  std::vector<std::pair<Tensor, Tensor>> got_and_alone;
  for (const NamedTensors& row : rows) {
    Inference& inference = inferences.emplace_back(Must(model.Prepare(row)));
    batch.push_back(&inference);
    int index = 0;
    for (const auto& [name, alone] : RunWhole(model, row)) {
      got_and_alone.emplace_back(Must(Tensor::Allocate(alone.type(), alone.shape())), alone);
      inference.SetDestination(index++, got_and_alone.back().first);
    }
  }
  Workspace workspace;
  Inference::RunAll(batch, workspace);
  for (const Inference& inference : inferences) EXPECT_OK(inference.status);
  for (const auto& [got, alone] : got_and_alone) EXPECT_TRUE(IsClose(got, alone, 1e-6, 1e-6));
}

// Returns the status of the model's load and run, having checked any answer.
absl::Status CheckNodeTest(const std::filesystem::path& folder) {
  GRUVE_ASSIGN_OR_RETURN(const auto model, ImportModel(folder / "model.onnx"));
  const NamedTensors inputs = ReadNodeTensors(folder, "input");
  Workspace workspace;
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, model->Infer(inputs, workspace));
  const NamedTensors expected = ReadNodeTensors(folder, "output");
  // These are the standard's tolerances, unless the test has a file with its own.
  double atol = 1e-7;
  double rtol = 1e-3;
  if (std::ifstream file(folder / "tolerances.txt"); file) file >> atol >> rtol;
  EXPECT_EQ(outputs.size(), expected.size());
  for (size_t index = 0; index < std::min(outputs.size(), expected.size()); ++index) {
    EXPECT_TRUE(IsClose(outputs[index].tensor, expected[index].tensor, atol, rtol));
  }
  ExpectRowsStayApart(*model, inputs);
  return absl::OkStatus();
}

// tests/frameworks/test_node_tests.py names a folder of newer tests, and reads the lines printed.
void ReportNodeTests(const std::filesystem::path& root) {
  for (const auto& entry : std::filesystem::directory_iterator(root)) {
    const std::string name = entry.path().filename();
    SCOPED_TRACE(name);
    const absl::Status status = CheckNodeTest(entry.path());
    std::cout << "node test " << name << ' ' << status << '\n';
  }
}

TEST(OnnxNodeTests, EachPassesAloneAndInABatchOrIsRefusedByName) {
  if (const char* generated = std::getenv("GRUVE_NODE_TESTS")) return ReportNodeTests(generated);
  SKIP_WITHOUT_SHARED("onnx-node-tests");
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(SharedDir() / "onnx-node-tests")) {
    if (!entry.is_directory()) continue;
    const std::string name = entry.path().filename();
    SCOPED_TRACE(name);
    if (const char* refusal = RefusalOfNodeTest(name)) {
      EXPECT_ERROR(CheckNodeTest(entry.path()), kUnimplemented, refusal);
    } else {
      EXPECT_OK(CheckNodeTest(entry.path()));
    }
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace gruve
