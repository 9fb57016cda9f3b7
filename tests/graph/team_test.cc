// Large work on several threads, and the time by node.

#include <algorithm>
#include <cmath>

#include "gruve/graph/profile/profile.h"
#include "gruve/graph/profile/workload.h"
#include "gruve/model_testing/rows.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/thread_team.h"

namespace gruve {
namespace {

// Every layer is large enough to be shared.
std::shared_ptr<const Model> WideModel(const std::string& direction) {
  GraphBuilder builder;
  ValueId value = builder.Input("x", {1, 48, -1});
  value = builder.Op("Conv", {value, builder.Weights({96, 48, 3})}, {{"pads", Shape{2, 0}}});
  value = builder.Op("Transpose", {builder.Op("Tanh", {value})}, {{"perm", Shape{2, 0, 1}}});
  value = builder.Gru(value, 96, 40, kNoValue, direction).y;
  const int64_t width = direction == "forward" ? 40 : 80;
  builder.Output("y", builder.Op("MatMul", {value, builder.Weights({width, 300})}));
  return builder.Compile();
}

TEST(Team, ChangesNoResult) {
  const auto model = WideModel("bidirectional");
  ThreadTeam team(2);
  for (const int rows : {1, 2, 5}) {
    std::vector<NamedTensors> requests(rows);
    for (int row = 0; row < rows; ++row) requests[row] = Must(model->RandomInputs(401, row));
    Workspace alone;
    Workspace helped;
    helped.kernel.set_team(&team);
    const std::vector<NamedTensors> expected = RunTogether(*model, requests, alone);
    const std::vector<NamedTensors> got = RunTogether(*model, requests, helped);
    EXPECT_EQ(helped.helpers.size(), std::min(rows - 1, 2));
    for (int row = 0; row < rows; ++row)
      EXPECT_TRUE(IsClose(got[row][0].tensor, expected[row][0].tensor, 0));
  }
}

TEST(Team, KeepsAnEpsilonThatIsDenormal) {
  GraphBuilder builder;
  const ValueId bands =
      builder.Op("MatMul", {builder.Input("x", {-1, 256}), builder.Weights({256, 64})});
  const ValueId epsilon = builder.graph.AddConstant(Must(Create({}, {1e-40F})));
  builder.Output("y", builder.Op("Log", {builder.Op("Add", {bands, epsilon})}));
  const auto model = builder.Compile();
  const Tensor expected = Tabulate({1000, 64}, [](const Shape&) { return std::log(1e-40); });
  ThreadTeam team(2);
  for (const int rows : {1, 3}) {
    Workspace workspace;
    workspace.kernel.set_team(&team);
    const std::vector<NamedTensors> silence(rows, {{"x", Must(Zeros({1000, 256}))}});
    for (const NamedTensors& outputs : RunTogether(*model, silence, workspace)) {
      EXPECT_TRUE(IsClose(outputs[0].tensor, expected, 1e-4));
    }
  }
}

TEST(Team, CopiesAllOfALargeInputAndOutput) {
  GraphBuilder builder;
  builder.Output("y", builder.Op("Identity", {builder.Input("x", {-1})}));
  const Tensor x = Must(Random({500'009}, 1));
  ThreadTeam team(2);
  Workspace workspace;
  workspace.kernel.set_team(&team);
  const NamedTensors y = Must(builder.Compile()->Infer(NamedTensors{{"x", x}}, workspace));
  EXPECT_TRUE(IsClose(y[0].tensor, x, 0));
}

TEST(ModelWorkload, StreamsManyRowsOnATeamLikeAWholeSequence) {
  const auto model = WideModel("forward");
  const NamedTensors inputs = Must(model->RandomInputs(5, 1));
  ThreadTeam team(1);
  Workspace workspace;
  workspace.kernel.set_team(&team);
  const auto workload = Must(ModelWorkload::Steps(*model, inputs, 150));
  ASSERT_OK(workload->Call(workspace));
  EXPECT_TRUE(IsClose(Must(workload->Answer(workspace))[0].tensor,
                      RunWhole(*model, inputs)[0].tensor, 1e-4));
  EXPECT_EQ(workspace.helpers.size(), 1);
  EXPECT_ERROR(ModelWorkload::Steps(*WideModel("bidirectional"), inputs, 1), kInvalidArgument,
               "does not stream");
}

TEST(Profile, ListsTheNodesThatComputeAndNoViewOrFusedNode) {
  const auto model = WideModel("forward");
  Profile profile;
  Workspace workspace;
  workspace.profile = &profile;
  const auto workload = Must(ModelWorkload::Whole(*model, Must(model->RandomInputs(5, 1)), 2));
  ASSERT_OK(workload->Call(workspace));
  ASSERT_OK(workload->Call(workspace));
  std::vector<std::string> ops;
  for (const Profile::Entry& entry : profile.ByOperator()) {
    ops.push_back(entry.op);
    EXPECT_EQ(entry.nodes, 1);
  }
  std::ranges::sort(ops);
  EXPECT_EQ(ops, (std::vector<std::string>{"Conv", "GRU", "MatMul"}));
}

}  // namespace
}  // namespace gruve
