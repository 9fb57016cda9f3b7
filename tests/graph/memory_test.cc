#include <algorithm>
#include <random>
#include <string>
#include <utility>

#include "gruve/graph/arena_layout.h"
#include "gruve/graph/lru_cache.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/planner.h"
#include "gruve/graph/simplify.h"
#include "gruve/model_testing/rows.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

TEST(ArenaLayout, NeverOverlapsBuffersThatLiveAtOnce) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<BufferLife> buffers;
    buffers.reserve(40);
    for (int index = 0; index < 40; ++index) {
      buffers.push_back({static_cast<int64_t>(random() % 500), index / 2,
                         index / 2 + static_cast<int>(random() % 6)});
    }
    const ArenaLayout layout = LayOutArena(buffers);
    for (size_t a = 0; a < buffers.size(); ++a) {
      const BufferSlot& first = layout.slots[a];
      ASSERT_EQ(first.offset % 64, 0);
      ASSERT_LE(first.offset + first.bytes, layout.bytes);
      for (size_t b = a + 1; b < buffers.size() && buffers[b].first <= buffers[a].last; ++b) {
        const BufferSlot& second = layout.slots[b];
        ASSERT_TRUE(first.offset + first.bytes <= second.offset ||
                    second.offset + second.bytes <= first.offset);
      }
    }
  }
}

TEST(ArenaLayout, ReusesMemoryAlongAChain) {
  std::vector<BufferLife> buffers(100);
  for (int index = 0; index < 100; ++index) buffers[index] = {1024, index, index + 1};
  EXPECT_EQ(LayOutArena(buffers).bytes, 2048);
}

TEST(LruCache, DropsTheLeastRecentlyUsedAndLeavesItValid) {
  LruCache<int> cache(2);
  cache.Insert("a", std::make_shared<int>(1), 1);
  const auto held = cache.Insert("b", std::make_shared<int>(2), 1);
  EXPECT_EQ(*cache.Find("a"), 1);
  cache.Insert("c", std::make_shared<int>(3), 1);
  EXPECT_EQ(cache.Find("b"), nullptr);
  EXPECT_EQ(*held, 2);
  EXPECT_EQ(*cache.Insert("a", std::make_shared<int>(9), 1), 1);
}

TEST(Weights, StillServeEveryReaderOnceThePackedOnesAreReleased) {
  for (const bool read_again : {false, true}) {
    GraphBuilder builder;
    const ValueId w = builder.Weights({200, 200});
    const ValueId product = builder.Op("MatMul", {builder.Input("x", {-1, 1, 200}), w});
    builder.Output("y", product);
    builder.Output("h", builder.Gru(product, 200, 64).y);
    if (read_again) builder.Output("sum", builder.Op("Add", {product, w}));
    const Tensor matrix = builder.graph.constants[w];
    const auto model = builder.Compile();
    const NamedTensors inputs = Must(model->RandomInputs(3, 1));
    const NamedTensors outputs = RunWhole(*model, inputs);

    const Tensor expected = Tabulate({3, 1, 200}, [&](const Shape& at) {
      double sum = 0;
      for (int64_t k = 0; k < 200; ++k)
        sum += ElementAt(inputs[0].tensor, {at[0], 0, k}) * ElementAt(matrix, {k, at[2]});
      return sum;
    });
    EXPECT_TRUE(IsClose(outputs[0].tensor, expected, 1e-4));
    for (const NamedTensor& output : outputs)
      EXPECT_TRUE(AllFinite(output.tensor.values<const float>()));
    EXPECT_TRUE(StreamsLikeWhole(*model, inputs));

    Graph graph = builder.graph;
    PackedWeights packed;
    EXPECT_FALSE(ReleasePackedWeights(graph, packed));
    ASSERT_OK(MakeTrace(graph, AsPlanInputs(DeclaredShapes(graph, 1)), packed));
    EXPECT_TRUE(ReleasePackedWeights(graph, packed));
    EXPECT_EQ(graph.constants[w].data() == matrix.data(), read_again);
  }
}

TEST(Weights, AreRefusedIfTheirCopiesForEachLayerWouldBeTooLarge) {
  GraphBuilder builder;
  const ValueId shared = builder.Weights({1024, 1024});
  ValueId y = builder.Input("x", {1, 1024});
  for (int layer = 0; layer < 1025; ++layer) y = builder.Op("MatMul", {y, shared});
  builder.Output("y", y);
  EXPECT_ERROR(Model::Compile(builder.graph), kResourceExhausted, "a shared weight once for each");
}

TEST(Weights, ArePackedOnceForEachType) {
  PackedWeights packed;
  EXPECT_ERROR(packed.GetOrPack<int>(7, [] { return absl::StatusOr<int>(Invalid("no")); }),
               kInvalidArgument, "no");
  EXPECT_FALSE(packed.Has(7));
  EXPECT_EQ(*Must(packed.GetOrPack<int>(7, [] { return 1; })), 1);
  EXPECT_EQ(*Must(packed.GetOrPack<int>(7, [] { return 2; })), 1);
  EXPECT_EQ(*Must(packed.GetOrPack<float>(7, [] { return 3.0F; })), 3);
}

