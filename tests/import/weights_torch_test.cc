// torch_files/make.py has the models, which PyTorch saved and ran.

#include <random>

#include "gruve/import/import.h"
#include "gruve/import/json.h"
#include "gruve/import/readers.h"
#include "gruve/import/state_dict.h"
#include "gruve/import/torch/pickle.h"
#include "gruve/io/zip.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

using namespace std::string_literals;

constexpr char kTaggerLayers[] =
    R"("layers": [{"type": "GRU", "name": "rnn"}, {"type": "Linear", "name": "fc"}])";

std::string TorchFile(const std::string& name) {
  return Must(ReadFile(SourceDir() / "tests/import/torch_files" / name));
}

Tensor TorchAnswer(const std::string& model, const char* name) {
  return *FindTensor(Must(FromFileBytes(TorchFile(model + "_answers.npz"))), name);
}

// `keys` is the text between the braces of model.json.
absl::StatusOr<std::shared_ptr<const Model>> ImportTorchFile(const std::string& name,
                                                             const std::string& keys = "") {
  const TempDir folder;
  folder.Write("model.json", "{" + keys + "}");
  return ImportModel(folder.Write(name, TorchFile(name)));
}

::testing::AssertionResult GivesTorchAnswer(const std::string& file, const std::string& keys,
                                            const std::string& answers, const char* y = "y") {
  const auto model = ImportTorchFile(file, keys);
  if (!model.ok()) return ::testing::AssertionFailure() << model.status();
  const NamedTensors inputs = {{"x", TorchAnswer(answers, "x")}};
  const auto whole = IsClose(RunWhole(**model, inputs)[0].tensor, TorchAnswer(answers, y));
  return whole ? StreamsLikeWhole(**model, inputs) : whole;
}

absl::StatusOr<Graph> ReadTagger(std::string_view bytes) {
  return ReadTorch({.bytes = bytes,
                    .config = Must(ParseModelConfig(absl::StrCat("{", kTaggerLayers, "}"))),
                    .name = "m.pt"});
}

// The draft of model.json at the end of an error.
Json DraftIn(const absl::Status& status) {
  const std::string message(status.message());
  return Must(ParseJson(message.substr(message.find('{'))));
}

// The following make pickles by hand.
std::string PickledText(const std::string& text) {
  return "\x8c"s + static_cast<char>(text.size()) + text;
}

std::string PickledInt(int64_t number) {
  return "\x8a\x08" + std::string(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string PickledTuple(const Shape& numbers) {
  std::string pickle = "(";
  for (const int64_t number : numbers) pickle += PickledInt(number);
  return pickle + "t";
}

// A view of the storage "0", which is said to have `count` floats.
std::string PickledTensor(int64_t offset, const Shape& sizes, const Shape& strides,
                          int64_t count = 6) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + PickledText("storage") +
         "ctorch\nFloatStorage\n" + PickledText("0") + PickledText("cpu") + PickledInt(count) +
         "tQ" + PickledInt(offset) + PickledTuple(sizes) + PickledTuple(strides) + "tR";
}

std::string PickledGru(const std::string& weight_ih = PickledTensor(0, {3, 2}, {2, 1})) {
  return "}(" + PickledText("weight_ih") + weight_ih + PickledText("weight_hh") +
         PickledTensor(3, {3, 1}, {1, 1}) + "u";
}

// The archive's one storage has 6 floats.
absl::StatusOr<Graph> ReadPickled(const std::string& pickle, const std::string& order = "little") {
  const std::vector<ZipEntry> entries = {{"a/data.pkl", "\x80\x02" + pickle + "."},
                                         {"a/byteorder", order},
                                         {"a/data/0", std::string(24, '>')}};
  return ReadTorch({.bytes = Must(ToZip(entries)), .name = "m.pt"});
}

std::string RepeatedText(const std::string& part, int64_t count) {
  std::string text;
  for (int64_t index = 0; index < count; ++index) text += part;
  return text;
}

TEST(TorchFiles, EachWayOfSavingGivesPyTorchsAnswers) {
  for (const char* file : {"plain.pt", "legacy.pt", "types.pt", "parameters.pt", "wrapped.pth",
                           "views.pt", "views_legacy.pt", "lightning.ckpt", "nested_legacy.pth"}) {
    EXPECT_TRUE(GivesTorchAnswer(file, kTaggerLayers, "tagger")) << file;
  }
}

TEST(TorchFiles, ALayerMayBeNamedWithItsWrappers) {
  EXPECT_TRUE(GivesTorchAnswer("wrapped.pth", R"("layers": [
      {"type": "GRU", "name": "module._orig_mod.rnn"}, {"type": "Linear", "name": "fc"}])",
                               "tagger"));
}

