
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/import/fingerprint.h"
#include "gruve/io/npy.h"
#include "gruve/repository/model_archive.h"
#include "gruve/repository/model_folder.h"
#include "gruve/repository/repository.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Weights(uint64_t seed) { return Must(ToNpz(SmallGru(seed).weights())); }

std::string TorchFixture(const char* name) {
  return Must(ReadFile(SourceDir() / "tests/import/torch_files" / name));
}

constexpr char kTaggerConfig[] =
    R"({"layers": [{"type": "GRU", "name": "rnn"}, {"type": "Linear", "name": "fc"}]})";

// y = x + w, or another operator, with the one float of w in the file "data".
std::string OnnxWithDataFile(const char* op_type = "Add") {
  onnx::ModelProto model;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(opset_import { version: 17 } graph {
           input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 1 } } } } }
           initializer { name: "w" data_type: 1 dims: 1 data_location: EXTERNAL
                         external_data { key: "location" value: "data" } }
           node { op_type: "Add" input: ["x", "w"] output: "y" } output { name: "y" } })",
      &model));
  model.mutable_graph()->mutable_node(0)->set_op_type(op_type);
  return model.SerializeAsString();
}

std::string FloatBytes(float value) { return std::string(Must(Create({1}, {value})).bytes()); }

Tensor AnswerOf(const ServedModel& served, const Tensor& x) {
  Workspace workspace;
  return Must(served.model->Infer(NamedTensors{{"x", x}}, workspace))[0].tensor;
}

::testing::AssertionResult HasWeights(const ServedModel& served, uint64_t seed) {
  const Tensor x = SmallGru::Sequence(3, 1);
  return IsClose(AnswerOf(served, x), SmallGru(seed).Expect(x).y);
}

class Folder : public ::testing::Test {
 protected:
  void Start() { ASSERT_OK(models_.LoadFiles(folder_.path())); }
  // One look sees a change, and the next finds it quiet.
  void Poll(int times = 2) {
    for (int look = 0; look < times; ++look) models_.PollForChanges();
  }
  void PollLong() { Poll(1 + ModelFolder::kPollsToConfirmRemoval); }
  std::shared_ptr<const ServedModel> Served() { return Must(models_.Find("m")); }
  ::testing::AssertionResult Serves(uint64_t seed, int64_t version = 1) {
    if (Served()->version == version) return HasWeights(*Served(), seed);
    return ::testing::AssertionFailure() << "it serves version " << Served()->version;
  }

  const TempDir folder_;
  Repository models_{EngineOptions()};
};

TEST_F(Folder, WaitsForAFileThatIsGrowing) {
  folder_.Write("m/1/model.npz", Weights(1));
  Start();
  const std::string bytes = Weights(2);
  for (int part = 1; part <= 4; ++part) {
    folder_.Write("m/2/model.npz", bytes.substr(0, bytes.size() * part / 4));
    Poll(1);
    EXPECT_TRUE(Serves(1));
  }
  Poll(1);
  EXPECT_TRUE(Serves(2, 2));
  EXPECT_EQ(models_.counters().load_failures, 0);
}

TEST_F(Folder, KeepsTheOldModelAndSaysSoOnceIfTheNewIsBad) {
  folder_.Write("m.npz", Weights(1));
  Start();
  folder_.Write("m.npz", Weights(2).substr(0, 500));
  Poll(40);
  EXPECT_TRUE(Serves(1));
  EXPECT_EQ(models_.counters().load_failures, 1);
  EXPECT_THAT(Must(models_.Describe("m")).warnings(), ElementsAre(HasSubstr("truncated")));
  EXPECT_THAT(models_.List().at(0).why_stale(), HasSubstr("truncated"));
  EXPECT_ERROR(models_.Load("m"), kInvalidArgument, "truncated");
  EXPECT_TRUE(Serves(1));

  folder_.Write("m.npz", Weights(2));
  Poll();
  EXPECT_TRUE(Serves(2));
  EXPECT_EQ(models_.Index().at(0).reason, "");
  EXPECT_EQ(models_.List().at(0).why_stale(), "");
}

