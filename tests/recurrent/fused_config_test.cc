#include "gruve/gru/fused_config.h"

#include <deque>
#include <vector>

#include "gruve/kernels/onednn_matmul.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

// A config of 3 inputs, 2 units, 3 frames and a batch of 2, with the arrays that it points to.
// The nth value drawn is ((7n² + 3n) mod 61 − 30) / 32, which bfloat16 holds exactly.
template <typename T>
class SmallGru {
 public:
  SmallGru(int64_t layers, GruDirection direction, ResetForm reset)
      : config{3, 2, 2, 3, layers, direction, reset} {
    const int64_t directions = direction == GruDirection::kBidirectional ? 2 : 1;
    for (int64_t i = 0; i < layers * directions; ++i) {
      const int64_t input = (i < directions ? 3 : 2 * directions) * 2;
      config.weights.push_back({Draw(input), Draw(4), Draw(input), Draw(4), Draw(input), Draw(4),
                                Draw(2), Draw(2), Draw(2), Draw(2), Draw(2), Draw(2)});
    }
    config.layer_input = Draw(18);
    config.hx = Draw(layers * directions * 4);
    config.cell_out = Draw(directions * 12);
    config.layer_output = Draw(layers * directions * 4);
  }

  absl::Status Run(Engine engine = Engine::kAuto) {
    GRUVE_ASSIGN_OR_RETURN(const auto gru, FusedGru<T>::Pack(config, engine));
    FusedWorkspace workspace;
    return gru.Run(config, workspace);
  }

  FusedConfig<T> config;

 private:
  std::span<T> Draw(int64_t count) {
    for (T& value : arrays_.emplace_back(count)) {
      value = T(static_cast<float>((7 * drawn_ * drawn_ + 3 * drawn_) % 61 - 30) / 32);
      ++drawn_;
    }
    return arrays_.back();
  }

  std::deque<std::vector<T>> arrays_;
  int drawn_ = 0;
};

template <typename T>
Tensor AsFloats(std::span<T> values) {
  std::vector<float> floats;
  for (const auto value : values) floats.push_back(static_cast<float>(value));
  return Must(Create({std::ssize(values)}, floats));
}

Tensor Pinned(const std::vector<float>& values) { return AsFloats(std::span(values)); }

constexpr std::array<int32_t, 2> kRaggedLengths = {3, 2};

template <typename T>
class FusedConfigTest : public ::testing::Test {
 protected:
  static double Tolerance(Engine engine) {
    if (std::is_same_v<T, float>) return 1e-6;
    // oneDNN rounds what it multiplies. The others round only the results, which lie in [-1,1].
    return engine == Engine::kOneDnn && MultipliesNatively(Precision::kBFloat16) ? 1e-2
                                                                                 : 0x1p-9 + 1e-6;
  }
};
using FusedTypes = ::testing::Types<float, BFloat16>;
TYPED_TEST_SUITE(FusedConfigTest, FusedTypes);

TYPED_TEST(FusedConfigTest, MatchesPyTorchStackedBidirectionalAndRagged) {
  for (const Engine engine : {Engine::kReference, Engine::kFused, Engine::kOneDnn}) {
    SCOPED_TRACE(EngineName(engine));
    SmallGru<TypeParam> gru(2, GruDirection::kBidirectional, ResetForm::kAfter);
    gru.config.lengths = kRaggedLengths;
    ASSERT_OK(gru.Run(engine));
    EXPECT_TRUE(
        IsClose(AsFloats(gru.config.cell_out),
                Pinned({0.8001794F,  0.5531139F,  0.1860880F, -0.1163962F, 0.3708541F, 0.6448970F,
                        0.2009895F,  0.5627450F,  0.8732145F, 0.8266738F,  0.3064178F, -0.1612681F,
                        -0.3327520F, 0.5255803F,  0.3024178F, 0.5218144F,  0.6371158F, 0.5865684F,
                        0.4394777F,  -0.2052556F, 0,          0,           0,          0}),
                this->Tolerance(engine)));
    EXPECT_TRUE(
        IsClose(AsFloats(gru.config.layer_output),
                Pinned({0.4738221F, 0.1771034F, -0.3720362F, -0.3372022F, 0.5432334F, 0.9164544F,
                        0.3731926F, 0.7902769F, 0.6371158F, 0.5865684F, -0.3327520F, 0.5255803F,
                        0.1860880F, -0.1163962F, 0.2009895F, 0.5627450F}),
                this->Tolerance(engine)));
  }
}

