#include "gruve/kernels/dot.h"

#include <cmath>

#include "gruve/kernels/quantize.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/instruction_sets.h"
#include "gruve/testing/random_views.h"

namespace gruve {
namespace {

// activation(a·b + bias) in float64, for `a` [...,K].
Tensor ExactProduct(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                    const Activation& activation = {}) {
  const int64_t depth = b.size(0);
  const int64_t columns = b.size(1);
  Shape sizes = a.shape();
  sizes.back() = columns;
  Tensor out = Must(Zeros(sizes));
  const Tensor left = Must(CopyOf(a));
  const Tensor right = Must(CopyOf(b.Transposed({1, 0})));
  for (int64_t i = 0; i < out.element_count(); ++i) {
    const float* row = left.data<float>() + i / columns * depth;
    const float* column = right.data<float>() + i % columns * depth;
    double sum = bias.IsDefined() ? *bias.At(i % columns).data<float>() : 0;
    for (int64_t k = 0; k < depth; ++k) sum += double{row[k]} * column[k];
    out.data<float>()[i] = static_cast<float>(ActivateExactly(activation, sum));
  }
  return out;
}

// Mostly small, and now and then past a block of the kernel.
int64_t ProductSize(RandomViews& random, int64_t large) {
  return random.OneIn(5) ? random.Int(large / 2, large) : random.Int(0, 20);
}

TEST(DotTest, MultipliesVectorsAndMatrices) {
  const Tensor vector = Must(Create({2}, {1, -2}));
  const Tensor matrix = Must(Create({2, 2}, {3, 4, 5, 7}));
  const auto product = [](const Tensor& a, const Tensor& b, const Shape& sizes) {
    Tensor out = Must(Ones(sizes));
    EXPECT_OK(Dot(a, b, out));
    return out;
  };
  EXPECT_TRUE(IsClose(product(vector, vector, {}), Must(Create({}, {5}))));
  EXPECT_TRUE(IsClose(product(matrix, vector, {2}), Must(Create({2}, {-5, -9}))));
  EXPECT_TRUE(IsClose(product(vector, matrix, {2}), Must(Create({2}, {-7, -10}))));
  EXPECT_TRUE(IsClose(product(matrix, matrix, {2, 2}), Must(Create({2, 2}, {29, 40, 50, 69}))));
}

TEST(DotTest, MatchesFloat64ForAnySizesAndStrides) {
  OnEachInstructionSet([] {
    for (int seed = 0; seed < 100; ++seed) {
      RandomViews random(seed);
      const Tensor a = random.Any({ProductSize(random, 90), ProductSize(random, 300)});
      const Tensor b = random.Any({a.size(1), ProductSize(random, 130)}, 0.2F);
      const Tensor out = random.Any({a.size(0), b.size(1)});
      ASSERT_OK(Dot(a, b, out));
      ASSERT_TRUE(IsClose(out, ExactProduct(a, b))) << "seed " << seed;
      ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
    }
  });
}

TEST(DotBufferedTest, MatchesFloat64ForAnySizesAndStrides) {
  OnEachInstructionSet([] {
    for (int seed = 0; seed < 200; ++seed) {
      RandomViews random(seed);
      const int64_t depth = ProductSize(random, 400);
      const int64_t columns = random.OneIn(3) ? 16 * random.Int(1, 8) : ProductSize(random, 130);
      const Tensor b = random.Any({depth, columns}, 0.2F);
      const Tensor bias = random.OneIn(2) ? random.Any({columns}) : Tensor();
      Shape sizes(random.Int(0, 3));
      for (int64_t& size : sizes) size = random.Int(1, sizes.size() == 1 ? 80 : 5);
      sizes.push_back(depth);
      const Tensor a = random.Any(sizes);
      sizes.back() = columns;
      const Tensor out = random.Any(sizes);
      const Activation activation = {static_cast<Activation::Kind>(random.Int(0, 3))};
      ASSERT_OK(DotBuffered(a, Must(PackedMatrix::Pack(b, bias)), out, activation));
      ASSERT_TRUE(IsClose(out, ExactProduct(a, b, bias, activation))) << "seed " << seed;
      ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
    }
  });
}

TEST(DotBufferedTest, GivesARowTheSameBitsInEveryTile) {
  OnEachInstructionSet([] {
    RandomViews random(1);
    const Tensor a = random.Rows({70, 259});
    for (const int64_t columns : {1, 16, 32, 41, 96, 150, 800}) {
      const Tensor b = random.Any({259, columns});
      const PackedMatrix matrix = Must(PackedMatrix::Pack(b));
      const Tensor all = Must(Zeros({70, columns}));
      ASSERT_OK(Dot(a, b, all));
      for (int64_t count = 1; count <= 17; ++count) {
        const Tensor some = Must(Zeros({count, columns}));
        ASSERT_OK(DotBuffered(a.Slice(0, 53, count), matrix, some));
        ASSERT_TRUE(IsClose(some, all.Slice(0, 53, count), 0)) << count << " by " << columns;
      }
    }
  });
}

TEST(DotBufferedTest, NarrowWeightsMatchFloat64OnTheRoundedMatrix) {
  for (int seed = 0; seed < 120; ++seed) {
    RandomViews random(seed);
    const bool int8 = seed % 3 != 0;
    const Precision precision = int8 ? Precision::kInt8 : Precision::kBFloat16;
    const Tensor a = random.Any({ProductSize(random, 80), ProductSize(random, 1100)});
    const Tensor b = random.Any({a.size(1), ProductSize(random, 130)}, 0.1F);
    const Tensor bias = random.Any({b.size(1)});
    const Tensor expected = ExactProduct(a, Must(RoundedTo(precision, b)), bias);
    OnEachInstructionSet([&] {
      const Tensor out = random.Any(expected.shape());
      ASSERT_OK(DotBuffered(a, Must(PackedMatrix::Pack(b, bias, precision)), out));
      EXPECT_TRUE(IsClose(out, expected, int8 ? 1e-4 : 1e-5)) << "seed " << seed;
    });
    ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
  }
}

TEST(DotBufferedTest, Int8ScalesEachRowAloneAndCannotOverflow) {
  constexpr int64_t kDepth = 1500;
  const Tensor column = Must(Create({7, 1}, {1, -3e30F, 1e-20F, 0, NAN, INFINITY, -2}));
  const Tensor a = Must(CopyOf(column.View(*column.dims().BroadcastTo({7, kDepth}))));
  const Tensor b = Must(Ones({kDepth, 1}));
  const Tensor expected = Must(Create({7, 1}, {1500, -4.5e33F, 1.5e-17F, 0, NAN, NAN, -3000}));
  OnEachInstructionSet([&] {
    const Tensor out = Must(Zeros({7, 1}));
    ASSERT_OK(DotBuffered(a, Must(PackedMatrix::Pack(b, {}, Precision::kInt8)), out));
    EXPECT_TRUE(IsClose(out, expected, 0, 1e-6));
  });
}

TEST(DotTest, NamesShapesThatDoNotFit) {
  const Tensor a = Must(Zeros({2, 3}));
  EXPECT_ERROR(Dot(a, a, a), kInvalidArgument, "float32 [2,3] by float32 [2,3]");
  EXPECT_ERROR(Dot(a, Must(Zeros({3})), {}), kInvalidArgument, "into undefined");
  EXPECT_ERROR(PackedMatrix::Pack(Must(Zeros({2, 3}, DataType::kInt64))), kInvalidArgument,
               "int64");
  EXPECT_ERROR(PackedMatrix::Pack(a, Must(Zeros({2}))), kInvalidArgument, "expected float32 [3]");
  EXPECT_ERROR(DotBuffered(a, Must(PackedMatrix::Pack(a)), a), kInvalidArgument, "[...,2]");
}

}  // namespace
}  // namespace gruve
