// weight_files/make.py has the models, which PyTorch saved and ran.

#include "gruve/import/import.h"
#include "gruve/import/json.h"
#include "gruve/import/readers.h"
#include "gruve/import/state_dict.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

std::filesystem::path WeightFile(const std::string& name) {
  return SourceDir() / "tests/import/weight_files" / name;
}

Tensor TorchArray(const std::string& model, const char* name) {
  return *FindTensor(Must(FromFile(WeightFile(model + "_answers.npz"))), name);
}

::testing::AssertionResult AnswersAsTorch(const Model& model, const std::string& name,
                                          const char* answer = "y") {
  return IsClose(RunWhole(model, {{"x", TorchArray(name, "x")}})[0].tensor,
                 TorchArray(name, answer));
}

absl::StatusOr<std::shared_ptr<const Model>> ImportWithConfig(const std::string& name,
                                                              const std::string& config) {
  const TempDir folder;
  folder.Write("model.json", config);
  return ImportModel(
      folder.Write("model.safetensors", Must(ReadFile(WeightFile(name + ".safetensors")))));
}

absl::StatusOr<Graph> ReadWithHeader(const std::string& header) {
  const uint64_t size = header.size();
  const std::string bytes =
      std::string(reinterpret_cast<const char*>(&size), 8) + header + std::string(64, '\0');
  return ReadSafetensors({bytes});
}

TEST(BareWeights, ReadsEachFloatTypeUnderAnyPrefix) {
  for (const std::string type : {"float32", "float16", "bfloat16"}) {
    EXPECT_TRUE(AnswersAsTorch(*Must(ImportModel(WeightFile(type + ".safetensors"))), type))
        << type;
  }
}

TEST(BareWeights, ReadsSixMatricesWithBiases) {
  EXPECT_TRUE(AnswersAsTorch(*Must(ImportModel(WeightFile("six_matrices.npz"))), "float32"));
}

TEST(BareWeights, NamesATensorThatIsMissingOrMisshapen) {
  NamedTensors tensors = {{"weight_ih_l0", Must(Random({6, 3}, 1))}};
  EXPECT_ERROR(GraphOfWeights(tensors), kInvalidArgument, R"("weight_hh_l0" is missing)");
  tensors.push_back({"weight_hh_l0", Must(Random({6, 3}, 2))});
  EXPECT_ERROR(GraphOfWeights(tensors), kInvalidArgument, "has shape [6,3], expected [6,2]");
  tensors[1].tensor = Must(Random({6, 2}, 3));
  EXPECT_OK(GraphOfWeights(tensors));
  tensors.push_back({"bias_hh_l0", Must(Random({6}, 4))});
  EXPECT_ERROR(GraphOfWeights(tensors), kInvalidArgument, R"("bias_ih_l0" is missing)");
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string bytes = Must(ReadFile(WeightFile("float16.safetensors")));
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_ERROR(ReadSafetensors({std::string_view(bytes).substr(0, size)}), kInvalidArgument,
                 "truncated");
  }
}

TEST(Safetensors, RefusesBadHeaders) {
  EXPECT_ERROR(ReadWithHeader(R"({"a": )"), kInvalidArgument, "not valid JSON");
  EXPECT_ERROR(ReadWithHeader(R"({"a": 1})"), kInvalidArgument, "no dtype");
  EXPECT_ERROR(ReadWithHeader(R"({"a": {"dtype": "F8_E4M3"}})"), kUnimplemented, "F8_E4M3");
  EXPECT_ERROR(ReadWithHeader(R"({"a": {"dtype": "F32", "shape": [-1]}})"), kInvalidArgument,
               "shape");
  EXPECT_ERROR(ReadWithHeader(R"({"a": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}})"),
               kInvalidArgument, R"(tensor "a")");
  EXPECT_ERROR(ReadWithHeader(R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [4, 12]},
                                  "b": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})"),
               kInvalidArgument, "overlap");
}

TEST(StateDict, RunsAndStreamsAVersion1Config) {
  const auto model = Must(ImportWithConfig("signal", Must(ReadFile(WeightFile("version_1.json")))));
  EXPECT_TRUE(AnswersAsTorch(*model, "signal"));
  EXPECT_TRUE(StreamsLikeWhole(*model, {{"x", TorchArray("signal", "x")}}));
}

TEST(StateDict, TellsTheFinalStateFromTheLastStep) {
  const std::string start = R"({"batch_first": true, "layers": [
      {"type": "Embedding", "name": "embed"}, {"type": "GRU", "name": "rnn"}, )";
  const std::string head = R"({"type": "LayerNorm", "name": "norm", "eps": 0.01},
      {"type": "Linear", "name": "fc"})";
  const std::string final_state =
      start + R"({"type": "FinalState"}, )" + head + R"(, {"type": "Softmax"}]})";
  EXPECT_TRUE(AnswersAsTorch(*Must(ImportWithConfig("text", final_state)), "text"));
  const std::string last_step = start + R"({"type": "LastStep"}, )" + head + "]}";
  EXPECT_TRUE(AnswersAsTorch(*Must(ImportWithConfig("text", last_step)), "text", "last_step"));
}

TEST(StateDict, WithoutAConfigShowsOneThatLoadsOnceTheUserHasChosen) {
  const auto model = ImportModel(WeightFile("text.safetensors"));
  EXPECT_ERROR(model, kUnimplemented, R"(left out: "embed.weight", "fc.bias")");
  const std::string message(model.status().message());
  Json config = Must(ParseJson(message.substr(message.find('{'))));
  EXPECT_ERROR(ImportWithConfig("text", config.dump()), kInvalidArgument, "batch_first");
  config["batch_first"] = true;
  EXPECT_OK(ImportWithConfig("text", config.dump()));
}

