// Published models below float32.

#include <algorithm>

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
    EXPECT_GT(model->precision_error().value_or(0), 0);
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

}  // namespace
}  // namespace gruve
