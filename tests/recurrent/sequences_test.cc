#include "gruve/tensor/make.h"
#include "random_gru.h"

namespace gruve {
namespace {

TEST(CheckPassTest, EveryEngineNamesWhatDoesNotFit) {
  RandomViews random(1);
  const RandomGru gru(random, {3, 5});
  for (const Engine engine : {Engine::kFused, Engine::kOneDnn, Engine::kReference}) {
    const auto layer = gru.Pack({engine});
    const auto run_with = [&](Tensor GruPass::*field, const Tensor& value) {
      GruPass pass = gru.DensePass(1, 4, 2);
      pass.*field = value;
      Scratch scratch;
      return layer->Run(pass, scratch);
    };
    EXPECT_ERROR(run_with(&GruPass::input, {}), kInvalidArgument, "input is undefined");
    EXPECT_ERROR(run_with(&GruPass::input, Must(Zeros({1, 4, 2, 4}))), kInvalidArgument,
                 "expected float32 [1,4,2,3]");
    EXPECT_ERROR(run_with(&GruPass::initial_state, Must(Zeros({1, 5, 2})).Transposed({0, 2, 1})),
                 kInvalidArgument, "innermost stride of 1");
    EXPECT_ERROR(run_with(&GruPass::output, Must(Zeros({1, 3, 2, 5}))), kInvalidArgument, "output");
    EXPECT_ERROR(run_with(&GruPass::final_state, {}), kInvalidArgument, "final state");
    EXPECT_ERROR(run_with(&GruPass::mask, Must(Zeros({1, 4, 2}))), kInvalidArgument,
                 "expected bool");
    EXPECT_ERROR(run_with(&GruPass::lengths, Must(Zeros({1, 2}, DataType::kInt64))),
                 kInvalidArgument, "expected int32");
    const Tensor lengths = Must(Zeros({1, 2}, DataType::kInt32));
    for (const int32_t length : {-1, 5}) {
      lengths.data<int32_t>()[1] = length;
      EXPECT_ERROR(run_with(&GruPass::lengths, lengths), kInvalidArgument, "expected 0 to 4");
    }
  }
}

TEST(CheckWeightsTest, NamesTheWeightThatDoesNotFit) {
  GruWeights weights;
  EXPECT_ERROR(PackGruLayer({0, 2}, weights), kInvalidArgument, "input size 0");
  EXPECT_ERROR(PackGruLayer({3, 2}, weights), kInvalidArgument, "W_iz is undefined");
  weights.input.fill(Must(Zeros({3, 2})));
  weights.hidden.fill(Must(Zeros({2, 2})));
  EXPECT_OK(PackGruLayer({3, 2}, weights));
  EXPECT_ERROR(PackGruLayer({.input_size = 3, .hidden_size = 2, .clip = -1}, weights),
               kInvalidArgument, "clip is -1");
  weights.hidden_bias[kResetGate] = Must(Zeros({3}));
  EXPECT_ERROR(PackGruLayer({3, 2}, weights), kInvalidArgument,
               "b_hr is float32 [3], expected float32 [2]");
}

TEST(ParseEngineTest, ReadsEveryNameAndNoOther) {
  for (const Engine engine : {Engine::kAuto, Engine::kFused, Engine::kOneDnn, Engine::kReference}) {
    EXPECT_EQ(Must(ParseEngine(EngineName(engine))), engine);
  }
  EXPECT_ERROR(ParseEngine("cuda"), kInvalidArgument, "\"cuda\"");
}

}  // namespace
}  // namespace gruve
