// The engines of the LSTM and the simple RNN, against the reference engine.

#include <cmath>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/thread_team.h"
#include "gruve/testing/instruction_sets.h"
#include "random_cell.h"

namespace gruve {
namespace {

class CellFormTest : public ::testing::TestWithParam<CellForm> {
 protected:
  // The standard LSTM has the most kernels.
  static int Cases(int count) { return GetParam() == CellForm::kLstm ? 4 * count : count; }
  static bool OneDnnHasIt() {
    return GetParam() != CellForm::kCoupledLstm && GetParam() != CellForm::kLstmWithEveryOption &&
           GetParam() != CellForm::kClippedRnn;
  }
};

// Makes one size large at a time, past the tiles, groups and buckets, so that a case stays quick.
TEST_P(CellFormTest, FusedAndOneDnnMatchTheReference) {
  for (int seed = 0; seed < Cases(15); ++seed) {
    SCOPED_TRACE(seed);
    RandomViews random(seed);
    const int large = seed % 5;
    const int64_t input_size = random.Int(1, large == 0 ? 300 : 20);
    const RandomCell cell(random, GetParam(), input_size, random.Int(1, large == 1 ? 150 : 36));
    const CellPass pass = cell.AnyPass(random.Int(1, large == 2 ? 70 : 3),
                                       random.Int(1, large == 3 ? 90 : 5), random.Int(1, 3));
    const CellPass expected = cell.Run({Engine::kReference}, pass);
    OnEachInstructionSet(
        [&] { EXPECT_TRUE(HaveCloseResults(cell.Run({Engine::kFused}, pass), expected)); });
    const auto onednn = cell.Pack({Engine::kOneDnn});
    EXPECT_EQ(onednn->EngineFor(1, 1), OneDnnHasIt() ? Engine::kOneDnn : Engine::kFused);
    EXPECT_TRUE(HaveCloseResults(cell.Run(*onednn, pass), expected));
    ASSERT_TRUE(random.PaddingIsIntact());
  }
}

TEST_P(CellFormTest, NarrowWeightsMatchTheReferenceOnTheSameRoundedWeights) {
  for (int seed = 0; seed < Cases(4); ++seed) {
    SCOPED_TRACE(seed);
    RandomViews random(seed);
    // Past the size below which rounded weights are held as float32.
    const int64_t input_size = random.Int(70, 90);
    const RandomCell cell(random, GetParam(), input_size, random.Int(65, 80));
    const CellPass pass = seed & 2 ? cell.AnyPass(1, 9, 1) : cell.AnyPass(random.Int(2, 18), 2, 1);
    const bool int8 = seed % 2 == 0;
    const Precision precision = int8 ? Precision::kInt8 : Precision::kBFloat16;
    const CellPass expected = cell.Run({Engine::kReference, precision}, pass);
    OnEachInstructionSet([&] {
      const CellPass got = cell.Run({Engine::kFused, precision}, pass);
      EXPECT_TRUE(HaveCloseResults(got, expected, int8 ? 2e-4 : 1e-5));
    });
    using enum OneDnnMatmul::Operands;
    const auto matmuls = Must(PackMatmulLayer(cell.definition(), precision, 0,
                                              MultipliesNatively(precision) ? kNative : kFloat32));
    EXPECT_EQ(matmuls->EngineFor(1, 1), Engine::kOneDnn);
    EXPECT_TRUE(HaveCloseResults(cell.Run(*matmuls, pass), expected, int8 ? 5e-2 : 2e-2));
    ASSERT_TRUE(random.PaddingIsIntact());
  }
}

// The parts update their states in place, as a stream may.
TEST_P(CellFormTest, FusedGivesTheSameBitsInAnyBatchAndAnyChunks) {
  constexpr int64_t kFrames = 6;
  for (int seed = 0; seed < Cases(3); ++seed) {
    SCOPED_TRACE(seed);
    RandomViews random(seed);
    // With whole vectors of units, the engine works in the caller's states.
    const int64_t units = seed % 2 == 0 ? 16 * random.Int(1, 6) : random.Int(1, 100);
    const RandomCell cell(random, GetParam(), random.Int(1, 120), units);
    const CellPass dense = cell.DensePass(random.Int(45, 70), kFrames, 1);
    OnEachInstructionSet([&] {
      const auto layer = cell.Pack({Engine::kFused, static_cast<Precision>(seed % 3)});
      const CellPass whole = cell.Run(*layer, dense);
      Scratch scratch;
      for (int64_t row = 0, rows = 1; row + rows <= dense.input.size(0); row += rows++) {
        const CellPass expected = whole.Rows(row, rows);
        const Tensor output = Must(Zeros(expected.output.shape()));
        CellPass part = expected;
        part.initial_state = part.final_state = Must(CopyOf(part.initial_state));
        if (part.final_cell.IsDefined()) {
          part.initial_cell = part.final_cell = Must(CopyOf(part.initial_cell));
        }
        for (int64_t frame = 0; frame < kFrames; frame += part.input.size(1)) {
          const int64_t frames = random.Int(1, kFrames - frame);
          part.input = expected.input.Slice(1, frame, frames);
          part.output = output.Slice(1, frame, frames);
          ASSERT_OK(layer->Run(part.View(), scratch));
        }
        part.output = output;
        ASSERT_TRUE(HaveCloseResults(part, expected, 0)) << rows << " rows";
      }
      for (const int64_t frames : {1, 4, 5}) {
        const CellPass alone = cell.Run(*layer, cell.DensePass(3, frames, 1)).Rows(1, 1);
        EXPECT_TRUE(HaveCloseResults(cell.Run(*layer, alone), alone, 0)) << frames << " frames";
      }
    });
  }
}

TEST_P(CellFormTest, KeepsNanInItsSequence) {
  RandomViews random(1);
  const RandomCell cell(random, GetParam(), 5, 19);
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn}) {
    const auto layer = cell.Pack({engine});
    const CellPass pass = cell.DensePass(70, 3, 1);
    const CellPass clean = cell.Run(*layer, pass);
    *pass.input.At(2).data<float>() = NAN;
    const CellPass dirty = cell.Run(*layer, pass);
    EXPECT_TRUE(HaveCloseResults(dirty.Rows(0, 2), clean.Rows(0, 2), 0));
    EXPECT_TRUE(HaveCloseResults(dirty.Rows(3, 67), clean.Rows(3, 67), 0));
    if (engine == Engine::kFused) {
      EXPECT_TRUE(std::isnan(*dirty.final_state.At(2).data<float>()));
    }
  }
}

