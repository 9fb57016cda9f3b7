// Model files that could be answered wrongly without an error, through gruve-server and the
// command. Each must give its framework's answer, or be refused with the reason.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "command.h"
#include "gruve/tensor/make.h"
#include "onnx/onnx_pb.h"
#include "shared_case.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

fs::path ImportFixture(const std::string& name) { return SourceDir() / "tests/import" / name; }

class ModelFileTest : public testing::Test {
 protected:
  // Starts a server on what has been written to `models_`, in place of any earlier one.
  CommandRunner Serve() {
    server_.emplace(models_.path(), Words{"--reload-interval", "0.02"});
    return CommandRunner(server_->address());
  }

  // Holds if the server has refused the model "m" for `cause`.
  static testing::AssertionResult IsRefused(const CommandRunner& runner, std::string_view cause) {
    return FailsWith(runner.Gruve({"infer", "m", "--input", "-"}, "1\n"), cause);
  }

  static onnx::ModelProto OnnxOf(const SharedCase& c) {
    onnx::ModelProto model;
    EXPECT_TRUE(model.ParseFromString(Must(ReadFile(c.folder / "model.onnx"))));
    return model;
  }

  // y = Gemm(a, b, c), where `a` is an input and the others are weights.
  static onnx::ModelProto GemmModel(const Tensor& b, const Tensor& c, float alpha, float beta) {
    onnx::ModelProto model;
    model.add_opset_import()->set_version(13);
    onnx::GraphProto& graph = *model.mutable_graph();
    graph.add_input()->set_name("a");
    graph.mutable_input(0)->mutable_type()->mutable_tensor_type()->set_elem_type(
        onnx::TensorProto::FLOAT);
    graph.add_output()->set_name("y");
    onnx::NodeProto& node = *graph.add_node();
    node.set_op_type("Gemm");
    node.add_input("a");
    node.add_output("y");
    for (const auto& [name, tensor] : NamedTensors{{"b", b}, {"c", c}}) {
      onnx::TensorProto& weight = *graph.add_initializer();
      weight.set_name(name);
      weight.set_data_type(onnx::TensorProto::FLOAT);
      for (const int64_t size : tensor.shape()) weight.add_dims(size);
      weight.set_raw_data(std::string(tensor.bytes()));
      node.add_input(name);
    }
    for (const auto& [name, value] : {std::pair{"alpha", alpha}, {"beta", beta}}) {
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::FLOAT);
      attribute.set_f(value);
    }
    return model;
  }

  // Moves the weights into a data file "weights", in order, and returns what that holds.
  static std::string MoveToDataFile(onnx::ModelProto& model) {
    std::string data;
    for (onnx::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
      tensor.set_data_location(onnx::TensorProto::EXTERNAL);
      for (const auto& [key, value] : {std::pair<const char*, std::string>{"location", "weights"},
                                       {"offset", std::to_string(data.size())}}) {
        onnx::StringStringEntryProto& entry = *tensor.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      }
      data += tensor.raw_data();
      tensor.clear_raw_data();
    }
    return data;
  }

  const TempDir models_;
  std::optional<ServerProcess> server_;
};

TEST_F(ModelFileTest, AMaskEndsAtAMergeInKeras33) {
  SKIP_WITHOUT_SHARED("field-cases");
  const SharedCase c("../field-cases/keras-3-3-residual");
  fs::copy(c.folder / "model.keras", models_.path() / "m.keras");
  c.ExpectClose(Serve().Outputs({"infer", "m", "--input", c.input_file}), c.expected);
}

// keras_files/make_versions.py has the models, which each release saved and ran.
TEST_F(ModelFileTest, EachReleaseOfKerasGetsItsOwnRules) {
  const Words files = {"2.2.4/rules.h5",    "2.2.4-tf/rules.h5",  "3.3.3/rules.keras",
                       "3.4.1/rules.keras", "3.10.0/rules.keras", "3.11.3/rules.keras"};
  for (const fs::path file : files) {
    models_.Write("v" + file.parent_path().string() + file.extension().string(),
                  Must(ReadFile(ImportFixture("keras_files") / file)));
  }
  const CommandRunner runner = Serve();
  for (const fs::path file : files) {
    NamedTensors inputs;
    std::vector<Tensor> expected;
    for (const auto& [name, tensor] :
         Must(FromFile(ImportFixture("keras_files") / file.parent_path() / "rules.npz"))) {
      if (name.starts_with("in/")) inputs.push_back({name.substr(3), tensor});
      if (!name.starts_with("in/")) expected.push_back(tensor);
    }
    const NamedTensors outputs = runner.Outputs(
        {"infer", "v" + file.parent_path().string(), "--input", runner.Save("in.npz", inputs)});
    ASSERT_EQ(outputs.size(), expected.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      EXPECT_TRUE(IsClose(outputs[index].tensor, expected[index], 2e-5, 1e-4))
          << file << ", output " << index;
    }
  }
}