TEST_F(Folder, ListsAModelInAFormatThatIsNotRead) {
  for (const char* name :
       {"flat.tflite", "lite/model.tflite", "lite/model.mlmodel", "saved/saved_model.pb",
        "saved/fingerprint.pb", "serving/3/saved_model.pb", "triton/1/model.savedmodel/a",
        "inner/export/saved_model.pb", "apple.mlpackage/Manifest.json", "scaler.pkl"}) {
    folder_.Write(name, "bytes");
  }
  Start();
  std::map<std::string, std::string> errors;
  for (const v1::ModelInfo& info : models_.List()) errors[info.name()] = info.error();
  using ::testing::Pair;
  const auto saved_model = HasSubstr("tf2onnx.convert --saved-model");
  EXPECT_THAT(errors,
              ElementsAre(Pair("apple", HasSubstr("Core ML")), Pair("flat", HasSubstr("--tflite")),
                          Pair("inner", saved_model), Pair("lite", HasSubstr("does not read")),
                          Pair("saved", saved_model), Pair("serving", saved_model),
                          Pair("triton", saved_model)));
}

TEST_F(Folder, IgnoresCheckpointsAndCopiesBesideTheModel) {
  folder_.Write("m/0/model.npz", Weights(1));
  for (const char* name : {"m.tflite", "m/model.ckpt", "m/saved_model.pb", "m/0/model.pt",
                           "m/0/model.tflite", "m/0/last.ckpt", "m/0/export/saved_model.pb"}) {
    folder_.Write(name, TorchFixture("lstm.pt"));
  }
  Start();
  EXPECT_TRUE(Serves(1, 0));
  EXPECT_EQ(models_.Index().size(), 1);
  EXPECT_EQ(models_.counters().load_failures, 0);
}

TEST_F(Folder, ServesACheckpointOnlyOnceTheExportBesideItStaysAway) {
  folder_.Write("m/model.npz", Weights(1));
  folder_.Write("m/model.ckpt", TorchFixture("lightning.ckpt"));
  folder_.Write("m/model.tflite", "bytes");
  Start();
  fs::remove(folder_.path() / "m/model.npz");
  folder_.Write("m/model.json", kTaggerConfig);
  Poll();
  EXPECT_TRUE(Serves(1));
  PollLong();
  EXPECT_EQ(Must(models_.Describe("m")).format(), "pytorch");
}

TEST_F(Folder, TheChosenStateDictIsPartOfTheFingerprintAndTheArchive) {
  folder_.Write("m/model.pt", TorchFixture("two.pt"));
  const auto read = [&](const std::string& name) {
    folder_.Write("m/model.json", R"({"state_dict": ")" + name + "\"," + &kTaggerConfig[1]);
    const VersionFiles files = Must(FindModelFiles(folder_.path()))["m"].versions[1];
    return Must(ReadModelCopy(files, {.name = "m"}, {.makes_archives = true})).served;
  };
  const auto ema = read("ema");
  EXPECT_NE(read("best.model")->fingerprint, ema->fingerprint);
  const auto unpacked = Must(UnpackedArchive::Unpack(*ema->archive));
  const auto copy = Must(ReadModelCopy(unpacked->files(), {.name = "m"}, {})).served;
  EXPECT_EQ(copy->fingerprint, ema->fingerprint);
  const Tensor x = Must(Random({4, 1, 3}, 1));
  EXPECT_TRUE(IsClose(AnswerOf(*copy, x), AnswerOf(*ema, x)));
}

TEST_F(Folder, StartsOnTheHighestVersionThatLoads) {
  folder_.Write("m/1/model.npz", Weights(1));
  folder_.Write("m/2/model.npz", Weights(2));
  folder_.Write("m/3/model.npz", "junk");
  Start();
  EXPECT_TRUE(Serves(2, 2));
  EXPECT_THAT(models_.Index().at(0).reason, HasSubstr("version 3"));
  EXPECT_ERROR(models_.Lookup("m", 1), kNotFound, "version 2 is");
  fs::remove_all(folder_.path() / "m/3");
  Poll();
  EXPECT_EQ(models_.Index().at(0).reason, "");
}

