// Operators on inputs of random layout, in batches, against their definitions in float64.

#include <cmath>
#include <limits>

#include "gruve/model_testing/rows.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/instruction_sets.h"

namespace gruve {
namespace {

// Two inputs of one random shape, and outputs that each come with a definition.
class LayoutCase {
 public:
  // Gives the element at an index, from what the two inputs hold.
  using Definition = std::function<double(const Tensor& x, const Tensor& y, Shape at)>;

  explicit LayoutCase(int seed)
      : random(seed),
        shape{Pick(random, 1, 4), Pick(random, 1, 9), Pick(random, 1, 20)},
        x(builder, "x", shape, random),
        y(builder, "y", shape, random) {}

  void Expect(const std::string& name, ValueId value, const Shape& sizes, Definition definition) {
    builder.Output(name, value);
    outputs_.emplace_back(sizes, std::move(definition));
  }

  ValueId Scalar(float value) { return builder.graph.AddConstant(Must(Create({}, {value}))); }

  void Check() {
    const std::vector<NamedTensors> requests = {{x.Sample(1), y.Sample(2)},
                                                {x.Sample(3), y.Sample(4)}};
    std::vector<Tensor> expected;
    for (const NamedTensors& request : requests) {
      const Tensor a = x.Seen(request[0]);
      const Tensor b = y.Seen(request[1]);
      for (const auto& output : outputs_) {
        expected.push_back(
            Tabulate(output.first, [&](const Shape& at) { return output.second(a, b, at); }));
      }
    }
    OnEachInstructionSet([&] {
      Workspace workspace;
      auto next = expected.begin();
      for (const NamedTensors& answer : RunTogether(*builder.Compile(), requests, workspace)) {
        for (const auto& [name, tensor] : answer)
          EXPECT_TRUE(IsClose(tensor, *next++, 1e-6, 1e-6)) << name;
      }
    });
  }

  std::mt19937 random;
  GraphBuilder builder;
  const Shape shape;
  const ScrambledInput x;
  const ScrambledInput y;

