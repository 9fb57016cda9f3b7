// Which zeros in a tensor are taken for an unfinished copy, and which for the model's own.

#include "gruve/import/partial_copy.h"

#include <algorithm>
#include <random>

#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

class UnwrittenTest : public ::testing::Test {
 protected:
  // Starts a tensor of random values.
  void Fill(const Shape& shape) { tensor_ = Must(Random(shape, random_())); }

  void Zero(int64_t begin, int64_t end) {
    std::fill(tensor_.data<float>() + begin, tensor_.data<float>() + end, 0.0F);
  }
  void ZeroFrom(int64_t begin) { Zero(begin, tensor_.element_count()); }

  // Sets each group of `size` values to zero, with probability `share`.
  void PruneGroups(int64_t size, double share) {
    for (int64_t begin = 0; begin < tensor_.element_count(); begin += size) {
      if (std::bernoulli_distribution(share)(random_)) Zero(begin, begin + size);
    }
  }

  bool IsAccepted(uint64_t offset = 0, bool is_last = true, bool is_weight = true) const {
    return PartialCopyCheck()
        .Check({"w", tensor_.shape(), tensor_.bytes(), is_weight, offset, is_last})
        .ok();
  }

  std::mt19937 random_{1};
  Tensor tensor_;
};

TEST_F(UnwrittenTest, RefusesACopyThatStopsAtAnyBlock) {
  for (const Shape& shape : std::vector<Shape>{{1, 192, 64}, {300, 50}, {64, 40, 3}, {5000}}) {
    for (const double pruned : {0.0, 0.5}) {
      Fill(shape);
      PruneGroups(1, pruned);
      for (int64_t block = tensor_.element_count() / 1024 - 1; block >= 0; --block) {
        ZeroFrom(block * 1024);
        EXPECT_FALSE(IsAccepted()) << ShapeToString(shape) << " at block " << block;
      }
    }
  }
}

TEST_F(UnwrittenTest, RefusesACopyThatStopsInsideARow) {
  Fill({100, 50});
  ZeroFrom(4990);
  EXPECT_FALSE(IsAccepted(/*offset=*/8));
}

TEST_F(UnwrittenTest, RefusesAMissingPartOfAParallelDownload) {
  Fill({300, 50});
  Zero(2048, 4096);
  EXPECT_FALSE(IsAccepted(0, /*is_last=*/false));
  // Whole rows are told from pruned ones only by where they end.
  Fill({256, 64});
  Zero(2048, 4096);
  EXPECT_TRUE(IsAccepted(0, /*is_last=*/false));
  EXPECT_FALSE(IsAccepted((1 << 20) - 4096 * sizeof(float), /*is_last=*/false));
}

TEST_F(UnwrittenTest, AcceptsZeroBiasesAndStates) {
  Fill({2, 1, 2048});
  ZeroFrom(0);
  EXPECT_TRUE(IsAccepted(0, /*is_last=*/true, /*is_weight=*/false));
  // A GRU's bias, from a framework that has none on the recurrent side.
  Fill({1, 6 * 1024});
  ZeroFrom(3 * 1024);
  EXPECT_TRUE(IsAccepted(0, /*is_last=*/true, /*is_weight=*/false));
}

TEST_F(UnwrittenTest, AcceptsThePaddingRowsOfAnEmbedding) {
  Fill({20, 1024});
  Zero(0, 1024);
  ZeroFrom(19 * 1024);
  EXPECT_TRUE(IsAccepted());
  Fill({1024, 50});
  ZeroFrom(1000 * 50);
  EXPECT_TRUE(IsAccepted());
}

TEST_F(UnwrittenTest, AcceptsPrunedWeights) {
  for (int trial = 0; trial < 20; ++trial) {
    for (const double share : {0.3, 0.6, 0.9}) {
      for (const int64_t group : {1, 4, 160}) {
        Fill({96, 160});
        PruneGroups(group, share);
        EXPECT_TRUE(IsAccepted(/*offset=*/8)) << share << " in groups of " << group;
        // Pruning a unit of the layer before takes a column out too.
        for (int64_t row = 1; row <= 96; ++row) Zero(row * 160 - 20, row * 160);
        EXPECT_TRUE(IsAccepted(/*offset=*/8)) << share << " in groups of " << group;
      }
    }
  }
}

}  // namespace
}  // namespace gruve
