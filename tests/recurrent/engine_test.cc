#include "gruve/gru/engine.h"

#include <cmath>
#include <iostream>
#include <limits>
#include <thread>
#include <vector>

#include "gruve/kernels/dot_kernel.h"
#include "gruve/kernels/onednn_matmul.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/instruction_sets.h"
#include "random_gru.h"

namespace gruve {
namespace {

using Kind = Activation::Kind;
constexpr std::array kResetForms = {ResetForm::kAfter, ResetForm::kBefore};

// Makes one size large at a time, past the tiles, groups and buckets, so that a case stays quick.
void ExpectMatchesReference(const EngineOptions& options, int cases) {
  for (int seed = 0; seed < cases; ++seed) {
    RandomViews random(seed);
    const int64_t large = random.Int(0, 5);
    const RandomGru gru(random, {.input_size = random.Int(1, large == 0 ? 300 : 20),
                                 .hidden_size = random.Int(1, large == 1 ? 150 : 36),
                                 .reset = kResetForms[seed % 2]});
    const GruPass pass = gru.AnyPass(random.Int(1, large == 2 ? 70 : 3),
                                     random.Int(1, large == 3 ? 140 : 6), random.Int(1, 3));
    const auto layer = gru.Pack(options);
    ASSERT_EQ(layer->EngineFor(1, 1), options.engine);
    const GruPass expected = gru.Run({Engine::kReference, options.precision}, pass);
    ASSERT_TRUE(HaveCloseResults(gru.Run(*layer, pass), expected)) << "seed " << seed;
    ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
  }
}

GruPass RowOf(const GruPass& dense, int64_t row) {
  return {.input = dense.input.Slice(0, row, 1),
          .initial_state = dense.initial_state.Slice(0, row, 1),
          .output = dense.output.Slice(0, row, 1),
          .final_state = dense.final_state.Slice(0, row, 1)};
}

// An engine's results for the other sequences, when one has NaN and infinity.
void ExpectNanStaysInItsSequence(Engine engine) {
  for (const ResetForm reset : kResetForms) {
    RandomViews random(1);
    const RandomGru gru(random, {5, 19, reset});
    const GruPass pass = gru.DensePass(70, 3, 1);
    const GruPass clean = gru.Run({engine}, pass);
    *pass.input.At(2).data<float>() = std::numeric_limits<float>::quiet_NaN();
    *pass.initial_state.At(3).data<float>() = std::numeric_limits<float>::infinity();
    const GruPass dirty = gru.Run({engine}, pass);
    EXPECT_TRUE(IsClose(dirty.output.Slice(0, 0, 2), clean.output.Slice(0, 0, 2), 0));
    EXPECT_TRUE(IsClose(dirty.output.Slice(0, 4, 66), clean.output.Slice(0, 4, 66), 0));
    if (engine == Engine::kFused) {
      EXPECT_TRUE(std::isnan(*dirty.final_state.At(2).data<float>()));
    }
  }
}

TEST(FusedEngineTest, MatchesTheReference) {
  OnEachInstructionSet([] { ExpectMatchesReference({Engine::kFused}, 150); });
}

TEST(FusedEngineTest, MatchesTheReferenceOnWeightsRoundedToBFloat16) {
  OnEachInstructionSet([] { ExpectMatchesReference({Engine::kFused, Precision::kBFloat16}, 80); });
}

TEST(FusedEngineTest, TinyCellsMatchTheReferenceAndTheirOwnLoneRows) {
  OnEachInstructionSet([] {
    for (int seed = 0; seed < 60; ++seed) {
      RandomViews random(seed);
      const RandomGru gru(random, {random.Int(1, 13), 1 + seed % 8});
      const auto layer = gru.Pack({Engine::kFused});
      const GruPass pass = gru.AnyPass(random.Int(2, 40), random.Int(1, 7), random.Int(1, 3));
      ASSERT_TRUE(HaveCloseResults(gru.Run(*layer, pass), gru.Run({Engine::kReference}, pass)))
          << "seed " << seed;
      const GruPass alone = RowOf(gru.Run(*layer, gru.DensePass(19, 3, 1)), seed % 19);
      ASSERT_TRUE(HaveCloseResults(gru.Run(*layer, alone), alone, 0)) << "seed " << seed;
      ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
    }
  });
}

// One sequence carries half of each step's sums over from the step before.
TEST(FusedEngineTest, ALoneSequenceMatchesTheReferenceAndItsRowOfABatch) {
  for (int seed = 0; seed < 16; ++seed) {
    RandomViews random(seed);
    const RandomGru gru(random,
                        {random.Int(1, 9), seed < 4 ? 64 + 16 * seed : random.Int(50, 130)});
    const GruPass any = gru.AnyPass(1, random.Int(2, 70), 1);
    const Precision precision = seed % 2 == 0 ? Precision::kFloat32 : Precision::kBFloat16;
    const GruPass expected = gru.Run({Engine::kReference, precision}, any);
    OnEachInstructionSet([&] {
      const auto layer = gru.Pack({Engine::kFused, precision});
      EXPECT_TRUE(HaveCloseResults(gru.Run(*layer, any), expected)) << "seed " << seed;
      for (const int64_t frames : {1, 4, 5}) {
        const GruPass alone = RowOf(gru.Run(*layer, gru.DensePass(2 + seed, frames, 1)), 1);
        EXPECT_TRUE(HaveCloseResults(gru.Run(*layer, alone), alone, 0)) << "seed " << seed;
      }
    });
    ASSERT_TRUE(random.PaddingIsIntact()) << "seed " << seed;
  }
}

// With whole vectors of units, the engine works in the caller's states.
TEST(FusedEngineTest, NeedsNoPaddingAndMayUpdateAStateInPlace) {
  for (int seed = 0; seed < 40; ++seed) {
    RandomViews random(seed);
    const RandomGru gru(random, {5, 16 * random.Int(1, 4), kResetForms[seed % 2]});
    GruPass pass = gru.AnyPass(random.Int(1, 6), random.Int(1, 5), 2);
    const GruPass expected = gru.Run({Engine::kReference}, pass);
    const auto layer = gru.Pack({Engine::kFused});
    ASSERT_TRUE(HaveCloseResults(gru.Run(*layer, pass), expected)) << "seed " << seed;
    if (!pass.initial_state.IsDefined()) continue;
    pass.initial_state = pass.final_state = Must(CopyOf(pass.initial_state));
    Scratch scratch;
    ASSERT_OK(layer->Run(pass, scratch));
    ASSERT_TRUE(HaveCloseResults(pass, expected)) << "seed " << seed;
  }
}

TEST(FusedEngineTest, MatchesTheReferenceOnAWideLayer) {
  RandomViews random(2);
  const RandomGru gru(random, {263, 270});
  const GruPass pass = gru.DensePass(11, 2, 1);
  for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16}) {
    const GruPass expected = gru.Run({Engine::kReference, precision}, pass);
    OnEachInstructionSet([&] {
      EXPECT_TRUE(HaveCloseResults(gru.Run({Engine::kFused, precision}, pass), expected));
    });
  }
}

