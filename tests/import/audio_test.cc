// Audio models in this process, where the sanitizers see them. tests/audio has the rest.

#include <map>
#include <random>

#include "gruve/graph/stream/owned_stream.h"
#include "gruve/import/import.h"
#include "gruve/tensor/join.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

// Returns the chain of examples/audio, on the published files.
std::shared_ptr<const Model> LoadCallChain(const TempDir& folder) {
  namespace fs = std::filesystem;
  const fs::path cases = fs::absolute(SharedDir() / "audio-cases");
  fs::create_symlink(cases / "gtcrn/model.onnx", folder.path() / "gtcrn.onnx");
  fs::create_symlink(cases / "silero/model.onnx", folder.path() / "silero_vad.onnx");
  fs::copy(SourceDir() / "examples/audio/call/chain.json", folder.path());
  return Must(ImportModel(folder.path() / "chain.json", {.engine = Engine::kFused}));
}

TEST(AudioModel, GivesTheSameBitsInAnyPacketsAtAnyRate) {
  SKIP_WITHOUT_SHARED("audio-cases/gtcrn");
  const TempDir folder;
  const auto model = LoadCallChain(folder);
  Workspace workspace;
  std::mt19937 random(1);
  for (const int64_t rate : {8000, 16000, 22051, 48000}) {
    const NamedTensor stated = {"sample_rate", Must(CreateInts({}, {rate}))};
    const Tensor signal = Must(Random({1, rate / 9}, rate, -1, 1));
    const NamedTensors whole =
        Must(model->Infer(NamedTensors{{"audio", signal}, stated}, workspace));
    EXPECT_EQ(whole[0].tensor.shape(), signal.shape());

    OwnedStream session = Must(OwnedStream::Open(*model, *model->streamer(), {&stated, 1}));
    std::map<std::string, std::vector<Tensor>> parts;
    for (int64_t start = 0, count = 0; start < signal.size(1); start += count) {
      count = std::min<int64_t>(1 + random() % 400, signal.size(1) - start);
      const NamedTensors packet = {{"audio", signal.Slice(1, start, count)}};
      for (auto& [name, tensor] :
           Must(session.Step(packet, workspace, start + count == signal.size(1)))) {
        parts[name].push_back(tensor);
      }
    }
    for (const auto& [name, tensor] : whole) {
      EXPECT_EQ(Must(Concatenate(parts[name], name == "audio" ? 1 : 0)).bytes(), tensor.bytes());
    }
  }
}

TEST(AudioModel, SurvivesAStateWhoseCountsDisagree) {
  SKIP_WITHOUT_SHARED("audio-cases/gtcrn");
  const TempDir folder;
  const auto model = LoadCallChain(folder);
  Workspace workspace;
  for (const char* piece :
       {"gtcrn.audio_samples", "speech.audio_samples", "output_audio_samples"}) {
    for (const int64_t count : {int64_t{300}, int64_t{1} << 45, INT64_MAX, int64_t{-1}}) {
      const NamedTensors state = {{"sample_rate", Must(CreateInts({}, {47999}))},
                                  {piece, Must(CreateInts({}, {count}))}};
      OwnedStream session = Must(OwnedStream::Open(*model, *model->streamer(), state));
      const absl::Status status =
          session.Step(NamedTensors{{"audio", Must(Zeros({1, 900}))}}, workspace, true).status();
      EXPECT_TRUE(status.ok() ? count > 0 && count < INT64_MAX : absl::IsInvalidArgument(status));
    }
  }
}

}  // namespace
}  // namespace gruve