// y = x · w, where w has been packed and released.
class ReleasedWeight : public ::testing::Test, public GraphBuilder {
 protected:
  ReleasedWeight() {
    Output("y", Op("MatMul", {x_, w_}));
    EXPECT_OK(Replan(packed_));
    EXPECT_TRUE(ReleasePackedWeights(graph, packed_));
  }

  absl::Status Replan(PackedWeights& packed) const {
    return MakePlan(graph, AsPlanInputs(DeclaredShapes(graph, 1)), packed).status();
  }

  const ValueId x_ = Input("x", {1, 200});
  const ValueId w_ = Weights({200, 200});
  PackedWeights packed_;
};

TEST_F(ReleasedWeight, IsNoLongerAConstantButStillPlans) {
  EXPECT_EQ(graph.ConstantOf(w_), nullptr);
  EXPECT_OK(Replan(packed_));
}

TEST_F(ReleasedWeight, CannotBePackedAgain) {
  PackedWeights empty;
  EXPECT_ERROR(Replan(empty), kInternal, "MatMul node #0: it reads a weight that was released");
}

TEST_F(ReleasedWeight, CannotBeReadByANewNode) {
  Output("sum", Op("Add", {x_, w_}));
  EXPECT_ERROR(Replan(packed_), kInternal, "Add node #1: it reads a weight that was released");
}

TEST_F(ReleasedWeight, CannotBecomeAnOutput) {
  Output("w", w_);
  EXPECT_ERROR(Replan(packed_), kInternal, "an output: it reads a weight that was released");
}

TEST_F(ReleasedWeight, CannotBeReadByAKernelThatDoesNotUseThePackedForm) {
  // With this scale, Gemm multiplies by the matrix as it is.
  graph.nodes[0].op = "Gemm";
  graph.nodes[0].attributes.Set("alpha", 2.0F);
  EXPECT_ERROR(Replan(packed_), kInternal, "it reads a weight that was released");
}

// Frames of 16 KiB, with a GRU along time and a convolution that looks back.
GraphBuilder WideStream(const std::string& direction) {
  GraphBuilder builder;
  const ValueId wide =
      builder.Op("MatMul", {builder.Input("x", {-1, 1, 4}), builder.Weights({4, 4096})});
  const ValueId narrow =
      builder.Op("MatMul", {builder.Op("Tanh", {wide}), builder.Weights({4096, 4})});
  const ValueId y = builder.Gru(narrow, 4, 8, kNoValue, direction).y;
  const ValueId image = builder.Op("Transpose", {y}, {{"perm", Shape{1, 2, 0}}});
  builder.Output("y",
                 builder.Op("Conv", {image, builder.Weights({2, 8, 3})}, {{"pads", Shape{2, 0}}}));
  builder.Output("last", builder.Op("Gather", {y, builder.Ints({-1})}));
  return builder;
}

TEST(LongSequence, TakesLittleMemoryAndGivesTheAnswerOfOnePiece) {
  constexpr int64_t kFrames = 1001;
  constexpr int64_t kLittle = 4 << 20;
  for (const std::string direction : {"forward", "reverse"}) {
    const auto model = WideStream(direction).Compile();
    const NamedTensors inputs = Must(model->RandomInputs(kFrames, 1));
    // A mark in the arena outlasts Trim only if the arena is little.
    const auto run = [&](bool with_final_states) {
      Workspace workspace;
      NamedTensors outputs = Must(model->Infer(inputs, workspace, with_final_states));
      const std::span<std::byte> mark = Must(workspace.arena.Reserve(1));
      mark[0] = std::byte{1};
      workspace.Trim(kLittle);
      return std::pair(outputs, Must(workspace.arena.Reserve(1))[0] == std::byte{1});
    };
    const auto [outputs, is_little] = run(false);
    const auto [whole, whole_is_little] = run(true);
    EXPECT_EQ(is_little, direction == "forward");
    EXPECT_FALSE(whole_is_little);
    ASSERT_EQ(whole.size(), 3);
    EXPECT_TRUE(IsClose(outputs[0].tensor, whole[0].tensor, 1e-5));
    EXPECT_TRUE(IsClose(outputs[1].tensor, whole[1].tensor, 1e-5));
    if (direction == "reverse") continue;
    EXPECT_TRUE(IsClose(whole[2].tensor.At(0), whole[1].tensor.At(0), 1e-5));
  }
}

