// The final states that --states writes.

#include "command.h"
#include "gruve/gru/engine.h"
#include "gruve/tensor/make.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

Tensor Initializer(const onnx::GraphProto& graph, const std::string& name) {
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (tensor.name() != name) continue;
    const Shape sizes(tensor.dims().begin(), tensor.dims().end());
    return Must(Tensor::FromBytes(DataType::kFloat32, sizes, tensor.raw_data()));
  }
  throw std::runtime_error("there is no initializer " + name);
}

// The final state of each GRU in a stack of PyTorch's, from the reference engine alone. `input` is
// [1,time,1,features].
std::vector<Tensor> ReferenceStates(const onnx::GraphProto& graph, Tensor input) {
  std::vector<Tensor> states;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() != "GRU") continue;
    const Tensor w = Initializer(graph, node.input(1)).At(0);
    const Tensor r = Initializer(graph, node.input(2)).At(0);
    const Tensor b = Initializer(graph, node.input(3)).At(0);
    const int64_t hidden = r.size(1);
    GruWeights weights;
    for (int gate = 0; gate < kGateCount; ++gate) {
      weights.input[gate] = w.Slice(0, gate * hidden, hidden).Transposed({1, 0});
      weights.hidden[gate] = r.Slice(0, gate * hidden, hidden).Transposed({1, 0});
      weights.input_bias[gate] = b.Slice(0, gate * hidden, hidden);
      weights.hidden_bias[gate] = b.Slice(0, (kGateCount + gate) * hidden, hidden);
    }
    const auto layer = Must(PackGruLayer({.input_size = w.size(1), .hidden_size = hidden}, weights,
                                         {.engine = Engine::kReference}));
    const GruPass pass = {.input = input,
                          .output = Must(Zeros({1, input.size(1), 1, hidden})),
                          .final_state = Must(Zeros({1, 1, hidden}))};
    Scratch scratch;
    EXPECT_OK(layer->Run(pass, scratch));
    states.push_back(pass.final_state);
    input = pass.output;
  }
  return states;
}

TEST(FinalStates, EqualTheReferencesWithEachEngine) {
  SKIP_WITHOUT_SHARED("cases");
  const std::filesystem::path folder = SharedDir() / "cases/torch-regressor";
  onnx::ModelProto file;
  ASSERT_TRUE(file.ParseFromString(Must(ReadFile(folder / "model.onnx"))));
  const Tensor x = Named(Must(FromFile(folder / "input.npz")), "x");
  const std::vector<Tensor> expected =
      ReferenceStates(file.graph(), x.View(x.dims().Inserted(2, 1, 0)));
  ASSERT_EQ(expected.size(), 2);

  for (const char* engine : {"auto", "onednn", "fused"}) {
    const ServerProcess server(folder / "model.onnx", {"--engine", engine});
    const v1::ModelInfo model = Must(Client(server.address()).ListModels()).at(0);
    const CommandRunner runner(server.address());
    Words words = {"infer", model.name(), "--input", folder / "input.npz", "--states"};
    words.push_back(runner.Path("states.npy"));
    EXPECT_TRUE(FailsWith(runner.Gruve(words), "use an .npz file"));
    words.back() = runner.Path("states.npz");
    ASSERT_TRUE(Succeeds(runner.Gruve(words)));

    const NamedTensors states = Must(FromFile(words.back()));
    ASSERT_EQ(model.grus_size(), 2);
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(IsClose(Named(states, model.grus(i).name()), expected[i])) << engine;
    }
  }
}

TEST(FinalStates, AnLstmHasTwoThatEqualThoseOfPyTorch) {
  const std::filesystem::path folder = SourceDir() / "tests/import/torch_files";
  const NamedTensors torch = Must(FromFile(folder / "lstm_answers.npz"));
  const ServerProcess server(folder / "lstm.pt");
  const CommandRunner runner(server.address());
  EXPECT_THAT(
      runner.Gruve({"inspect", "lstm"}).out,
      testing::ContainsRegex("lstm_0_h, lstm_0_c +input 3 +hidden 4 +bidirectional +projection 2"));

  NamedTensors inputs;
  for (const char* name : {"x", "h0", "c0"}) inputs.push_back({name, Named(torch, name)});
  const std::string file = runner.Path("states.npz");
  ASSERT_TRUE(Succeeds(
      runner.Gruve({"infer", "lstm", "--input", runner.Save("in.npz", inputs), "--states", file})));
  const NamedTensors states = Must(FromFile(file));
  ASSERT_EQ(states.size(), 4);
  for (const int64_t layer : {0, 1}) {
    const std::string name = "lstm_" + std::to_string(layer);
    EXPECT_TRUE(IsClose(Named(states, name + "_h"), Named(torch, "hn").Slice(0, 2 * layer, 2)));
    EXPECT_TRUE(IsClose(Named(states, name + "_c"), Named(torch, "cn").Slice(0, 2 * layer, 2)));
  }
}

}  // namespace
}  // namespace gruve