TEST(FusedEngineTest, BFloat16StaysNearFloat32) {
  RandomViews random(3);
  const RandomGru gru(random, {64, 64});
  const GruPass pass = gru.DensePass(2, 200, 1);
  const GruPass exact = gru.Run({Engine::kReference}, pass);
  const GruPass half = gru.Run({Engine::kFused, Precision::kBFloat16}, pass);
  EXPECT_TRUE(HaveCloseResults(half, exact, 1e-2));
  EXPECT_FALSE(HaveCloseResults(half, exact, 1e-4));
}

TEST(FusedEngineTest, RunsEveryActivationAndClip) {
  OnEachInstructionSet([] {
    for (int seed = 0; seed < 8 * (static_cast<int>(Kind::kGeluTanh) + 1); ++seed) {
      RandomViews random(seed);
      GruCell cell = {random.Int(1, 9), random.Int(1, 20), kResetForms[seed % 2]};
      const Activation activation = {static_cast<Kind>(seed / 8), 0.25F, 0.5F};
      (seed & 2 ? cell.gate_activation : cell.candidate_activation) = activation;
      if (seed & 4) cell.clip = 0.6F;
      const RandomGru gru(random, cell);
      // Later frames would magnify the rounding of the unbounded functions.
      const bool steep = activation.kind == Kind::kExp || activation.kind == Kind::kLog;
      const GruPass pass = gru.AnyPass(3, steep ? 1 : 2, 2);
      ASSERT_TRUE(HaveCloseResults(gru.Run({Engine::kFused}, pass),
                                   gru.Run({Engine::kReference}, pass), 1e-5, steep ? 1e-3 : 1e-5))
          << "seed " << seed;
    }
  });
}