TEST_F(Folder, DoesNotGoBackAtOnceBecauseAHigherVersionIsBad) {
  folder_.Write("m/0/model.npz", Weights(1));
  folder_.Write("m/2/model.npz", Weights(2));
  folder_.Write("m/3/model.npz", "junk");
  Start();
  EXPECT_ERROR(models_.Lookup("m", 0), kNotFound, "version 2 is");
  fs::remove_all(folder_.path() / "m/2");
  Poll();
  EXPECT_TRUE(Serves(2, 2));
  PollLong();
  EXPECT_TRUE(Serves(1, 0));
}

TEST_F(Folder, FollowsNewModelsAndBelievesALossOnlyIfItLasts) {
  Start();
  folder_.Write("m/1/model.npz", Weights(1));
  folder_.Write("m/2/model.npz", Weights(2));
  Poll();
  EXPECT_TRUE(Serves(2, 2));
  fs::remove_all(folder_.path() / "m/2");
  Poll();
  EXPECT_TRUE(Serves(2, 2));
  PollLong();
  EXPECT_TRUE(Serves(1));
  fs::remove_all(folder_.path() / "m");
  Poll();
  EXPECT_TRUE(Serves(1));
  PollLong();
  EXPECT_ERROR(models_.Find("m"), kNotFound, "no model");
  EXPECT_TRUE(models_.Index().empty());
}

TEST_F(Folder, KeepsALoneFilesModelWhileTheFileIsMissing) {
  const fs::path file = folder_.Write("m.npz", Weights(1));
  ASSERT_OK(models_.LoadFiles(file));
  fs::remove(file);
  PollLong();
  EXPECT_TRUE(Serves(1));
  folder_.Write("m.npz", Weights(2));
  Poll();
  EXPECT_TRUE(Serves(2));
}

TEST_F(Folder, FollowsTheLinksOfAKubernetesVolume) {
  const auto project = [&](const std::string& stamp, uint64_t seed) {
    folder_.Write(stamp + "/m.npz", Weights(seed));
    fs::last_write_time(folder_.path() / stamp / "m.npz", {});
    fs::create_directory_symlink(stamp, folder_.path() / "..data_tmp");
    fs::rename(folder_.path() / "..data_tmp", folder_.path() / "..data");
  };
  project("..first", 1);
  fs::create_symlink("..data/m.npz", folder_.path() / "m.npz");
  Start();
  project("..second", 2);
  Poll();
  EXPECT_TRUE(Serves(2));
  project("..same", 2);
  Poll();
  EXPECT_EQ(models_.counters().loads, 2);
  EXPECT_EQ(models_.Index().size(), 1);
}

TEST_F(Folder, WaitsForADataFileAndWatchesIt) {
  const Tensor x = Must(Create({1}, {1}));
  const auto expect_sum = [&](float sum) {
    EXPECT_TRUE(IsClose(AnswerOf(*Served(), x), Must(Create({1}, {sum}))));
  };
  folder_.Write("m/1/model.onnx", OnnxWithDataFile());
  folder_.Write("m/1/data", FloatBytes(10));
  Start();
  folder_.Write("m/2/model.onnx", OnnxWithDataFile());
  Poll();
  folder_.Write("m/2/data", "12");
  Poll();
  expect_sum(11);
  folder_.Write("m/2/data", FloatBytes(20));
  Poll();
  expect_sum(21);
  const std::string fingerprint = Served()->fingerprint;
  folder_.Write("m/2/model.onnx", OnnxWithDataFile());
  Poll();
  folder_.Write("m/2/next", FloatBytes(30));
  fs::rename(folder_.path() / "m/2/next", folder_.path() / "m/2/data");
  Poll();
  expect_sum(31);
  EXPECT_NE(Served()->fingerprint, fingerprint);
}