TYPED_TEST(FusedConfigTest, MatchesOnnxRuntimeResetBeforeInReverse) {
  for (const Engine engine : {Engine::kReference, Engine::kFused, Engine::kOneDnn}) {
    SCOPED_TRACE(EngineName(engine));
    SmallGru<TypeParam> gru(1, GruDirection::kReverse, ResetForm::kBefore);
    std::array<float, 8> one_cell{};
    gru.config.one_cell = one_cell;
    gru.config.lengths = kRaggedLengths;
    ASSERT_OK(gru.Run(engine));
    EXPECT_TRUE(
        IsClose(AsFloats(gru.config.cell_out),
                Pinned({0.1834913F, 0.1377732F, -0.0111336F, 0.5603411F, 0.0431456F, 0.0629449F,
                        0.0667596F, 0.4691646F, -0.4355500F, -0.5023264F, 0, 0}),
                this->Tolerance(engine)));
    EXPECT_TRUE(IsClose(AsFloats(gru.config.layer_output),
                        Pinned({0.1834913F, 0.1377732F, -0.0111336F, 0.5603411F}),
                        this->Tolerance(engine)));
  }
}

TYPED_TEST(FusedConfigTest, TakesEmptyArraysAsZerosOrNotWanted) {
  const std::vector<TypeParam> zeros(12, TypeParam(0.0F));
  SmallGru<TypeParam> spelled(3, GruDirection::kForward, ResetForm::kAfter);
  SmallGru<TypeParam> omitted(3, GruDirection::kForward, ResetForm::kAfter);
  spelled.config.hx = zeros;
  spelled.config.weights[1].b_hn = std::span(zeros).first(2);
  omitted.config.hx = omitted.config.weights[1].b_hn = omitted.config.cell_out = {};
  ASSERT_OK(spelled.Run());
  ASSERT_OK(omitted.Run());
  EXPECT_TRUE(
      IsClose(AsFloats(omitted.config.layer_output), AsFloats(spelled.config.layer_output), 0));
}

TYPED_TEST(FusedConfigTest, KeepsTheStateOverNoFrames) {
  SmallGru<TypeParam> gru(2, GruDirection::kBidirectional, ResetForm::kAfter);
  gru.config.sequence_length = 0;
  gru.config.layer_input = gru.config.cell_out = {};
  ASSERT_OK(gru.Run());
  EXPECT_TRUE(IsClose(AsFloats(gru.config.layer_output), AsFloats(gru.config.hx), 0));
}

TEST(FusedGruTest, StreamsWithTheStateInPlace) {
  SmallGru<float> whole(4, GruDirection::kForward, ResetForm::kAfter);
  ASSERT_OK(whole.Run());
  FusedConfig<float> step = whole.config;
  const auto gru = Must(FusedGru<float>::Pack(step));
  std::vector<float> state(step.hx.begin(), step.hx.end());
  std::vector<float> output(4);
  step.weights.clear();
  step.sequence_length = 1;
  step.hx = step.layer_output = state;
  step.cell_out = output;
  FusedWorkspace workspace;
  for (size_t frame = 0; frame < 3; ++frame) {
    step.layer_input = whole.config.layer_input.subspan(frame * 6, 6);
    ASSERT_OK(gru.Run(step, workspace));
    EXPECT_TRUE(IsClose(Pinned(output), AsFloats(whole.config.cell_out.subspan(frame * 4, 4)), 0));
  }
  EXPECT_TRUE(IsClose(Pinned(state), AsFloats(whole.config.layer_output), 0));
}