TEST(StateDict, LeavesToTheUserWhatTheTensorsDoNotShow) {
  NamedTensors tensors;
  for (const auto& [name, shape] :
       std::vector<std::pair<const char*, Shape>>{{"conv.weight", {3, 7, 2}},
                                                  {"rnn.weight_ih_l0", {6, 3}},
                                                  {"rnn.weight_hh_l0", {6, 2}},
                                                  {"norm.weight", {2}},
                                                  {"a.weight", {4, 2}},
                                                  {"b.weight", {5, 4}}}) {
    tensors.push_back({name, Must(Random(shape, 1))});
  }
  const Json layers = Must(ParseJson(GuessModelConfig(tensors)))["layers"];
  ASSERT_EQ(layers.size(), 6);
  for (const Json& choice : {layers[0]["stride"], layers[0]["dilation"], layers[0]["padding"],
                             layers[2]["type"], layers[4]["type"]}) {
    EXPECT_TRUE(choice.get<std::string>().starts_with("CHOOSE")) << choice;
  }
}

TEST(StateDict, RefusesKeysThatCannotApply) {
  EXPECT_ERROR(ImportWithConfig("float32", R"({"reset_gate": "after"})"), kInvalidArgument,
               "remove the key");
  EXPECT_ERROR(ReadNpzWeights({.config = {.allow_zeros = {"a"}}}), kInvalidArgument, "checksums");
}

TEST(StateDict, RefusesLayersThatDoNotFitTheTensors) {
  EXPECT_ERROR(ImportWithConfig("text", R"({"layers": [{"type": "GRU", "name": "rnn"}]})"),
               kInvalidArgument, R"(leave out these tensors: "embed.weight")");
  EXPECT_ERROR(ImportWithConfig("text", R"({"layers": [{"type": "Linear", "name": "head"}]})"),
               kInvalidArgument, R"("head.weight" is missing)");
  EXPECT_ERROR(ImportWithConfig("text", R"({"layers": [{"type": "Linear", "name": "fc"},
                                                       {"type": "GRU", "name": "rnn"}]})"),
               kInvalidArgument,
               "layer 2 in model.json (GRU): it takes 3 features, and is given 5");
}

TEST(StateDict, LeavesOutOnlyTheModulesThatAreListedAsUnused) {
  const auto without = [](const std::string& name) {
    return ImportWithConfig("text", R"({"layers": [{"type": "Embedding", "name": "embed"},
        {"type": "GRU", "name": "rnn"}, {"type": "Unused", "name": "norm"},
        {"type": "Unused", "name": ")" + name +
                                        "\"}]}");
  };
  EXPECT_OK(without("fc"));
  EXPECT_ERROR(without("fc.bias"), kInvalidArgument, R"(these tensors: "fc.weight". If a module)");
  EXPECT_ERROR(without("f"), kInvalidArgument, R"(no module or tensor is named "f")");
  EXPECT_ERROR(without(""), kInvalidArgument, "no module or tensor");
}

TEST(StateDict, LayersAreAnErrorForOtherFormats) {
  const TempDir folder;
  folder.Write("model.json", R"({"layers": [{"type": "GRU"}]})");
  EXPECT_ERROR(ImportModel(folder.Write("model.onnx", "")), kInvalidArgument, "layers of its own");
}

TEST(ModelConfig, NamesWhatIsWrong) {
  EXPECT_ERROR(ParseModelConfig(R"({"version": 2})"), kUnimplemented, "expected 1");
  for (const auto& [text, part] : std::vector<std::pair<const char*, const char*>>{
           {"[]", "expected a JSON object"},
           {R"({"time_axes": {}})", R"("time_axes": unknown key)"},
           {R"({"state": {}, "state": {}})", "given twice"},
           {R"({"time_axis": {"x": "1"}})", "index of an axis"},
           {R"({"reset_gate": true})", R"(expected "before" or "after")"},
           {R"({"allow_zeros": true})", "a list of tensors' names"},
           {R"({"batch_first": true})", R"(needs "layers")"},
           {R"({"state_dict": []})", "a key of the checkpoint"},
           {R"({"nonlinearity": "relu", "layers": [{"type": "RNN"}]})", "entry of each RNN"},
           {R"({"layers": ["ReLU"]})", "layer 1: expected an object"},
           {R"({"layers": [{"type": "Linear", "eps": 1}]})", R"(unknown key "eps")"},
           {R"({"layers": [{"type": "Conv1d", "stride": 0}]})", "whole number from 1"}}) {
    EXPECT_ERROR(ParseModelConfig(text), kInvalidArgument, part);
  }
  EXPECT_ERROR(ParseModelConfig(R"({"layers": [{"type": "PReLU"}]})"), kUnimplemented, "none of");
}

TEST(ModelConfig, IsFoundAboveAVersionFolderAndMayHaveComments) {
  const TempDir folder;
  folder.Write("vad/model.json", "\xef\xbb\xbf// From Notepad\r\n{\"time_axis\": {\"mix\": -1}}");
  const auto config = Must(ReadModelConfigFor(folder.Write("vad/3/model.onnx", "")));
  EXPECT_EQ(config.hints.time_axis.at("mix"), -1);
}

}  // namespace
}  // namespace gruve