TEST(TorchFiles, TheUserChoosesAmongSeveralStateDicts) {
  const auto choose = [](const char* names) {
    return absl::StrCat(kTaggerLayers, R"(, "state_dict": )", names);
  };
  EXPECT_ERROR(ImportTorchFile("two.pt", kTaggerLayers), kInvalidArgument,
               R"(2 state_dicts: "ema", "best.model")");
  EXPECT_TRUE(GivesTorchAnswer("two.pt", choose(R"("best.model")"), "tagger"));
  EXPECT_FALSE(GivesTorchAnswer("two.pt", choose(R"("ema")"), "tagger"));
  EXPECT_ERROR(ImportTorchFile("two.pt", choose(R"("best")")), kInvalidArgument, "expected one of");
  // Serving the GRU alone would leave out the layer after it.
  EXPECT_ERROR(ImportTorchFile("parts.pt"), kInvalidArgument, R"("rnn", "fc")");
  EXPECT_TRUE(GivesTorchAnswer("parts.pt", choose(R"(["rnn", "fc"])"), "tagger"));
  EXPECT_ERROR(ImportTorchFile("tied.safetensors", choose(R"("a")")), kInvalidArgument,
               "is not one");
}

TEST(TorchFiles, TiedWeightsHaveBothNames) {
  for (const char* file : {"tied.pt", "tied.safetensors"}) {
    EXPECT_TRUE(GivesTorchAnswer(file, R"("layers": [{"type": "Embedding", "name": "encoder"},
        {"type": "GRU", "name": "rnn"}, {"type": "Linear", "name": "decoder"}])",
                                 "tied"))
        << file;
    // One name is enough, as it was before both were read.
    EXPECT_OK(ImportTorchFile(file, R"("layers": [{"type": "Embedding", "name": "decoder"},
        {"type": "GRU", "name": "rnn"}, {"type": "Linear", "name": "decoder"}])"));
    const Json first = DraftIn(ImportTorchFile(file).status())["layers"][0];
    EXPECT_EQ(first["name"], "encoder");
    EXPECT_TRUE(first["type"].get<std::string>().starts_with("CHOOSE: Embedding"));
  }
}

TEST(TorchFiles, WhatNeedsCodeIsRefusedWithTheLineThatConvertsIt) {
  EXPECT_ERROR(ImportTorchFile("whole.pt"), kUnimplemented, R"(class "__main__.Tagger")");
  EXPECT_ERROR(ImportTorchFile("whole.pt"), kUnimplemented,
               R"(torch.save(torch.load("whole.pt", map_location="cpu", weights_only=False))"
               R"(.state_dict(), "weights.pt"))");
  EXPECT_ERROR(ImportTorchFile("whole_legacy.pt"), kUnimplemented, R"()["net"].state_dict())");
  const std::vector<ZipEntry> script = {{"m/data.pkl", ""}, {"m/constants.pkl", ""}};
  EXPECT_ERROR(ReadTagger(Must(ToZip(script))), kUnimplemented, R"(torch.jit.load("m.pt")");
  EXPECT_ERROR(ReadTagger("\x80\x04}."), kUnimplemented, "a Python pickle");

  const std::string call = "ctrainer\nrestore\n)R";
  const std::string checkpoint = "}(" + PickledText("net") + PickledGru() + PickledText("hook");
  EXPECT_OK(ReadPickled(checkpoint + "ctrainer\nPhase\nK\x01\x85Ru"));
  EXPECT_ERROR(ReadPickled(checkpoint + call + "u"), kUnimplemented, R"(calls "trainer.restore")");
  EXPECT_ERROR(ReadPickled(checkpoint + call + "u"), kUnimplemented, R"()["net"], "weights.pt")");
  EXPECT_ERROR(ReadPickled("cbuiltins\nprint\n)R0" + PickledGru()), kUnimplemented, "print");
  EXPECT_ERROR(ReadPickled("cbuiltins\ngetattr\n)R)R"), kUnimplemented, "a computed function");
}

