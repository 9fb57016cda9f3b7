// The conformance cases and the field cases, run in this process so that the sanitizers see them.

#include <algorithm>
#include <cctype>
#include <cmath>
#include <tuple>

#include "gmock/gmock.h"
#include "gruve/graph/stream/owned_stream.h"
#include "gruve/import/import.h"
#include "gruve/import/json.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

// On a CPU with AVX2 and no VNNI, ONNX Runtime adds pairs of 8-bit products in 16 bits, which can
// saturate. This case's expected values were made there, and some are up to 0.081 from what ONNX
// defines, and from what ONNX Runtime gives on other CPUs. Only the rest can be compared here.
// tests/frameworks compares all of them with ONNX's reference implementation.
constexpr std::string_view kCaseWithSaturatedAnswers = "quantize-dynamic";

// The folder in SharedDir(), the case in it, and the engine.
using SharedCaseParam = std::tuple<std::string, std::string, Engine>;

class SharedCase : public ::testing::TestWithParam<SharedCaseParam> {
 protected:
  void SetUp() override {
    const auto& [group, name, engine] = GetParam();
    SKIP_WITHOUT_SHARED(group + "/" + name);
    folder_ = SharedDir() / group / name;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      if (entry.path().stem() != "model" || FormatOf(entry.path()).empty()) continue;
      model_ = Must(ImportModel(entry.path(), {.engine = engine}));
    }
    ASSERT_NE(model_, nullptr);
    about_ = Must(ParseJson(Must(ReadFile(folder_ / "case.json"))));
    inputs_ = Must(FromFile(folder_ / "input.npz"));
    expected_ = Must(FromFile(folder_ / "expected.npz"));
  }

  void ExpectOutput(const NamedTensors& outputs, const NamedTensor& expected) {
    const Tensor* got = FindTensor(outputs, expected.name);
    ASSERT_NE(got, nullptr) << expected.name;
    EXPECT_TRUE(IsClose(*got, expected.tensor, about_["atol"], about_["rtol"])) << expected.name;
  }

  void ExpectOutputsInChunks() {
    ASSERT_NE(model_->streamer(), nullptr) << model_->analysis().obstacle;
    for (size_t index = 0; index < model_->inputs().size(); ++index) {
      EXPECT_EQ(model_->analysis().input_axes[index],
                about_["stream"].value(model_->inputs()[index].name, kNoTimeAxis));
    }
    for (const int64_t chunk : {1, 7, 1000}) {
      const NamedTensors streamed = RunInChunks(*model_, inputs_, chunk);
      for (const NamedTensor& expected : expected_) {
        // An output without frames is the last step's, which answers for the whole sequence.
        if (about_["stream"].contains(expected.name) ||
            FindTensor(streamed, expected.name) != nullptr) {
          ExpectOutput(streamed, expected);
        }
      }
    }
  }

  void ExpectWindowsInChunks() {
    ASSERT_TRUE(model_->analysis().windows) << model_->analysis().obstacle;
    EXPECT_EQ(model_->analysis().windows->frames, about_["window"]);
    const NamedTensors inputs = Must(FromFile(folder_ / "long_input.npz"));
    const NamedTensors answers = Must(FromFile(folder_ / "long_expected.npz"));
    for (const int64_t chunk : {1, 7, 1000}) {
      const NamedTensors streamed = RunInChunks(*model_, inputs, chunk);
      for (const NamedTensor& expected : answers) ExpectOutput(streamed, expected);
    }
  }

  void ExpectCalls() {
    ASSERT_NE(model_->streamer(), nullptr) << model_->analysis().obstacle;
    const NamedTensors inputs = Must(FromFile(folder_ / "calls_input.npz"));
    const NamedTensors answers = Must(FromFile(folder_ / "calls_expected.npz"));
    OwnedStream session = Must(OwnedStream::Open(*model_, *model_->streamer()));
    Workspace workspace;
    for (int64_t call = 0; call < inputs[0].tensor.size(0); ++call) {
      NamedTensors step;
      for (const auto& [name, tensor] : inputs) step.push_back({name, tensor.At(call)});
      const NamedTensors outputs = Must(session.Step(step, workspace));
      for (const auto& [name, tensor] : answers) ExpectOutput(outputs, {name, tensor.At(call)});
    }
  }

  std::filesystem::path folder_;
  std::shared_ptr<const Model> model_;
  Json about_;
  NamedTensors inputs_;
  NamedTensors expected_;
};

TEST_P(SharedCase, GivesTheExpectedValuesWholeAndInChunks) {
  const bool is_refused = model_->streamer() == nullptr;
  if (about_.value("may_ask_for_state", false)) {
    if (!is_refused) return ExpectOutputsInChunks();
    EXPECT_THAT(model_->analysis().obstacle, ::testing::HasSubstr("\"state\""));
    return;
  }
  const NamedTensors whole = RunWhole(*model_, inputs_);
  if (std::get<1>(GetParam()) == kCaseWithSaturatedAnswers) {
    ASSERT_TRUE(IsClose(whole[0].tensor, expected_[0].tensor, 0.09));
    const std::span<const float> got = whole[0].tensor.values<const float>();
    const std::span<const float> expected = expected_[0].tensor.values<const float>();
    size_t equal = 0;
    for (size_t i = 0; i < got.size(); ++i) equal += std::abs(got[i] - expected[i]) < 1e-5F ? 1 : 0;
    EXPECT_GT(equal, got.size() / 2);
    return;
  }
  for (const NamedTensor& expected : expected_) ExpectOutput(whole, expected);

  if (about_.contains("stream")) ExpectOutputsInChunks();
  if (about_.contains("window")) ExpectWindowsInChunks();
  if (about_.value("calls", false)) ExpectCalls();
}

std::string SharedCaseName(const ::testing::TestParamInfo<SharedCaseParam>& info) {
  const auto& [group, name, engine] = info.param;
  std::string text = absl::StrCat(name, "_", EngineName(engine));
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return text;
}

INSTANTIATE_TEST_SUITE_P(Conformance, SharedCase,
                         ::testing::Combine(::testing::Values("cases"),
                                            ::testing::ValuesIn(ListSharedCases("cases")),
                                            ::testing::Values(Engine::kAuto)),
                         SharedCaseName);

INSTANTIATE_TEST_SUITE_P(Field, SharedCase,
                         ::testing::Combine(::testing::Values("field-cases"),
                                            ::testing::ValuesIn(ListSharedCases("field-cases")),
                                            ::testing::Values(Engine::kFused, Engine::kOneDnn,
                                                              Engine::kReference)),
                         SharedCaseName);

}  // namespace
}  // namespace gruve