TEST_F(ModelFileTest, APreallocatedDataFileIsServedOnlyOnceItIsWritten) {
  SKIP_WITHOUT_SHARED("field-cases");
  const SharedCase c("../field-cases/dynamo-defaults");
  const std::string data = Must(ReadFile(c.folder / "model.onnx.data"));
  models_.Write("m/model.onnx", Must(ReadFile(c.folder / "model.onnx")));
  const std::string first_half = data.substr(0, data.size() / 2);
  for (const std::string_view way : {"truncate", "fallocate", "zeros"}) {
    SCOPED_TRACE(way);
    server_.reset();
    const fs::path file = models_.Write("m/model.onnx.data", first_half);
    const int descriptor = open(file.c_str(), O_WRONLY | O_CLOEXEC);
    const auto write_at = [&](std::string_view bytes, size_t offset) {
      ASSERT_EQ(pwrite(descriptor, bytes.data(), bytes.size(), offset), std::ssize(bytes));
    };
    if (way == "truncate") fs::resize_file(file, data.size());
    if (way == "zeros")
      write_at(std::string(data.size() - first_half.size(), '\0'), first_half.size());
    if (way == "fallocate") {
      ASSERT_EQ(posix_fallocate(descriptor, 0, data.size()), 0);
    }
    const CommandRunner runner = Serve();
    const Words infer = {"infer", "m", "--input", c.input_file};
    ASSERT_TRUE(FailsWith(runner.Gruve(infer), R"("model.onnx.data": the file looks incomplete)"));

    write_at(data, 0);
    close(descriptor);
    server_->WaitForLog(R"(loaded model "m")");
    c.ExpectClose(runner.Outputs(infer), c.expected);
  }
}

TEST_F(ModelFileTest, OtherFormatsWithAnUnwrittenEndAreRefused) {
  for (const auto& [name, zeros, cause] : std::vector<std::tuple<fs::path, size_t, const char*>>{
           {"weight_files/float32.safetensors", 100, "looks incomplete"},
           {"keras_files/3.15.1/wide.h5", 4000, "looks incomplete"},
           {"weight_files/six_matrices.npz", 100, "truncated or damaged"},
           {"keras_files/3.15.1/causal.keras", 100, "truncated or damaged"}}) {
    std::string bytes = Must(ReadFile(ImportFixture(name)));
    bytes.replace(bytes.size() - zeros, zeros, zeros, '\0');
    const fs::path file = models_.Write("m" + name.extension().string(), bytes);
    EXPECT_TRUE(IsRefused(Serve(), cause)) << name;
    fs::remove(file);
  }
}

TEST_F(ModelFileTest, AGapInInlineWeightsIsRefused) {
  std::string bytes =
      GemmModel(Must(Random({100, 100}, 1)), Must(Random({100}, 2)), 1, 1).SerializeAsString();
  bytes.replace(8192, 8192, 8192, '\0');
  models_.Write("m.onnx", bytes);
  EXPECT_TRUE(IsRefused(
      Serve(), R"(looks incomplete, as when a copy or download has not finished: tensor "b")"));
}

TEST_F(ModelFileTest, AZeroBiasMayBeAHoleAtTheEndButZeroWeightsNeedAllowZeros) {
  constexpr int64_t kWidth = 4096;
  const Tensor b = Must(Random({1, kWidth}, 1));
  const Tensor zeros = Must(Zeros({1, kWidth}));
  const auto write = [&](const Tensor& weights) {
    onnx::ModelProto model = GemmModel(weights, zeros, 1, 1);
    const std::string data = MoveToDataFile(model);
    models_.Write("m/model.onnx", model.SerializeAsString());
    fs::resize_file(models_.Write("m/weights", data.substr(0, data.find_last_not_of('\0') + 1)),
                    data.size());
  };
  const auto answer_to_one = [](const CommandRunner& runner) {
    const std::string input = runner.Save("a.npz", {{"a", Must(Create({1, 1}, {1}))}});
    return Named(runner.Outputs({"infer", "m", "--input", input}), "y");
  };
  write(b);
  EXPECT_TRUE(IsClose(answer_to_one(Serve()), b));
  write(zeros);
  EXPECT_TRUE(IsRefused(Serve(), R"({"allow_zeros": ["b"]} in model.json)"));
  models_.Write("m/model.json", R"({"allow_zeros": ["b"]})");
  EXPECT_TRUE(IsClose(answer_to_one(Serve()), zeros));
  models_.Write("m/model.json", R"({"allow_zeros": ["b", "d"]})");
  EXPECT_TRUE(IsRefused(Serve(), R"(names "d")"));
}