TEST(TorchFiles, WhatIsNotADenseTensorIsRefusedByName) {
  EXPECT_ERROR(ImportTorchFile("sparse.pt", kTaggerLayers), kUnimplemented,
               R"("fc.weight": it is made by "torch._utils._rebuild_sparse_tensor")");
  EXPECT_ERROR(ImportTorchFile("numpy_bias.pt", kTaggerLayers), kUnimplemented, R"("fc.bias")");
  EXPECT_ERROR(ReadPickled("}"), kInvalidArgument, "no state_dict");
  EXPECT_ERROR(ReadPickled(PickledGru(), "big"), kUnimplemented, "byte order");
}

TEST(TorchFiles, ReadsAnOrderedDictOfPython2) {
  const auto pair = [](const std::string& name, const std::string& tensor) {
    return "](U\x09" + name + tensor + "e";
  };
  EXPECT_OK(ReadPickled("ccollections\nOrderedDict\n](" +
                        pair("weight_ih", PickledTensor(0, {3, 2}, {2, 1})) +
                        pair("weight_hh", PickledTensor(0, {3, 1}, {1, 1})) + "e\x85R"));
}

TEST(TorchFiles, AViewMustLieInsideItsStorage) {
  const auto read = [](const std::string& tensor) { return ReadPickled(PickledGru(tensor)); };
  EXPECT_OK(read(PickledTensor(0, {3, 2}, {1, 3})));
  EXPECT_ERROR(read(PickledTensor(1, {3, 2}, {2, 1})), kInvalidArgument, "reach past the 6");
  EXPECT_ERROR(read(PickledTensor(0, {3, 1 << 20}, {1, 1LL << 47})), kInvalidArgument, "past");
  EXPECT_ERROR(read(PickledTensor(5, {3, 2}, {-2, -1})), kInvalidArgument, "strides");
  EXPECT_ERROR(read(PickledTensor(-1, {3, 2}, {2, 1})), kInvalidArgument, "offset");
  EXPECT_ERROR(read(PickledTensor(0, {3, 2}, {2})), kInvalidArgument, "differ in number");
  EXPECT_ERROR(read(PickledTensor(0, {3, 2}, {2, 1}, 1LL << 40)), kInvalidArgument, "24 bytes");
  EXPECT_ERROR(read(PickledTensor(0, {3, 1 << 28}, {0, 0})), kResourceExhausted, "weight_ih");
}

TEST(TorchFiles, APickleHasLimits) {
  EXPECT_ERROR(ReadPickled(std::string(5000, '(')), kResourceExhausted, "nest over 1000");
  EXPECT_ERROR(ReadPickled("N" + std::string(5000, '\x85')), kResourceExhausted, "nest over 1000");
  EXPECT_ERROR(ReadPickled(std::string(Pickle::kMaxInstructions, 'N')), kResourceExhausted,
               "instructions");
  EXPECT_ERROR(ReadPickled(RepeatedText("K\x01", Pickle::kMaxValues)), kResourceExhausted,
               "values");
  EXPECT_ERROR(ReadPickled("\x8d" + std::string(8, '\xff')), kInvalidArgument, "truncated");
  EXPECT_ERROR(ReadPickled("Nr\xff\xff\xff\xff"), kInvalidArgument, "memo");
  // A list that holds itself, and one whose shared parts would have 2^100 leaves.
  EXPECT_ERROR(ReadPickled("]q\x01h\x01"s + "a"), kInvalidArgument, "no state_dict");
  EXPECT_ERROR(ReadPickled("]" + RepeatedText("q\x01h\x01\x86", 100)), kInvalidArgument,
               "no state_dict");
}

TEST(TorchFiles, ATruncatedFileIsRefused) {
  for (const char* file : {"plain.pt", "legacy.pt"}) {
    const std::string bytes = TorchFile(file);
    for (size_t size = 0; size < bytes.size(); size += 3) {
      ASSERT_FALSE(ReadTagger(std::string_view(bytes).substr(0, size)).ok()) << file << size;
    }
    EXPECT_ERROR(ReadTagger(bytes.substr(0, bytes.size() - 1)), kInvalidArgument, "truncated");
  }
}

