// Published models below float32.

#include <algorithm>
#include <cmath>

#include "gruve/import/import.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/file.h"
#include "gruve/testing/paths.h"

namespace gruve {
namespace {

TEST(Precision, ChangesAtMostOnePredictionOfPoseFall) {
  SKIP_WITHOUT_SHARED("cases");
  const std::filesystem::path folder = SharedDir() / "cases" / "real-pose-fall";
  const NamedTensors inputs = Must(FromFile(folder / "input.npz"));
  const Tensor expected = Must(FromFile(folder / "expected.npz"))[0].tensor;
  const auto predicted = [](const Tensor& scores, int64_t row) {
    const std::span<float> own = scores.At(row).values<float>();
    return std::ranges::max_element(own) - own.begin();
  };
  EXPECT_FALSE(Must(ImportModel(folder / "model.onnx"))->precision_error().has_value());
  for (const Precision precision : {Precision::kBFloat16, Precision::kInt8}) {
    SCOPED_TRACE(PrecisionName(precision));
    const auto model = Must(ImportModel(folder / "model.onnx", {.precision = precision}));
    const Tensor got = RunWhole(*model, inputs)[0].tensor;
    int changed = 0;
    for (int64_t row = 0; row < got.size(0); ++row)
      changed += predicted(got, row) != predicted(expected, row) ? 1 : 0;
    EXPECT_LE(changed, 1);
    EXPECT_GT(model->precision_error().value_or(0), 1e-4);
    EXPECT_LT(model->precision_error().value_or(1), 0.05);
  }
}

TEST(Precision, KeepsAModelStreaming) {
  SKIP_WITHOUT_SHARED("cases");
  const std::filesystem::path folder = SharedDir() / "cases" / "real-nsnet2";
  const NamedTensors inputs = Must(FromFile(folder / "input.npz"));
  for (const Precision precision : {Precision::kBFloat16, Precision::kInt8}) {
    const auto model = Must(ImportModel(folder / "model.onnx", {.precision = precision}));
    ASSERT_NE(model->streamer(), nullptr);
    EXPECT_TRUE(IsClose(RunInChunks(*model, inputs, 3)[0].tensor,
                        RunWhole(*model, inputs)[0].tensor, 0.02, 0.02));
  }
}

TEST(Precision, ReportsAnErrorLikeThatOfRealInput) {
  SKIP_WITHOUT_SHARED("cases");
  const std::filesystem::path folder = SharedDir() / "cases" / "real-nsnet2";
  const auto model = Must(ImportModel(folder / "model.onnx", {.precision = Precision::kInt8}));
  const NamedTensors expected = Must(FromFile(folder / "expected.npz"));
  const Tensor& wanted = *FindTensor(expected, "output");
  const Tensor got = RunWhole(*model, Must(FromFile(folder / "input.npz")))[0].tensor;
  float largest = 0;
  for (const float value : wanted.values<const float>())
    largest = std::max(largest, std::abs(value));
  EXPECT_TRUE(IsClose(got, wanted, 0.04 * largest, 0));
  EXPECT_GT(model->precision_error().value_or(0), 0.01);
  EXPECT_LT(model->precision_error().value_or(1), 0.1);
}

}  // namespace
}  // namespace gruve
