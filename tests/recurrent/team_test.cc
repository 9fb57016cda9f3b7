#include "gruve/kernels/onednn_matmul.h"
#include "gruve/tensor/thread_team.h"
#include "gruve/testing/instruction_sets.h"
#include "random_gru.h"

namespace gruve {
namespace {

void ExpectTheSameBitsOnAnyThreads(const RandomGru& gru, const GruLayer& layer,
                                   const GruPass& pass) {
  const GruPass alone = gru.Run(layer, pass);
  for (const int helpers : {1, 2, 4}) {
    ThreadTeam team(helpers);
    EXPECT_TRUE(HaveCloseResults(gru.Run(layer, pass, &team), alone, 0)) << helpers << " helpers";
  }
}

TEST(GruTeamTest, SplitsSequencesWithoutChangingABit) {
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    RandomViews random(seed);
    const RandomGru gru(random, {random.Int(60, 80), random.Int(60, 80),
                                 seed % 2 == 0 ? ResetForm::kAfter : ResetForm::kBefore});
    const int64_t rows = seed < 6 ? random.Int(2, 4) : random.Int(20, 60);
    ExpectTheSameBitsOnAnyThreads(gru,
                                  *gru.Pack({Engine::kFused, static_cast<Precision>(seed % 3)}),
                                  gru.AnyPass(rows, 200 / rows, random.Int(2, 3)));
  }
}

TEST(GruTeamTest, SplitsAWideLayerWithoutChangingABit) {
  for (int seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    RandomViews random(seed);
    GruCell cell = {random.Int(250, 270), random.Int(300, 340),
                    seed % 2 == 0 ? ResetForm::kAfter : ResetForm::kBefore};
    if (seed == 3 || seed == 4) cell.clip = 0.8F;
    const RandomGru gru(random, cell);
    const auto layer = gru.Pack({Engine::kFused, static_cast<Precision>(seed % 3)});
    ExpectTheSameBitsOnAnyThreads(gru, *layer, gru.DensePass(1, 70, 1));
    ExpectTheSameBitsOnAnyThreads(gru, *layer, gru.DensePass(18, 2, 1));
    ExpectTheSameBitsOnAnyThreads(gru, *layer, gru.AnyPass(3, 8, 2));
    EXPECT_TRUE(random.PaddingIsIntact());
  }
}

TEST(GruTeamTest, SweepsALoneSequenceInStagesWithoutChangingABit) {
  for (const int64_t units : {450, 512, 699}) {
    RandomViews random(units);
    const RandomGru gru(random, {3, units});
    OnEachInstructionSet([&] {
      for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16}) {
        const auto layer = gru.Pack({Engine::kFused, precision});
        ExpectTheSameBitsOnAnyThreads(gru, *layer, gru.DensePass(1, 9, 1));
      }
    });
  }
}

TEST(GruTeamTest, SplitsMatmulsWithoutChangingABit) {
  using Operands = OneDnnMatmul::Operands;
  RandomViews random(1);
  const GruCell cell = {64, 64};
  const RandomGru gru(random, cell);
  for (const Operands operands : {Operands::kFloat32, Operands::kNative}) {
    if (operands == Operands::kNative && !MultipliesNatively(Precision::kBFloat16)) continue;
    const auto layer = gru.PackMatmuls(16, operands);
    ASSERT_EQ(layer->EngineFor(3, 150), Engine::kOneDnn);
    ExpectTheSameBitsOnAnyThreads(gru, *layer, gru.AnyPass(150, 3, 1));
  }
}

}  // namespace
}  // namespace gruve
