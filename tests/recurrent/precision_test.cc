#include <bit>
#include <cmath>
#include <vector>

#include "gruve/kernels/onednn_matmul.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/instruction_sets.h"
#include "random_gru.h"

namespace gruve {
namespace {

using Operands = OneDnnMatmul::Operands;

// Past the size below which rounded weights are held as float32.
GruCell NarrowedCell(RandomViews& random) {
  return {.input_size = random.Int(30, random.OneIn(4) ? 600 : 60),
          .hidden_size = random.Int(42, 70),
          .reset = random.OneIn(2) ? ResetForm::kAfter : ResetForm::kBefore};
}

GruPass SmallPass(RandomViews& random, const RandomGru& gru) {
  const int64_t large = random.Int(0, 2);
  return gru.AnyPass(random.Int(1, large == 0 ? 80 : 3), random.Int(1, large == 1 ? 40 : 2), 1);
}

// The narrow type itself where the CPU has it, and on any CPU the same values as float32.
std::vector<Operands> OperandsToTest(Precision precision = Precision::kBFloat16) {
  if (!MultipliesNatively(precision)) return {Operands::kFloat32};
  return {Operands::kFloat32, Operands::kNative};
}

TEST(NarrowWeightsTest, MatchTheReferenceOnTheSameRoundedWeights) {
  for (int seed = 0; seed < 40; ++seed) {
    RandomViews random(seed);
    const RandomGru gru(random, NarrowedCell(random));
    const GruPass pass = SmallPass(random, gru);
    const bool int8 = seed % 2 == 0;
    const Precision precision = int8 ? Precision::kInt8 : Precision::kBFloat16;
    const GruPass expected = gru.Run({Engine::kReference, precision}, pass);
    OnEachInstructionSet([&] {
      EXPECT_TRUE(HaveCloseResults(gru.Run({Engine::kFused, precision}, pass), expected,
                                   int8 ? 1e-4 : 1e-5))
          << "seed " << seed;
    });
    ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
  }
}

// A lane holds two rows of bfloat16, so an odd size ends a run of rows within a lane.
TEST(NarrowWeightsTest, BFloat16WalksLayersOfOddSizes) {
  for (const int64_t units : {57, 97, 129, 257}) {
    RandomViews random(units);
    const RandomGru gru(random, {101, units});
    const GruPass pass = gru.DensePass(1, 9, 1);
    const GruPass expected = gru.Run({Engine::kReference, Precision::kBFloat16}, pass);
    OnEachInstructionSet([&] {
      EXPECT_TRUE(HaveCloseResults(gru.Run({Engine::kFused, Precision::kBFloat16}, pass), expected))
          << units << " units";
    });
  }
}

// On some CPUs, a lone sequence reads another copy of the weights than a batch does.
TEST(NarrowWeightsTest, BFloat16GivesASequenceTheSameBitsInAnyBatch) {
  for (const ResetForm reset : {ResetForm::kAfter, ResetForm::kBefore}) {
    for (const int64_t units : {48, 97, 128}) {
      RandomViews random(units);
      const RandomGru gru(random, {75, units, reset});
      const GruPass batch = gru.DensePass(9, 1, 1);
      GruPass alone = gru.DensePass(1, 1, 1);
      alone.input = batch.input.Slice(0, 0, 1);
      alone.initial_state = batch.initial_state.Slice(0, 0, 1);
      OnEachInstructionSet([&] {
        const auto layer = gru.Pack({Engine::kFused, Precision::kBFloat16});
        EXPECT_TRUE(
            IsClose(gru.Run(*layer, alone).output, gru.Run(*layer, batch).output.Slice(0, 0, 1), 0))
            << units;
      });
    }
  }
}

TEST(NarrowWeightsTest, TheErrorDoesNotGrowOver100000StreamedFrames) {
  constexpr int64_t kChunks = 100;
  RandomViews random(1);
  const RandomGru gru(random, {32, 48});
  const GruPass chunk = gru.DensePass(1, 1000, 1);
  for (const auto& [precision, bound] :
       {std::pair(Precision::kBFloat16, 1e-2), std::pair(Precision::kInt8, 2e-2)}) {
    const auto exact_layer = gru.Pack({Engine::kFused});
    const auto layer = gru.Pack({Engine::kFused, precision});
    GruPass exact = gru.Run(*exact_layer, chunk);
    GruPass narrow = gru.Run(*layer, chunk);
    EXPECT_TRUE(HaveCloseResults(narrow, exact, bound));
    Scratch scratch;
    for (int64_t i = 1; i < kChunks; ++i) {
      exact.input = narrow.input = Must(Random(chunk.input.shape(), i, -2, 2));
      exact.initial_state = exact.final_state;
      narrow.initial_state = narrow.final_state;
      ASSERT_OK(exact_layer->Run(exact, scratch));
      ASSERT_OK(layer->Run(narrow, scratch));
    }
    EXPECT_TRUE(HaveCloseResults(narrow, exact, bound));
    EXPECT_FALSE(HaveCloseResults(narrow, exact, bound / 100));
  }
}

TEST(OneDnnMatmulTest, StaysNearTheReference) {
  for (int seed = 0; seed < 24; ++seed) {
    RandomViews random(seed);
    GruCell cell = NarrowedCell(random);
    if (seed % 4 == 0) cell = {random.Int(1, 9), random.Int(1, 9), cell.reset};
    if (seed % 3 == 0) cell.clip = 0.7F;
    const RandomGru gru(random, cell);
    const GruPass pass = SmallPass(random, gru);
    const Precision precision = seed < 16 ? Precision::kBFloat16 : Precision::kInt8;
    const GruPass expected = gru.Run({Engine::kReference, precision}, pass);
    for (const Operands operands : OperandsToTest(precision)) {
      const auto layer = gru.PackMatmuls(0, operands, precision);
      ASSERT_EQ(layer->EngineFor(1, 1), Engine::kOneDnn) << "seed " << seed;
      ASSERT_TRUE(HaveCloseResults(gru.Run(*layer, pass), expected, seed < 16 ? 1e-2 : 3e-2))
          << "seed " << seed;
    }
    ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
  }
}

TEST(OneDnnMatmulTest, TakesOnlyPassesOfEnoughRows) {
  RandomViews random(2);
  const GruCell cell = {41, 50};
  const RandomGru gru(random, cell);
  const auto layer = gru.PackMatmuls(16, OperandsToTest().back());
  for (const int64_t rows : {15, 16, 130}) {
    const GruPass pass = gru.DensePass(rows, 2, 1);
    const GruPass fused = gru.Run({Engine::kFused, Precision::kBFloat16}, pass);
    const GruPass got = gru.Run(*layer, pass);
    EXPECT_EQ(layer->EngineFor(2, rows), rows < 16 ? Engine::kFused : Engine::kOneDnn);
    EXPECT_EQ(static_cast<bool>(HaveCloseResults(got, fused, 0)), rows < 16);
    EXPECT_TRUE(HaveCloseResults(got, fused, 1e-2));
  }
}

TEST(OneDnnMatmulTest, AutoTakesItForManySequencesOfAWideLayer) {
  for (const int64_t units : {95, 96, 150}) {
    RandomViews random(units);
    const RandomGru gru(random, {37, units, units == 96 ? ResetForm::kBefore : ResetForm::kAfter});
    const auto layer = gru.Pack({Engine::kAuto, Precision::kBFloat16});
    for (const int64_t rows : {15, 16, 70}) {
      SCOPED_TRACE(testing::Message() << rows << " rows of " << units << " units");
      const bool matmuls = MultipliesNatively(Precision::kBFloat16) && units >= 96 && rows >= 16;
      EXPECT_EQ(layer->EngineFor(2, rows), matmuls ? Engine::kOneDnn : Engine::kFused);
      const GruPass pass = gru.DensePass(rows, 2, 1);
      const GruPass got = gru.Run(*layer, pass);
      const GruPass fused = gru.Run({Engine::kFused, Precision::kBFloat16}, pass);
      EXPECT_EQ(static_cast<bool>(HaveCloseResults(got, fused, 0)), !matmuls);
      EXPECT_TRUE(HaveCloseResults(got, fused, 1e-2));
    }
  }
}

TEST(OneDnnMatmulTest, KeepsNanInItsSequence) {
  RandomViews random(4);
  const GruCell cell = {41, 50};
  const RandomGru gru(random, cell);
  for (const Precision precision : {Precision::kBFloat16, Precision::kInt8}) {
    const auto layer = gru.PackMatmuls(0, OperandsToTest(precision).back(), precision);
    const GruPass pass = gru.DensePass(20, 2, 1);
    const GruPass clean = gru.Run(*layer, pass);
    *pass.input.At(2).data<float>() = NAN;
    *pass.initial_state.At(3).data<float>() = INFINITY;
    const GruPass dirty = gru.Run(*layer, pass);
    EXPECT_TRUE(IsClose(dirty.output.Slice(0, 0, 2), clean.output.Slice(0, 0, 2), 0));
    EXPECT_TRUE(IsClose(dirty.output.Slice(0, 4, 16), clean.output.Slice(0, 4, 16), 0));
    EXPECT_TRUE(std::isnan(*dirty.final_state.At(2).data<float>()));
  }
}

TEST(OneDnnMatmulTest, LeavesTheLayerToTheFusedKernelWhereItCannotRun) {
  RandomViews random(3);
  const GruCell cell = {41, 50};
  const RandomGru gru(random, cell);
  // An infinite sum never agrees, on any CPU.
  *gru.weights().hidden[kResetGate].data<float>() = INFINITY;
  const GruPass pass = gru.DensePass(20, 1, 1);
  for (const Operands operands : {Operands::kFloat32, Operands::kNative}) {
    const auto layer = gru.PackMatmuls(0, operands);
    EXPECT_EQ(layer->EngineFor(1, 20), Engine::kFused);
    EXPECT_TRUE(HaveCloseResults(gru.Run(*layer, pass),
                                 gru.Run({Engine::kFused, Precision::kBFloat16}, pass), 0));
  }
}

TEST(OneDnnMatmulTest, TheCheckAtPackingFindsOneWrongWeight) {
  const std::array matrix = {Must(Random({70, 33}, 1, -1, 1))};
  const std::array bias = {Must(Random({33}, 2, -1, 1))};
  const auto pack = [&] { return Must(Panels::Pack(matrix, bias, Precision::kBFloat16)); };
  const auto matmul =
      Must(OneDnnMatmul::Create(matrix, bias, Precision::kBFloat16, OperandsToTest().back()));
  EXPECT_OK(CheckAgreement(*matmul, pack()));
  matrix[0].values<float>().back() += 0.02F;
  EXPECT_ERROR(CheckAgreement(*matmul, pack()), kInternal, "differs");
}

TEST(OneDnnMatmulTest, RoundsInputsToNearestEven) {
  const std::vector<std::pair<uint32_t, uint16_t>> cases = {
      {0x3f808000, 0x3f80}, {0x3f818000, 0x3f82}, {0xbf808001, 0xbf81}, {0x7f7fffff, 0x7f80},
      {0xff800000, 0xff80}, {0x7f800001, 0x7fc0}, {0xffffffff, 0xffff}};
  std::vector<float> values(5 * cases.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = std::bit_cast<float>(cases[i % cases.size()].first);
  }
  OnEachInstructionSet([&] {
    std::vector<BFloat16> got(values.size());
    RoundToBFloat16(values.data(), std::ssize(values), got.data());
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(got[i].bits, cases[i % cases.size()].second);
  });
}

}  // namespace
}  // namespace gruve