 private:
  std::vector<std::pair<Shape, Definition>> outputs_;
};

void ForRandomLayouts(const std::function<void(LayoutCase&)>& add_outputs) {
  for (int seed = 0; seed < 40 && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    LayoutCase test(seed);
    add_outputs(test);
    test.Check();
  }
}

Shape Replaced(Shape shape, int64_t axis, int64_t entry) {
  shape[axis] = entry;
  return shape;
}

TEST(Layouts, LeaveElementWiseResultsAlone) {
  ForRandomLayouts([](LayoutCase& test) {
    GraphBuilder& builder = test.builder;
    const ValueId x = test.x.value();
    const ValueId difference = builder.Op("Sub", {x, test.y.value()});
    test.Expect(
        "tanh", builder.Op("Tanh", {difference}), test.shape,
        [](auto& a, auto& b, auto at) { return std::tanh(ElementAt(a, at) - ElementAt(b, at)); });
    test.Expect("square", builder.Op("Pow", {x, test.Scalar(2)}), test.shape,
                [](auto& a, auto&, auto at) { return std::pow(ElementAt(a, at), 2); });
    test.Expect("power", builder.Op("Pow", {test.Scalar(10), x}), test.shape,
                [](auto& a, auto&, auto at) { return std::pow(10, ElementAt(a, at)); });
    test.Expect(
        "prelu", builder.Op("PRelu", {x, test.Scalar(-3)}), test.shape,
        [](auto& a, auto&, auto at) { return ElementAt(a, at) * (ElementAt(a, at) < 0 ? -3 : 1); });
  });
}

TEST(Layouts, LeaveJoinsAndPaddingAlone) {
  ForRandomLayouts([](LayoutCase& test) {
    GraphBuilder& builder = test.builder;
    const int64_t axis = Pick(test.random, 0, 2);
    const int64_t size = test.shape[axis];
    test.Expect("joined", builder.Op("Concat", {test.x.value(), test.y.value()}, {{"axis", axis}}),
                Replaced(test.shape, axis, 2 * size), [=](auto& a, auto& b, auto at) {
                  return ElementAt(at[axis] < size ? a : b, Replaced(at, axis, at[axis] % size));
                });
    const ValueId pads = builder.Ints(Replaced(Replaced(Shape(6), axis, 5), axis + 3, 1));
    test.Expect("padded", builder.Op("Pad", {test.x.value(), pads, test.Scalar(7)}),
                Replaced(test.shape, axis, size + 6), [=](auto& a, auto&, auto at) {
                  at[axis] -= 5;
                  return at[axis] < 0 || at[axis] >= size ? 7 : ElementAt(a, at);
                });
  });
}

TEST(Layouts, LeaveMeansAndNormsAlone) {
  ForRandomLayouts([](LayoutCase& test) {
    GraphBuilder& builder = test.builder;
    const auto mean = [](const Tensor& a, int axis, Shape at, double centre, int power) {
      double total = 0;
      for (at[axis] = 0; at[axis] < a.size(axis); ++at[axis])
        total += std::pow(ElementAt(a, at) - centre, power);
      return total / static_cast<double>(a.size(axis));
    };
    const auto axis = static_cast<int>(Pick(test.random, 0, 2));
    test.Expect("mean", builder.Op("ReduceMean", {test.x.value(), builder.Ints({axis})}),
                Replaced(test.shape, axis, 1),
                [=](auto& a, auto&, auto at) { return mean(a, axis, at, 0, 1); });
    test.Expect("norm", builder.Op("LayerNormalization", {test.y.value(), test.Scalar(1)}),
                test.shape, [=](auto&, auto& b, auto at) {
                  const double centre = mean(b, 2, at, 0, 1);
                  return (ElementAt(b, at) - centre) / std::sqrt(mean(b, 2, at, centre, 2) + 1e-5F);
                });
  });
}

TEST(Layouts, GatherEvenlySpacedIndicesAndOthers) {
  ForRandomLayouts([](LayoutCase& test) {
    const int64_t size = test.shape[2];
    const int64_t first = Pick(test.random, -1, size - 1);
    const int64_t outer = Pick(test.random, -1, 2);
    const int64_t inner = Pick(test.random, -2, 2);
    std::vector<int64_t> indices(6);
    for (int place = 0; place < 6; ++place)
      indices[place] = (first + place / 3 * outer + place % 3 * inner) % size;
    if (test.random() % 4 == 0) indices[5] = 0;
    const ValueId list = test.builder.graph.AddConstant(Must(CreateInts({2, 3}, indices)));
    test.Expect("gathered",
                test.builder.Op("Gather", {test.x.value(), list}, {{"axis", int64_t{2}}}),
                {test.shape[0], test.shape[1], 2, 3}, [=](auto& a, auto&, auto at) {
                  return ElementAt(a, {at[0], at[1], (indices[at[2] * 3 + at[3]] + size) % size});
                });
  });
}

TEST(Layouts, UpdateInPlaceOnlyWhatNothingElseReads) {
  ForRandomLayouts([](LayoutCase& test) {
    GraphBuilder& builder = test.builder;
    const Shape& shape = test.shape;
    const int64_t index = Pick(test.random, 0, shape[0] - 1);
    const ValueId place = builder.graph.AddConstant(Must(CreateInts({1, 1}, {index})));
    const auto first_of = [&](ValueId value) {
      return builder.Op("Slice", {value, builder.Ints({0}), builder.Ints({1})});
    };
    const ValueId cache = builder.Op("Neg", {test.x.value()});
    // A view that is taken before the update and read after it.
    const ValueId before = builder.Op("Identity", {cache});
    const ValueId once = builder.Op("ScatterND", {cache, place, first_of(test.y.value())});
    const ValueId twice = builder.Op("ScatterND", {once, place, first_of(test.x.value())},
                                     {{"reduction", std::string("add")}});
    test.Expect("updated", twice, shape, [=](auto& a, auto& b, auto at) {
      const Shape first = Replaced(at, 0, 0);
      return at[0] == index ? ElementAt(a, first) + ElementAt(b, first) : -ElementAt(a, at);
    });
    if (test.random() % 2 == 0) {
      test.Expect("before", builder.Op("Neg", {before}), shape,
                  [](auto& a, auto&, auto at) { return ElementAt(a, at); });
    }
    if (test.random() % 2 == 0) {
      test.Expect("once", once, shape, [=](auto& a, auto& b, auto at) {
        return at[0] == index ? ElementAt(b, Replaced(at, 0, 0)) : -ElementAt(a, at);
      });
    }
  });
}

TEST(Powers, OfAConstantAreExactWhereAFloatCanHoldThem) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> exponents = {
      0, 1, 2, 3, 7, 10, -1, -3, 0.5, 24, 38, -30, 127, 128, 1e9, -1e9, kInfinity, -kInfinity, NAN};
  const Tensor x = Must(Create({std::ssize(exponents)}, exponents));
  for (const float base : {2.0F, 10.0F, 0.25F, 9.0F, 1.0F, -2.0F}) {
    GraphBuilder builder;
    const ValueId input = builder.Input("x", x.shape());
    builder.Output("y",
                   builder.Op("Pow", {builder.graph.AddConstant(Must(Create({}, {base}))), input}));
    const Tensor expected =
        Tabulate(x.shape(), [&](const Shape& at) { return std::pow(base, exponents[at[0]]); });
    OnEachInstructionSet([&] {
      const Tensor got = RunWhole(*builder.Compile(), {{"x", x}})[0].tensor;
      EXPECT_TRUE(IsClose(got, expected, 1e-37, 2e-7)) << base;
      EXPECT_TRUE(IsClose(got.Slice(0, 0, 5), expected.Slice(0, 0, 5), 0)) << base;
    });
  }
}

}  // namespace
}  // namespace gruve