TEST(FusedEngineTest, GivesTheSameBitsInAnyBatchAndAnyChunks) {
  OnEachInstructionSet([] {
    for (int seed = 0; seed < 24; ++seed) {
      RandomViews random(seed);
      GruCell cell = {random.Int(1, 300), random.Int(1, 90), kResetForms[seed % 2]};
      if (seed & 2) cell.gate_activation = {Kind::kHardSigmoid, 0.2F, 0.5F};
      const RandomGru gru(random, cell);
      const auto layer = gru.Pack({Engine::kFused, static_cast<Precision>(seed / 4 % 3)});
      constexpr int64_t kFrames = 6;
      const GruPass whole = gru.Run(*layer, gru.DensePass(random.Int(20, 80), kFrames, 1));
      for (int64_t row = 0, rows = 1; row + rows <= whole.input.size(0); row += rows++) {
        Tensor state = whole.initial_state.Slice(0, row, rows);
        for (int64_t frame = 0; frame < kFrames;) {
          const int64_t frames = random.Int(1, kFrames - frame);
          const Tensor expected = whole.output.Slice(0, row, rows).Slice(1, frame, frames);
          const GruPass part =
              gru.Run(*layer, {.input = whole.input.Slice(0, row, rows).Slice(1, frame, frames),
                               .initial_state = state,
                               .output = expected,
                               .final_state = state});
          ASSERT_TRUE(IsClose(part.output, expected, 0)) << "seed " << seed;
          state = part.final_state;
          frame += frames;
        }
      }
    }
  });
}

TEST(FusedEngineTest, KeepsNanInItsSequence) {
  OnEachInstructionSet([] { ExpectNanStaysInItsSequence(Engine::kFused); });
}

TEST(OneDnnEngineTest, MatchesTheReference) { ExpectMatchesReference({Engine::kOneDnn}, 60); }

TEST(OneDnnEngineTest, KeepsNanInItsSequence) { ExpectNanStaysInItsSequence(Engine::kOneDnn); }

TEST(OneDnnEngineTest, ServesMoreShapesThanItKeepsWeightLayouts) {
  for (const ResetForm reset : kResetForms) {
    RandomViews random(4);
    const RandomGru gru(random, {9, 33, reset});
    const auto layer = gru.Pack({Engine::kOneDnn});
    for (const int64_t rows : {64, 1, 17, 2, 50, 3, 30, 8, 40}) {
      const GruPass pass = gru.DensePass(rows, 3, 1);
      EXPECT_TRUE(HaveCloseResults(gru.Run(*layer, pass), gru.Run({Engine::kReference}, pass)));
    }
  }
}

TEST(OneDnnEngineTest, LeavesWhatItLacksToTheFusedEngine) {
  RandomViews random(5);
  const auto engine = [&](const GruCell& cell, Precision precision = Precision::kFloat32) {
    return RandomGru(random, cell).Pack({Engine::kOneDnn, precision})->EngineFor(1, 1);
  };
  EXPECT_EQ(engine({.input_size = 2, .hidden_size = 3, .clip = 1}), Engine::kFused);
  EXPECT_EQ(engine({2, 3, ResetForm::kAfter, {Kind::kRelu}}), Engine::kFused);
  EXPECT_EQ(engine({2, 3}, Precision::kBFloat16),
            MultipliesNatively(Precision::kBFloat16) ? Engine::kOneDnn : Engine::kFused);
  EXPECT_EQ(engine({2, 3}, Precision::kInt8),
            MultipliesNatively(Precision::kInt8) ? Engine::kOneDnn : Engine::kFused);
}