TEST(LongSequence, RunsInStepsThoughTheModelRemembersManyFrames) {
  GraphBuilder builder;
  const ValueId x = builder.Input("x", {1, 512, -1});
  const ValueId near = builder.Op("Conv", {x, builder.Weights({8, 512, 2})},
                                  {{"pads", Shape{100, 0}}, {"dilations", Shape{100}}});
  builder.Output("y",
                 builder.Gru(builder.Op("Transpose", {near}, {{"perm", Shape{2, 0, 1}}}), 8, 8).y);
  const auto model = builder.Compile();
  const NamedTensors shorter = Must(model->RandomInputs(5000, 1));
  const NamedTensors longer = Must(model->RandomInputs(6000, 1));
  // Whole sequences of different lengths could not share a batch.
  EXPECT_EQ(Must(model->Prepare(shorter)).batch_key(), Must(model->Prepare(longer)).batch_key());
}

TEST(Plan, CountsTheListOfRunsThatAScatterHolds) {
  constexpr int64_t kRuns = 10'000;
  GraphBuilder builder;
  const Tensor places = Must(Tensor::Allocate(DataType::kInt64, {kRuns, 1}));
  for (int64_t run = 0; run < kRuns; ++run) places.data<int64_t>()[run] = 2 * run;
  builder.Output("y", builder.Op("ScatterND", {builder.Input("x", {2 * kRuns}),
                                               builder.graph.AddConstant(places),
                                               builder.Input("new", {kRuns})}));
  PackedWeights packed;
  const auto plan =
      Must(MakePlan(builder.graph, AsPlanInputs(DeclaredShapes(builder.graph, 1)), packed));
  EXPECT_GT(plan->held_bytes(), 16 * kRuns);
}

absl::Status PlanLargeTable(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.AddHeldBytes(Planner::kMaxHeldBytes / 2));
  return context.SetOutput(0, context.input(0));
}

TEST(Plan, LimitsTheTablesThatItsKernelsHoldTogether) {
  static constexpr Operator kLargeTable = {"LargeTable", PlanLargeTable};
  RegisterOperatorForTesting(kLargeTable);
  const auto plan_chain = [](int length) {
    GraphBuilder builder;
    ValueId value = builder.Input("x", {4});
    for (int node = 0; node < length; ++node) value = builder.Op("LargeTable", {value});
    builder.Output("y", value);
    PackedWeights packed;
    return MakePlan(builder.graph, AsPlanInputs(DeclaredShapes(builder.graph, 1)), packed).status();
  };
  EXPECT_OK(plan_chain(2));
  EXPECT_ERROR(plan_chain(3), kResourceExhausted, "the tables of the operators");
}

TEST(Folding, EntersTheBranchesOfAnIfUntilItPassesItsLimit) {
  using Subgraph = std::shared_ptr<const Graph>;
  const auto nodes_left = [](int64_t zero_count) {
    GraphBuilder branch;
    branch.graph.next_node_id = 1000;
    branch.Output("", branch.Op("ConstantOfShape", {branch.Ints({zero_count})}));
    branch.Output("", branch.Op("Transpose", {branch.graph.AddInput({})}));
    const Subgraph both = std::make_shared<const Graph>(branch.graph);
    GraphBuilder builder;
    const ValueId w = builder.Weights({2, 3});
    const std::vector outputs = {builder.graph.AddValue(), builder.graph.AddValue()};
    builder.graph.AddNode({.op = "If",
                           .inputs = {builder.Input("flag", {1}, DataType::kBool), w, w},
                           .outputs = outputs,
                           .attributes = {{"then_branch", both}, {"else_branch", both}}});
    builder.Output("y", outputs[1]);
    EXPECT_OK(FoldConstants(builder.graph));
    return std::ssize((*builder.graph.nodes.at(0).attributes.Get<Subgraph>("else_branch"))->nodes);
  };
  EXPECT_EQ(nodes_left(5), 0);
  EXPECT_EQ(nodes_left(Planner::kMaxFoldedBytes / 4 + 1), 2);
}

TEST(Weights, KeepTheirSmallValuesInInt8BesideAFewLargeOnes) {
  GraphBuilder builder;
  const ValueId w = builder.Weights({256, 64});
  builder.Output("y", builder.Op("MatMul", {builder.Input("x", {1, 256}), w}));
  const Tensor matrix = builder.graph.constants[w];
  std::ranges::fill(matrix.At(0).values<float>(), 50.0F);
  const auto model = Must(Model::Compile(builder.graph, {.precision = Precision::kInt8}));
  const Tensor second = Tabulate({1, 256}, [](const Shape& at) { return at[1] == 1 ? 1.0 : 0.0; });
  EXPECT_TRUE(IsClose(RunWhole(*model, {{"x", second}})[0].tensor, matrix.Slice(0, 1, 1), 0.004));
}

TEST(Weights, ShowTheirErrorInAModelThatTakesOnlyPositiveInput) {
  GraphBuilder builder;
  const ValueId logs = builder.Op("Log", {builder.Input("x", {1, 256})});
  builder.Output("y", builder.Op("MatMul", {logs, builder.Weights({256, 64})}));
  const auto model = Must(Model::Compile(builder.graph, {.precision = Precision::kInt8}));
  EXPECT_GT(model->precision_error().value_or(0), 1e-4);
  EXPECT_LT(model->precision_error().value_or(1), 0.02);
}

}  // namespace
}  // namespace gruve
