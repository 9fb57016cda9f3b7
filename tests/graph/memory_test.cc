#include <random>

#include "gruve/graph/arena_layout.h"
#include "gruve/graph/lru_cache.h"
#include "gruve/graph/release_weights.h"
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

}  // namespace
}  // namespace gruve