// A kernel that is never chosen would pass every other test.
TEST(EngineTest, UsesTheWidestVectorsOfTheCpu) {
  const int64_t lanes = BestDotKernel().lanes;
  std::cout << "Vectors of " << lanes << " floats; oneDNN "
            << (MultipliesNatively(Precision::kBFloat16) ? "has" : "lacks") << " bfloat16\n";
#if defined(__x86_64__)
  // Highway counts AES among what its x86 targets need, and some virtual machines hide it.
  if (!__builtin_cpu_supports("aes")) GTEST_SKIP() << "the CPU has no AES";
  EXPECT_EQ(lanes, __builtin_cpu_supports("avx512bw") ? 16
                   : __builtin_cpu_supports("avx2")   ? 8
                                                      : 1);
#elif defined(__aarch64__)
  EXPECT_EQ(lanes, 4);
#endif
}

TEST(EngineTest, AutoMatchesTheReferenceAndNamesItsChoice) {
  OnEachInstructionSet([] {
    for (const int64_t units : {4, 70}) {
      RandomViews random(units);
      const RandomGru gru(random, {units, units});
      const auto layer = gru.Pack({});
      const GruPass pass = gru.AnyPass(3, 4, 2);
      const GruPass got = gru.Run(*layer, pass);
      EXPECT_TRUE(HaveCloseResults(got, gru.Run({Engine::kReference}, pass)));
      ASSERT_NE(layer->EngineFor(4, 6), Engine::kAuto);
      EXPECT_TRUE(HaveCloseResults(got, gru.Run({layer->EngineFor(4, 6)}, pass), 0));
    }
  });
}

TEST(EngineTest, AnEmptyPassOnlyCopiesTheState) {
  RandomViews random(6);
  const RandomGru gru(random, {3, 5});
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn, Engine::kReference}) {
    for (const GruPass& pass :
         {gru.DensePass(2, 0, 3), gru.DensePass(0, 2, 3), gru.DensePass(2, 3, 0)}) {
      EXPECT_TRUE(IsClose(gru.Run({engine}, pass).final_state, pass.initial_state, 0));
    }
  }
}

TEST(EngineTest, ScratchDoesNotGrowWithThePass) {
  RandomViews random(7);
  const RandomGru gru(random, {2, 3});
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn}) {
    const auto layer = gru.Pack({engine});
    Scratch scratch;
    ASSERT_OK(layer->Run(gru.DensePass(64, 32, 1), scratch));
    // Scratch is zeroed when it grows, so a mark past the part in use shows that it has not.
    const int64_t bytes = 1 << 21;
    Must(scratch.Reserve(bytes)).back() = std::byte{42};
    const GruPass one = gru.DensePass(1, 1, 1);
    const Tensor input = one.input.View(*one.input.dims().BroadcastTo({1024, 256, 1, 2}));
    ASSERT_OK(layer->Run({.input = input, .final_state = Must(Zeros({1024, 1, 3}))}, scratch));
    EXPECT_EQ(Must(scratch.Reserve(bytes)).back(), std::byte{42});
  }
}

TEST(EngineTest, ThreadsShareALayer) {
  RandomViews random(8);
  const RandomGru gru(random, {7, 24});
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn}) {
    const auto layer = gru.Pack({engine});
    const std::array passes = {gru.DensePass(20, 7, 1), gru.DensePass(20, 7, 1),
                               gru.DensePass(3, 9, 1)};
    std::vector<std::thread> threads;
    threads.reserve(passes.size());
    for (const GruPass& pass : passes) {
      threads.emplace_back([&] {
        Scratch scratch;
        for (int i = 0; i < 20; ++i) EXPECT_OK(layer->Run(pass, scratch));
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (const GruPass& pass : passes) {
      EXPECT_TRUE(HaveCloseResults(pass, gru.Run({Engine::kReference}, pass)));
    }
  }
}

}  // namespace
}  // namespace gruve