TEST_F(Folder, NeverMixesTheFilesOfTwoExports) {
  const auto answer = [&] { return AnswerOf(*Served(), Must(Create({1}, {2}))).data<float>()[0]; };
  // A rename shows at once, however coarse the file system's clock is.
  const auto replace = [&](const char* file, const std::string& bytes) {
    fs::rename(folder_.Write(".next", bytes), folder_.path() / "m/1/model.onnx" / file);
    PollLong();
  };
  folder_.Write("m/1/model.onnx/model.onnx", OnnxWithDataFile());
  folder_.Write("m/1/model.onnx/data", FloatBytes(10));
  Start();
  replace("model.onnx", OnnxWithDataFile("Mul"));
  EXPECT_EQ(answer(), 12);
  EXPECT_THAT(models_.Index().at(0).reason, HasSubstr(R"(but not "data")"));
  replace("data", FloatBytes(20));
  EXPECT_EQ(answer(), 40);
  EXPECT_EQ(models_.Index().at(0).reason, "");

  replace("data", FloatBytes(30));
  EXPECT_EQ(answer(), 40);
  replace("model.onnx", OnnxWithDataFile("Sub"));
  EXPECT_EQ(answer(), -28);

  replace("data", FloatBytes(5));
  ASSERT_OK(models_.Load("m"));
  EXPECT_EQ(answer(), -3);

  // A load that fails vouches for no files.
  replace("model.onnx", "half written");
  EXPECT_FALSE(models_.Load("m").ok());
  replace("model.onnx", OnnxWithDataFile("Mul"));
  EXPECT_EQ(answer(), -3);
}

TEST_F(Folder, RepairsAMixtureThatItStartedOn) {
  const auto answer = [&] { return AnswerOf(*Served(), Must(Create({1}, {2}))).data<float>()[0]; };
  const auto replace = [&](const char* file, const std::string& bytes) {
    fs::rename(folder_.Write(".next", bytes), folder_.path() / "m" / file);
    PollLong();
  };
  folder_.Write("m/model.onnx", OnnxWithDataFile());
  folder_.Write("m/data", FloatBytes(10));
  Start();
  replace("data", FloatBytes(20));
  EXPECT_EQ(answer(), 12);
  Poll(ModelFolder::kPollsToAwaitOtherParts);
  EXPECT_EQ(answer(), 22);
  EXPECT_EQ(models_.Index().at(0).reason, "");
  // If the other part does come after all, it does not wait in its turn.
  replace("model.onnx", OnnxWithDataFile("Mul"));
  EXPECT_EQ(answer(), 40);
}

TEST_F(Folder, HashesRangesAsZerosAcrossBlocks) {
  std::string bytes(200'000, 'x');
  const fs::path full = folder_.Write("full", bytes);
  const std::vector<ByteRange> holes = {{0, 5}, {100, 200}, {65'000, 140'000}, {199'999, 200'000}};
  for (const auto [begin, end] : holes) std::fill(bytes.begin() + begin, bytes.begin() + end, '\0');
  EXPECT_EQ(Must(HashOfFile(full, holes)), Must(HashOfFile(folder_.Write("holes", bytes))));
}

TEST_F(Folder, WaitsLongerForAConfigThatIsMissing) {
  folder_.Write("m/1/model.npz", Weights(1));
  folder_.Write("m/2/model.npz", Weights(2));
  const fs::path config =
      folder_.Write("m/config.pbtxt", "version_policy { specific { versions: 1 } }");
  Start();
  fs::remove(config);
  Poll(3);
  EXPECT_TRUE(Serves(1));
  PollLong();
  EXPECT_TRUE(Serves(2, 2));
}

TEST_F(Folder, FindsAStoredSessionsOwnVersionWhateverThePolicy) {
  const std::string same = Must(FingerprintOfFiles(folder_.Write("m/1/model.npz", Weights(1)), {}));
  folder_.Write("m/2/model.npz", Weights(1));
  const std::string last = Must(FingerprintOfFiles(folder_.Write("m/3/model.npz", Weights(3)), {}));
  folder_.Write("m/config.pbtxt", "version_policy { specific { versions: [1, 2] } }");
  Start();
  EXPECT_EQ(Must(models_.Find("m", 1))->counters, Served()->counters);
  EXPECT_EQ(Must(models_.FindStored("m", 1, same))->version, 1);
  EXPECT_TRUE(HasWeights(*Must(models_.FindStored("m", 3, last)), 3));
  EXPECT_ERROR(models_.Find("m", 3), kNotFound, "versions 2, 1 are");
}

TEST_F(Folder, StreamsAModelWithDoubtfulStateForItsStoredSessionsOnly) {
  // Its "sum" has the shape of "a", and so may be meant to feed it.
  onnx::ModelProto model;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(opset_import { version: 17 } graph {
           input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 1 } } } } }
           input { name: "a" type { tensor_type { elem_type: 1 shape { dim { dim_value: 1 } } } } }
           input { name: "h" type { tensor_type { elem_type: 1 shape { dim { dim_value: 1 } } } } }
           node { op_type: "Add" input: ["x", "a"] output: "sum" } output { name: "sum" }
           node { op_type: "Add" input: ["x", "h"] output: "h_out" } output { name: "h_out" } })",
      &model));
  folder_.Write("m.onnx", model.SerializeAsString());
  Start();
  const auto stored = Must(models_.FindStored("m", 1, Served()->fingerprint));
  EXPECT_NE(stored->model->streamer(), nullptr);
  EXPECT_EQ(Must(models_.FindStored("m", 1, stored->fingerprint)), stored);
  PollLong();
  EXPECT_THAT(Served()->model->analysis().obstacle, HasSubstr("may or may not be state"));
}

