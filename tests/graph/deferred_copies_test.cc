// Random graphs that move a large state about. A plan that defers its copies must give the bits of
// one that makes each of them.

#include <algorithm>

#include "gruve/graph/planner.h"
#include "gruve/model_testing/rows.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

class RandomMoves : public GraphBuilder {
 public:
  explicit RandomMoves(int seed) : random_(seed) {
    shape_ = {Pick(random_, 6, 9), Pick(random_, 9, 12), Pick(random_, 20, 23)};
    values_ = {Input("state", shape_), Input("other", shape_), Input("x", shape_)};
    for (int count = 0; count < 12; ++count) values_.push_back(AddOne());
    for (int output = 0; output < 3; ++output)
      Output(std::to_string(output), values_[values_.size() - 1 - output]);
    Output("any", Any());
  }

  const Shape& shape() const { return shape_; }

 private:
  ValueId Any() {
    return values_[Pick(random_, std::max<int64_t>(std::ssize(values_) - 5, 0),
                        std::ssize(values_) - 1)];
  }
  ValueId Slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step = 1) {
    return Op("Slice", {value, Ints({start}), Ints({end}), Ints({axis}), Ints({step})});
  }

  // Returns a new value of the same shape as all the others.
  ValueId AddOne() {
    const int64_t axis = Pick(random_, 0, 2);
    const int64_t size = shape_[axis];
    const int64_t cut = Pick(random_, 1, size - 1);
    switch (Pick(random_, 0, 7)) {
      case 0:
        return Op("Concat", {Slice(Any(), axis, cut, size), Slice(Any(), axis, 0, cut)},
                  {{"axis", axis}});
      case 1:
        return Op("Reshape", {Op("Transpose", {Any()},
                                 {{"perm", axis == 0 ? Shape{2, 0, 1} : Shape{1, 0, 2}}}),
                              Ints(shape_)});
      case 2: {
        Shape pads(6);
        pads[axis] = cut;
        return Op("Pad", {Slice(Any(), axis, cut, size), Ints(pads)},
                  {{"mode", std::string(cut < size / 2 ? "reflect" : "constant")}});
      }
      case 3: {
        const Tensor indices = Must(CreateInts({2, 1}, {4, Pick(random_, 0, 3)}));
        return Op("ScatterND", {Any(), graph.AddConstant(indices), Slice(Any(), 0, 1, 3)},
                  {{"reduction", std::string(axis == 0 ? "add" : "none")}});
      }
      case 4:
        return Op("Concat", {Slice(Any(), axis, 0, size, 2), Slice(Any(), axis, 1, size, 2)},
                  {{"axis", axis}});
      case 5:
        return Op("Add", {Any(), Slice(Any(), axis, cut, cut + 1)});
      case 6:
        return Op("Tanh", {Slice(Any(), axis, -1, -size - 1, -1)});
      default: {
        // The window has one output, and skips most lines.
        const ValueId image = Op("Unsqueeze", {Any(), Ints({0})});
        const ValueId line = Op("Conv", {image, Weights({shape_[0], 1, 2, 1})},
                                {{"group", shape_[0]}, {"dilations", Shape{shape_[1] - 1, 1}}});
        return Op("Concat", {Slice(Any(), 1, 1, shape_[1]), Op("Squeeze", {line, Ints({0})})},
                  {{"axis", int64_t{1}}});
      }
    }
  }

  std::mt19937 random_;
  Shape shape_;
  std::vector<ValueId> values_;
};

// `inputs` is [rows,inputs,...]. Returns [rows,outputs,...].
Tensor RunPlanOnRows(const Plan& plan, const Tensor& inputs) {
  Shape shape = inputs.shape();
  shape[1] = std::ssize(plan.outputs());
  Tensor outputs = Must(Zeros(shape));
  Workspace workspace;
  const Rows rows = Must(plan.Bind(shape[0], workspace));
  for (int64_t row = 0; row < rows.count(); ++row) {
    for (int input = 0; input < inputs.size(1); ++input)
      plan.WriteInput(input, inputs.At(row).At(input).data(), rows, row);
  }
  EXPECT_OK(plan.Run(rows));
  for (int64_t row = 0; row < rows.count(); ++row) {
    for (int output = 0; output < shape[1]; ++output)
      plan.ReadOutput(output, rows, row, outputs.At(row).At(output).data());
  }
  return outputs;
}

TEST(DeferredCopies, ChangeNoBitAndLeaveTheStateAlone) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomMoves moves(seed);
    const Shape& shape = moves.shape();
    const std::vector<PlanInput> shapes = AsPlanInputs({shape, shape, shape});
    PackedWeights weights;
    const auto plain = Must(MakePlan(moves.graph, shapes, weights));
    const auto deferring = Must(MakeStepPlan(moves.graph, shapes, {{0, 1}, {0, 1}}, weights));
    ASSERT_TRUE(deferring->reads_inputs_in_place());
    const auto sample = [&] {
      return Must(Random({3, 3, shape[0], shape[1], shape[2]}, seed, -1, 1));
    };
    const Tensor inputs = sample();
    EXPECT_TRUE(IsClose(RunPlanOnRows(*deferring, inputs), RunPlanOnRows(*plain, inputs), 0));
    EXPECT_TRUE(IsClose(inputs, sample(), 0));
  }
}

TEST(DeferredCopies, GiveAHistoryNoWorkingMemory) {
  GraphBuilder builder;
  const ValueId joined =
      builder.Op("Concat", {builder.Input("history", {100, 64}), builder.Input("x", {1, 64})},
                 {{"axis", int64_t{0}}});
  const auto frames = [&](int64_t start, int64_t end) {
    return builder.Op("Slice", {joined, builder.Ints({start}), builder.Ints({end})});
  };
  builder.Output("next", frames(1, 101));
  builder.Output("y", builder.Op("Tanh", {builder.Op("Concat", {frames(0, 1), frames(50, 51)},
                                                     {{"axis", int64_t{1}}})}));
  PackedWeights weights;
  const std::vector<PlanInput> shapes = AsPlanInputs({Shape{100, 64}, Shape{1, 64}});
  EXPECT_LT(Must(MakeStepPlan(builder.graph, shapes, {{0}, {0}}, weights))->row_bytes(), 2000);
}

}  // namespace
}  // namespace gruve