TEST_P(CellFormTest, AnEmptyPassOnlyCopiesTheStates) {
  RandomViews random(2);
  const RandomCell cell(random, GetParam(), 3, 16);
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn, Engine::kReference}) {
    for (CellPass pass :
         {cell.DensePass(2, 0, 3), cell.DensePass(0, 2, 3), cell.DensePass(2, 3, 0)}) {
      pass.final_state = pass.initial_state;
      pass.final_cell = pass.initial_cell;
      EXPECT_TRUE(HaveCloseResults(cell.Run({engine}, pass), pass, 0));
    }
  }
}

std::string CellFormName(const ::testing::TestParamInfo<CellForm>& info) {
  constexpr std::array<const char*, kCellFormCount> kNames = {
      "Lstm", "PeepholeLstm", "ProjectedLstm", "CoupledLstm", "LstmWithEveryOption",
      "Rnn",  "ReluRnn",      "ClippedRnn"};
  return kNames.at(static_cast<size_t>(info.param));
}

INSTANTIATE_TEST_SUITE_P(EachCell, CellFormTest,
                         ::testing::Values(CellForm::kLstm, CellForm::kPeepholeLstm,
                                           CellForm::kProjectedLstm, CellForm::kCoupledLstm,
                                           CellForm::kLstmWithEveryOption, CellForm::kRnn,
                                           CellForm::kReluRnn, CellForm::kClippedRnn),
                         CellFormName);

// The layers are wide enough for threads to take slices of their units.
TEST(CellTeamTest, SplitsALayerWithoutChangingABit) {
  int seed = 0;
  for (const auto& [form, precision] :
       {std::pair(CellForm::kLstm, Precision::kFloat32),
        std::pair(CellForm::kLstm, Precision::kInt8),
        std::pair(CellForm::kLstmWithEveryOption, Precision::kFloat32),
        std::pair(CellForm::kRnn, Precision::kBFloat16)}) {
    SCOPED_TRACE(++seed);
    RandomViews random(seed);
    const RandomCell cell(random, form, 200, form == CellForm::kRnn ? 610 : 330);
    const auto layer = cell.Pack({Engine::kFused, precision});
    const CellPass lone = cell.DensePass(1, 5, 1);
    if (precision == Precision::kFloat32) {
      EXPECT_TRUE(HaveCloseResults(cell.Run(*layer, lone), cell.Run({Engine::kReference}, lone)));
    }
    for (const CellPass& pass : {lone, cell.AnyPass(3, 4, 2), cell.AnyPass(70, 2, 1)}) {
      const CellPass alone = cell.Run(*layer, pass);
      for (const int helpers : {1, 3}) {
        ThreadTeam team(helpers);
        EXPECT_TRUE(HaveCloseResults(cell.Run(*layer, pass, &team), alone, 0)) << helpers;
      }
    }
    EXPECT_TRUE(random.PaddingIsIntact());
  }
}

TEST(OneDnnLstmTest, ServesMoreShapesThanItKeepsWeightLayouts) {
  for (const CellForm form : {CellForm::kPeepholeLstm, CellForm::kProjectedLstm, CellForm::kRnn}) {
    RandomViews random(4);
    const RandomCell cell(random, form, 9, 33);
    const auto layer = cell.Pack({Engine::kOneDnn});
    for (const int64_t rows : {64, 1, 17, 2, 50, 3, 30, 8, 40}) {
      const CellPass pass = cell.DensePass(rows, 2, 1);
      EXPECT_TRUE(HaveCloseResults(cell.Run(*layer, pass), cell.Run({Engine::kReference}, pass)));
    }
  }
}

TEST(CheckPassTest, NamesACellStateThatDoesNotFit) {
  RandomViews random(1);
  const RandomCell cell(random, CellForm::kLstm, 3, 5);
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn, Engine::kReference}) {
    const auto layer = cell.Pack({engine});
    Scratch scratch;
    CellPass pass = cell.DensePass(1, 4, 2);
    pass.final_cell = {};
    EXPECT_ERROR(layer->Run(pass.View(), scratch), kInvalidArgument, "an LSTM's final cell state");
    pass.initial_cell = Must(Zeros({1, 2, 4}));
    EXPECT_ERROR(layer->Run(pass.View(), scratch), kInvalidArgument, "expected float32 [1,2,5]");
  }
}

}  // namespace
}  // namespace gruve
