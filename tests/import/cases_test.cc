// The conformance cases, run in this process so that the sanitizers see them.

#include "gruve/import/import.h"
#include "gruve/import/json.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

class ConformanceCase : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED("cases/" + GetParam());
    const std::filesystem::path folder = SharedDir() / "cases" / GetParam();
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().stem() != "model" || FormatOf(entry.path()).empty()) continue;
      model_ = Must(ImportModel(entry.path()));
    }
    ASSERT_NE(model_, nullptr);
    about_ = Must(ParseJson(Must(ReadFile(folder / "case.json"))));
    inputs_ = Must(FromFile(folder / "input.npz"));
    expected_ = Must(FromFile(folder / "expected.npz"));
  }

  void ExpectOutput(const NamedTensors& outputs, const NamedTensor& expected) {
    const Tensor* got = FindTensor(outputs, expected.name);
    ASSERT_NE(got, nullptr) << expected.name;
    EXPECT_TRUE(IsClose(*got, expected.tensor, about_["atol"], about_["rtol"])) << expected.name;
  }

  std::shared_ptr<const Model> model_;
  Json about_;
  NamedTensors inputs_;
  NamedTensors expected_;
};

TEST_P(ConformanceCase, GivesTheExpectedValuesWholeAndInChunks) {
  const NamedTensors whole = RunWhole(*model_, inputs_);
  for (const NamedTensor& expected : expected_) ExpectOutput(whole, expected);
  if (!about_.contains("stream")) return;

  for (size_t index = 0; index < model_->inputs().size(); ++index) {
    EXPECT_EQ(model_->analysis().input_axes[index],
              about_["stream"].value(model_->inputs()[index].name, kNoTimeAxis));
  }
  for (const int64_t chunk : {1, 7, 1000}) {
    const NamedTensors streamed = RunInChunks(*model_, inputs_, chunk);
    for (const NamedTensor& expected : expected_) {
      if (about_["stream"].contains(expected.name)) ExpectOutput(streamed, expected);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, ConformanceCase, ::testing::ValuesIn(ListSharedCases("cases")));

}  // namespace
}  // namespace gruve