TEST_F(Folder, LoadsTheSameModelFromItsArchive) {
  folder_.Write("m/4/net.onnx/model.onnx", OnnxWithDataFile());
  folder_.Write("m/4/net.onnx/data", FloatBytes(10));
  folder_.Write("m/4/net.onnx/model.json", R"({"columns": ["a"]})");
  folder_.Write("m/initial_state/first", FloatBytes(5));
  folder_.Write("m/config.pbtxt", R"(default_model_filename: "net.onnx" sequence_batching {
      state { input_name: "x" output_name: "y" initial_state { dims: 1 data_file: "first" } } })");
  const VersionFiles files = Must(FindModelFiles(folder_.path()))["m"].versions[4];
  const auto original = Must(ReadModelCopy(files, {.name = "m"}, {.makes_archives = true})).served;
  fs::remove_all(folder_.path() / "m");
  auto unpacked = Must(UnpackedArchive::Unpack(*original->archive));
  const auto copy = Must(ReadModelCopy(unpacked->files(), {.name = "m"}, {})).served;
  const fs::path temporary = unpacked->files().triton_config.parent_path();
  unpacked.reset();
  EXPECT_FALSE(fs::exists(temporary));
  EXPECT_EQ(copy->fingerprint, original->fingerprint);
  EXPECT_EQ(copy->settings_hash, original->settings_hash);
  Workspace workspace;
  EXPECT_EQ(Must(copy->model->Infer({}, workspace))[0].tensor.data<float>()[0], 15);
}

TEST_F(Folder, WaitsLongerForAModelJsonThatTheOldVersionHad) {
  const std::string config = R"({"time_axis": {"x": 0}})";
  folder_.Write("m/1/model.npz", Weights(1));
  folder_.Write("m/1/model.json", config);
  Start();
  folder_.Write("m/2/model.npz", Weights(2));
  Poll(3);
  folder_.Write("m/2/model.json", config.substr(0, 9));
  Poll();
  EXPECT_TRUE(Serves(1));
  folder_.Write("m/2/model.json", config);
  Poll();
  EXPECT_TRUE(Serves(2, 2));
}

