#include "gruve/tensor/precision.h"

#include <cmath>
#include <limits>

#include "gruve/kernels/quantize.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

TEST(PrecisionTest, ParsesItsNames) {
  EXPECT_EQ(Must(ParsePrecision("f32")), Precision::kFloat32);
  EXPECT_EQ(Must(ParsePrecision("bf16")), Precision::kBFloat16);
  EXPECT_EQ(Must(ParsePrecision("int8")), Precision::kInt8);
  EXPECT_STREQ(PrecisionName(Precision::kInt8), "int8");
  EXPECT_ERROR(ParsePrecision("fp16"), kInvalidArgument, "\"fp16\", expected f32, bf16 or int8");
}

TEST(PrecisionTest, Int8GivesEachColumnItsOwnScale) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const Tensor matrix = Must(Create({3, 4}, {-254, 0.127F, 0, 1,          //
                                             6.9F, 0.0506F, 0, INFINITY,  //
                                             0.9F, -0.0014F, 0, 2}));
  const Tensor expected = Must(Create({3, 4}, {-254, 0.127F, 0, kNan,  //
                                               6, 0.051F, 0, kNan,     //
                                               0, -0.001F, 0, kNan}));
  EXPECT_TRUE(IsClose(Must(RoundedTo(Precision::kInt8, matrix)), expected, 0, 1e-6));
}

}  // namespace
}  // namespace gruve