TEST(TorchFiles, AnUnfinishedCopyIsRefused) {
  const auto with_zero_tail = [](std::string bytes, size_t count) {
    return bytes.replace(bytes.size() - count, count, count, '\0');
  };
  EXPECT_ERROR(ReadTagger(with_zero_tail(TorchFile("plain.pt"), 60)), kInvalidArgument, "damaged");
  EXPECT_ERROR(ReadTagger(with_zero_tail(TorchFile("legacy.pt"), 120)), kInvalidArgument,
               "looks incomplete");
  // These zeros start inside the only storage, so that its count is still right.
  const std::string views = with_zero_tail(TorchFile("views_legacy.pt"), 400);
  EXPECT_ERROR(ReadTagger(views), kInvalidArgument, R"({"allow_zeros": ["rnn.weight_)");
  EXPECT_ERROR(ImportTorchFile("plain.pt", R"("allow_zeros": ["fc.bias"])"), kInvalidArgument,
               "checksums");
}

TEST(TorchFiles, ADamagedPickleNeverCrashes) {
  const std::string original = TorchFile("nested_legacy.pth");
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    refused += ReadTagger(bytes).ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 40);
}

TEST(UnreadFormats, AreRefusedWithAWayToConvertThem) {
  EXPECT_ERROR(ImportModel("a/gru.TFLITE"), kUnimplemented, R"(--tflite "gru.TFLITE")");
  EXPECT_ERROR(ImportModel("a/saved_model.pb"), kUnimplemented, "--saved-model");
  EXPECT_ERROR(ImportModel("a/frozen.pb"), kUnimplemented, "--graphdef");
  EXPECT_ERROR(ImportModel("a/scaler.pkl"), kUnimplemented, "is none of .onnx");
}

TEST(TorchCells, ALoneLstmTakesAndGivesBothStates) {
  const auto model = Must(ImportTorchFile("lstm.pt"));
  NamedTensors inputs;
  for (const char* name : {"x", "h0", "c0"}) inputs.push_back({name, TorchAnswer("lstm", name)});
  const NamedTensors outputs = RunWhole(*model, inputs);
  for (const char* name : {"y", "hn", "cn"}) {
    ASSERT_NE(FindTensor(outputs, name), nullptr) << name;
    EXPECT_TRUE(IsClose(*FindTensor(outputs, name), TorchAnswer("lstm", name))) << name;
  }
}

TEST(TorchCells, TheUserChoosesTheNonlinearityOfAnRnn) {
  const absl::Status unchosen = ImportTorchFile("rnn.pt").status();
  EXPECT_ERROR(unchosen, kUnimplemented, "do not show its nonlinearity");
  EXPECT_ERROR(ParseModelConfig(DraftIn(unchosen).dump()), kInvalidArgument, R"("tanh" or "relu")");
  EXPECT_TRUE(GivesTorchAnswer("rnn.pt", R"("nonlinearity": "relu")", "rnn", "relu"));
  EXPECT_TRUE(GivesTorchAnswer("rnn.pt", R"("nonlinearity": "tanh")", "rnn", "tanh"));
  EXPECT_TRUE(GivesTorchAnswer("rnn.pt", R"("layers": [{"type": "RNN"}])", "rnn", "tanh"));
  EXPECT_ERROR(ImportTorchFile("lstm.pt", R"("nonlinearity": "relu")"), kInvalidArgument,
               "only for an RNN");
}

TEST(TorchCells, TheDraftForCellsLoadsOnceTheUserHasChosen) {
  Json layers = DraftIn(ImportTorchFile("cells.pt").status())["layers"];
  ASSERT_EQ(layers.size(), 3);
  EXPECT_ERROR(ImportTorchFile("cells.pt", "\"layers\":" + layers.dump()), kInvalidArgument,
               "nonlinearity");
  layers[1]["nonlinearity"] = "relu";
  layers.push_back({{"type", "FinalState"}});
  EXPECT_TRUE(GivesTorchAnswer("cells.pt", "\"layers\":" + layers.dump(), "cells"));
}

TEST(TorchCells, TheListedTypeMustBeThatOfTheWeights) {
  EXPECT_ERROR(ImportTorchFile("lstm.pt", R"("layers": [{"type": "GRU"}])"), kInvalidArgument,
               R"(the shapes of type "LSTM")");
  // Twelve rows could also be three gates of four.
  const NamedTensors lstm = {{"weight_ih_l0", Must(Random({12, 2}, 1))},
                             {"weight_hh_l0", Must(Random({12, 3}, 2))}};
  EXPECT_EQ(Must(GraphOfWeights(lstm)).nodes[0].op, "LSTM");
  EXPECT_ERROR(GraphOfWeights(lstm, ResetForm::kBefore), kInvalidArgument, "no reset gate");
}

}  // namespace
}  // namespace gruve