TEST_F(ModelFileTest, TheSuggestedConfigDoesNotLoadUnedited) {
  models_.Write("m/model.safetensors",
                Must(ReadFile(ImportFixture("weight_files/text.safetensors"))));
  const std::string error = Serve().Gruve({"infer", "m", "--input", "-"}, "1\n").err;
  ASSERT_NE(error.find('{'), std::string::npos) << error;
  models_.Write("m/model.json", error.substr(error.find('{')));
  EXPECT_TRUE(IsRefused(Serve(), "expected true or false"));
}

// Each case's expected values are those of the form in its name.
TEST_F(ModelFileTest, TheUserChoosesTheResetGateOfAFaultyPyTorchExport) {
  SKIP_WITHOUT_SHARED("cases");
  for (const std::string form : {"before", "after"}) {
    const SharedCase c("op-reset-" + form);
    onnx::ModelProto model = OnnxOf(c);
    models_.Write("m/model.onnx", model.SerializeAsString());
    const fs::path config = models_.Write("m/model.json", R"({"reset_gate": ")" + form + "\"}");
    EXPECT_TRUE(IsRefused(Serve(), "remove the key"));

    model.set_producer_name("pytorch");
    for (onnx::NodeProto& node : *model.mutable_graph()->mutable_node()) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.name() == "linear_before_reset") attribute.set_i(0);
      }
    }
    models_.Write("m/model.onnx", model.SerializeAsString());
    c.ExpectClose(Serve().Outputs({"infer", "m", "--input", c.input_file}), c.expected);
    fs::remove(config);
    EXPECT_TRUE(IsRefused(Serve(), R"({"reset_gate": "after"} gives PyTorch's answers)"));
  }
}

TEST_F(ModelFileTest, GemmWithBetaZeroDoesNotReadC) {
  const Tensor b = Must(Create({1, 2}, {2, -3}));
  const Tensor c = Must(Create({2}, {NAN, INFINITY}));
  // The products are packed only with alpha = 1, and either way takes in an activation.
  for (const int alpha : {0, 1, 2}) {
    onnx::ModelProto model = GemmModel(b, c, alpha, 0);
    models_.Write("plain" + std::to_string(alpha) + ".onnx", model.SerializeAsString());
    onnx::GraphProto& graph = *model.mutable_graph();
    graph.mutable_node(0)->set_output(0, "product");
    onnx::NodeProto& activation = *graph.add_node();
    activation.set_op_type("Tanh");
    activation.add_input("product");
    activation.add_output("y");
    models_.Write("fused" + std::to_string(alpha) + ".onnx", model.SerializeAsString());
  }
  const CommandRunner runner = Serve();
  const std::string input = runner.Save("a.npz", {{"a", Must(Create({1, 1}, {0.25F}))}});
  for (const int alpha : {0, 1, 2}) {
    const auto answer = [&](const char* form) {
      return Named(runner.Outputs({"infer", form + std::to_string(alpha), "--input", input}), "y");
    };
    const float first = 0.5F * alpha;
    const float second = -0.75F * alpha;
    EXPECT_TRUE(IsClose(answer("plain"), Must(Create({1, 2}, {first, second}))));
    EXPECT_TRUE(
        IsClose(answer("fused"), Must(Create({1, 2}, {std::tanh(first), std::tanh(second)}))));
  }
}

TEST_F(ModelFileTest, AnOpsetWithOtherRulesIsRefused) {
  onnx::ModelProto model = GemmModel(Must(Random({2, 2}, 1)), Must(Random({2}, 2)), 1, 1);
  model.mutable_opset_import(0)->set_version(6);
  models_.Write("m.onnx", model.SerializeAsString());
  EXPECT_TRUE(IsRefused(Serve(), "its opset is 6, expected 7 to"));
}

}  // namespace
}  // namespace gruve
