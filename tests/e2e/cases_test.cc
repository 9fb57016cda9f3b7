// The conformance cases, through gruve-server and the command.

#include <algorithm>
#include <map>

#include "command.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "shared_case.h"

namespace gruve {
namespace {

// One server for each engine, started when first needed.
CommandRunner RunnerFor(const std::string& engine) {
  static std::map<std::string, ServerProcess> servers;
  const auto found = servers.try_emplace(engine, SharedDir() / "cases", Words{"--engine", engine});
  return CommandRunner(found.first->second.address());
}

using CaseAndEngine = std::tuple<std::string, const char*>;

class ConformanceTest : public testing::TestWithParam<CaseAndEngine> {};

void ExpectChunksMatch(const std::string& name, const SharedCase& c, const CommandRunner& runner) {
  for (const int64_t chunk : {int64_t{1}, int64_t{7}, c.frames}) {
    SCOPED_TRACE("in chunks of " + std::to_string(chunk));
    c.ExpectClose(
        runner.Outputs({"stream", name, "--input", c.input_file, "--chunk", std::to_string(chunk)}),
        c.expected);
  }
}

void ExpectSecondCommandContinues(const std::string& name, const SharedCase& c,
                                  const CommandRunner& runner) {
  const auto stream = [&](int64_t start, int64_t count) {
    const std::string part = runner.Save("part.npz", c.Cut(c.inputs, start, count));
    return runner.Outputs({"stream", name, "--input", part, "--session", "s", "--chunk", "3"});
  };
  const int64_t half = c.frames / 2;
  NamedTensors first = c.Cut(c.expected, 0, half);
  std::erase_if(first, [&](const NamedTensor& named) { return !c.time_axes.contains(named.name); });
  c.ExpectClose(stream(0, half), first);
  c.ExpectClose(stream(half, c.frames - half), c.Cut(c.expected, half, c.frames - half));
  EXPECT_TRUE(Succeeds(runner.Gruve({"sessions", "close", name, "s"})));
}

TEST_P(ConformanceTest, GivesTheExpectedValues) {
  const auto [name, engine] = GetParam();
  SKIP_WITHOUT_SHARED("cases/" + name);
  const SharedCase c(name);
  const CommandRunner runner = RunnerFor(engine);
  c.ExpectClose(runner.Outputs({"infer", name, "--input", c.input_file}), c.expected);
  if (c.time_axes.empty()) return;
  ExpectChunksMatch(name, c, runner);
  ExpectSecondCommandContinues(name, c, runner);
}

std::string CaseTitle(const testing::TestParamInfo<CaseAndEngine>& info) {
  std::string title = std::get<0>(info.param) + "_" + std::get<1>(info.param);
  std::ranges::replace(title, '-', '_');
  return title;
}

INSTANTIATE_TEST_SUITE_P(Cases, ConformanceTest,
                         testing::Combine(testing::ValuesIn(ListSharedCases("cases")),
                                          testing::Values("auto", "onednn", "fused")),
                         CaseTitle);

class EachEngineTest : public testing::TestWithParam<const char*> {};

TEST_P(EachEngineTest, PoseFallMatchesNinetyOfItsLabels) {
  SKIP_WITHOUT_SHARED("cases");
  const SharedCase c("real-pose-fall");
  const Tensor scores =
      Named(RunnerFor(GetParam()).Outputs({"infer", "real-pose-fall", "--input", c.input_file}),
            "output");
  const Tensor labels = Must(FromFile(c.folder / "labels.npy"))[0].tensor;
  ASSERT_EQ(labels.element_count(), 92);
  int matches = 0;
  for (int64_t i = 0; i < labels.element_count(); ++i) {
    const std::span<float> row = scores.At(i).values<float>();
    if (std::ranges::max_element(row) - row.begin() == labels.data<int64_t>()[i]) ++matches;
  }
  EXPECT_EQ(matches, 90);
}

INSTANTIATE_TEST_SUITE_P(Engines, EachEngineTest, testing::Values("auto", "onednn", "fused"));

TEST(SharedCases, ACsvFillsABatchMajorInput) {
  SKIP_WITHOUT_SHARED("cases");
  const SharedCase c("torch-regressor");
  const CommandRunner runner = RunnerFor("auto");
  const std::string rows = CsvRows(Named(c.inputs, "x").At(0));
  c.ExpectClose(
      runner.Outputs({"infer", "torch-regressor", "--input", runner.SaveText("x.csv", rows)}),
      c.expected);
  const ProcessResult live = runner.Gruve({"stream", "torch-regressor", "--chunk", "4"}, rows);
  c.ExpectClose({{"y", FramesOfCsv(live.out).Transposed({1, 0, 2})}}, c.expected);
}

TEST(SharedCases, WithoutATimeAxisRowsAreABatchOrElseSteps) {
  SKIP_WITHOUT_SHARED("cases");
  const SharedCase c("torch-cell");
  const CommandRunner runner = RunnerFor("auto");
  c.ExpectClose(runner.Outputs({"stream", "torch-cell", "--input", c.input_file}), c.expected);

  const Tensor x = Named(c.inputs, "x");
  const std::string csv = runner.SaveText("x.csv", CsvRows(x));
  const auto infer = [&](const NamedTensors& inputs) {
    return runner.Outputs({"infer", "torch-cell", "--input", runner.Save("x.npz", inputs)});
  };
  c.ExpectClose(runner.Outputs({"infer", "torch-cell", "--input", csv}), infer({{"x", x}}));

  const ProcessResult live = runner.Gruve({"stream", "torch-cell", "--chunk", "3"}, CsvRows(x));
  const Tensor printed = FramesOfCsv(live.out);
  ASSERT_EQ(printed.size(0), x.size(0));
  Tensor h = Must(Zeros({1, printed.size(2)}));
  for (int64_t row = 0; row < x.size(0); ++row) {
    h = Named(infer({{"x", x.Slice(0, row, 1)}, {"h", h}}), "h_next");
    EXPECT_TRUE(IsClose(printed.At(row), h));
  }
  c.ExpectClose(runner.Outputs({"stream", "torch-cell", "--input", csv}), {{"h_next", h}});
}

TEST(SharedCases, TokensComeInAColumnOrARow) {
  SKIP_WITHOUT_SHARED("cases");
  const std::string name = "torch-text-classifier";
  const SharedCase c(name);
  const CommandRunner runner = RunnerFor("auto");
  const Tensor tokens = Named(c.inputs, "tokens").Slice(0, 0, 1);
  const NamedTensors first = {{"probabilities", Named(c.expected, "probabilities").Slice(0, 0, 1)}};
  for (const std::string& file :
       {runner.SaveText("column.csv", CsvRows(tokens.At(0))),
        runner.SaveText("row.csv", CsvRows(tokens)),
        runner.Save("int32.npy", {{"", Must(CopyOf(tokens, DataType::kInt32))}})}) {
    c.ExpectClose(runner.Outputs({"infer", name, "--input", file}), first);
  }
  EXPECT_TRUE(FailsWith(runner.Gruve({"infer", name, "--input", "-"}, "3\n1.5\n"), "1.5"));
  EXPECT_TRUE(
      FailsWith(runner.Gruve({"stream", name, "--input", c.input_file}), "does not stream"));
}

}  // namespace
}  // namespace gruve