TEST(FusedGruTest, NamesWhatHasTheWrongSize) {
  using Config = FusedConfig<float>;
  const auto run_after = [](void (*change)(Config&)) {
    SmallGru<float> gru(2, GruDirection::kForward, ResetForm::kAfter);
    change(gru.config);
    return gru.Run();
  };
  EXPECT_ERROR(run_after([](Config& c) { c.layer_count = 3; }), kInvalidArgument, "weights has 2");
  EXPECT_ERROR(run_after([](Config& c) { c.weights[1].W_hz = {}; }), kInvalidArgument,
               "weights[1]: W_hz has 0 values, expected 4");
  EXPECT_ERROR(run_after([](Config& c) { c.hidden_size = -1; }), kInvalidArgument, "negative");
  EXPECT_ERROR(run_after([](Config& c) { c.batch_size = INT64_MAX; }), kInvalidArgument,
               "overflows");
  EXPECT_ERROR(run_after([](Config& c) { c.sequence_length = 4; }), kInvalidArgument,
               "layer_input has 18 values, expected 24");
  EXPECT_ERROR(run_after([](Config& c) { c.hx = c.hx.first(4); }), kInvalidArgument, "hx has 4");
  EXPECT_ERROR(run_after([](Config& c) { c.layer_output = {}; }), kInvalidArgument, "layer_output");
  EXPECT_ERROR(run_after([](Config& c) { c.cell_out = c.layer_output; }), kInvalidArgument,
               "cell_out");
  EXPECT_ERROR(run_after([](Config& c) { c.one_cell = c.cell_out; }), kInvalidArgument, "one_cell");

  SmallGru<float> gru(1, GruDirection::kForward, ResetForm::kAfter);
  const auto packed = Must(FusedGru<float>::Pack(gru.config));
  gru.config.reset = ResetForm::kBefore;
  FusedWorkspace workspace;
  EXPECT_ERROR(packed.Run(gru.config, workspace), kInvalidArgument, "has changed");
}

TEST(ReferenceEngineTest, MatchesOnnxRuntimeWithClipAndOtherActivations) {
  const SmallGru<float> gru(1, GruDirection::kForward, ResetForm::kBefore);
  const auto view = [](std::span<const float> values, const Shape& sizes) {
    return Tensor::Borrow(DataType::kFloat32, Must(Dims::Packed(sizes)), values.data());
  };
  const FusedLayerWeights<float>& w = gru.config.weights[0];
  const auto layer =
      Must(PackGruLayer({3,
                         2,
                         ResetForm::kBefore,
                         {Activation::Kind::kHardSigmoid, 0.2F, 0.5F},
                         {Activation::Kind::kSoftsign},
                         0.75F},
                        {{view(w.W_iz, {3, 2}), view(w.W_ir, {3, 2}), view(w.W_in, {3, 2})},
                         {view(w.W_hz, {2, 2}), view(w.W_hr, {2, 2}), view(w.W_hn, {2, 2})},
                         {view(w.b_iz, {2}), view(w.b_ir, {2}), view(w.b_in, {2})},
                         {view(w.b_hz, {2}), view(w.b_hr, {2}), view(w.b_hn, {2})}},
                        {Engine::kReference}));
  Scratch scratch;
  ASSERT_OK(
      layer->Run({.input = view(gru.config.layer_input, {1, 3, 2, 3}),
                  .initial_state = view(gru.config.hx, {1, 2, 2}),
                  .lengths = Tensor::Borrow(DataType::kInt32, D2.By(1), kRaggedLengths.data()),
                  .final_state = view(gru.config.layer_output, {1, 2, 2})},
                 scratch));
  EXPECT_TRUE(IsClose(AsFloats(gru.config.layer_output),
                      Pinned({-0.0030858F, 0.1023357F, 0.0667215F, 0.3178792F}), 1e-6));
}

}  // namespace
}  // namespace gruve