TEST_F(Folder, UndoesNoUnloadAndReplacesNoWeightsFromAnRpc) {
  folder_.Write("m.npz", Weights(1));
  Start();
  ASSERT_OK(models_.Unload("m"));
  folder_.Write("m.npz", Weights(2));
  PollLong();
  EXPECT_ERROR(models_.Find("m"), kNotFound, "no model");
  EXPECT_TRUE(models_.List().empty());
  EXPECT_EQ(models_.Index().at(0).reason, "unloaded");
  ASSERT_OK(models_.Load("m"));
  EXPECT_TRUE(Serves(2));
  EXPECT_ERROR(models_.Load("../m"), kNotFound, "no file");

  fs::remove(folder_.path() / "m.npz");
  PollLong();
  ASSERT_OK(models_.LoadWeights("m", SmallGru(3).weights(), ResetForm::kAfter));
  folder_.Write("m.npz", Weights(4));
  PollLong();
  EXPECT_ERROR(models_.Load("m"), kAlreadyExists, "unload it first");
  EXPECT_TRUE(Serves(3));
}

TEST_F(Folder, FindsAStoredSessionsVersionOnDisk) {
  const std::string old = Must(FingerprintOfFiles(folder_.Write("m/1/model.npz", Weights(1)), {}));
  folder_.Write("m/2/model.npz", Weights(2));
  Start();
  const auto found = Must(models_.FindStored("m", 1, old));
  EXPECT_TRUE(HasWeights(*found, 1));
  EXPECT_EQ(Must(models_.FindStored("m", 1, old)), found);
  EXPECT_EQ(found->counters, Served()->counters);
  EXPECT_TRUE(Serves(2, 2));
  EXPECT_ERROR(models_.FindStored("m", 1, "0123"), kFailedPrecondition, "other weights");
  EXPECT_ERROR(models_.FindStored("m", 7, "0123"), kFailedPrecondition, "no file");

  // Another replica saw this one first.
  const std::string next = Must(FingerprintOfFiles(folder_.Write("m/3/model.npz", Weights(3)), {}));
  EXPECT_TRUE(HasWeights(*Must(models_.FindStored("m", 3, next)), 3));
}

TEST_F(Folder, FreesAReplacedModelItselfOnceNobodyUsesIt) {
  folder_.Write("m.npz", Weights(1));
  Start();
  auto user = Served();
  const std::weak_ptr<const Model> old = user->model;
  ASSERT_OK(models_.Unload("m"));
  for (int call = 0; call < 9; ++call) models_.FreeUnused();
  EXPECT_EQ(Must(models_.FindStored("m", 1, user->fingerprint)), user);
  user.reset();
  EXPECT_FALSE(old.expired());
  for (int call = 0; call < 9; ++call) models_.FreeUnused();
  EXPECT_TRUE(old.expired());
}

// Stored sessions hold fingerprints, so these must never change. The expected values were computed
// from the definition in docs/operations.md, with Python.
TEST_F(Folder, HasTheFingerprintsOfTheFirstRelease) {
  const fs::path file = folder_.Write("model.onnx", "graph");
  EXPECT_EQ(Must(FingerprintOfFiles(file, {})), "8322b6d4c5010dec");
  folder_.Write("model.json", "{ \"version\": 1 }\r\n");
  EXPECT_EQ(Must(FingerprintOfFiles(file, {})), "8322b6d4c5010dec");
  folder_.Write("model.json",
                R"({"columns": ["a"], "allow_zeros": ["w"], "reset_gate": "before"})");
  EXPECT_EQ(Must(FingerprintOfFiles(file, {})), "8322b6d4c5010dec");
  folder_.Write("model.json", R"({"reset_gate": "after"})");
  EXPECT_NE(Must(FingerprintOfFiles(file, {})), "8322b6d4c5010dec");
  folder_.Write("model.json", R"({"time_axis": {"y": 1, "x": 0} /* why */, "layers": [1e-05]})");
  EXPECT_EQ(Must(FingerprintOfFiles(file, {folder_.Write("b", "two"), folder_.Write("a", "one")})),
            "1ccc8990ce397f5d");
  EXPECT_EQ(
      FingerprintOfWeights(NamedTensors{{"w", Must(Create({1, 2}, {1, 2}))}}, ResetForm::kAfter),
      "4ac8589a1f1e78a6");
}

}  // namespace
}  // namespace gruve
