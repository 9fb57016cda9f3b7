// gruve-bench-core. It times the engines of the GRU and the LSTM against a bare oneDNN primitive on
// one thread or, with --threads, times several threads against one.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "bare_onednn.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/status.h"
#include "measure.h"
#include "nlohmann/json.hpp"
#include "peak.h"

namespace gruve {
namespace {

constexpr const char* kUsage =
    "usage: gruve-bench-core [--json] [--cell gru|lstm] [--threads N] [SIZE,BATCH,STEPS ...]";

constexpr std::array<BenchShape, 13> kStandardShapes = {{{32, 1, 1},
                                                         {64, 1, 1},
                                                         {64, 1, 100},
                                                         {128, 1, 1},
                                                         {128, 1, 100},
                                                         {128, 64, 1},
                                                         {256, 1, 1},
                                                         {256, 1, 100},
                                                         {256, 8, 1},
                                                         {256, 64, 1},
                                                         {256, 32, 50},
                                                         {512, 1, 100},
                                                         {512, 64, 25}}};

// Batches, which are split by sequence, and wide layers at batch 1, which are split by unit.
constexpr std::array<BenchShape, 6> kThreadShapes = {
    {{128, 256, 1}, {256, 32, 50}, {512, 64, 25}, {256, 1, 100}, {512, 1, 100}, {1024, 1, 100}}};

const char* CellName(BenchCell cell) { return cell == BenchCell::kGru ? "GRU" : "LSTM"; }

absl::StatusOr<BenchShape> ParseShape(std::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(Piece(text), ',');
  BenchShape shape{};
  if (parts.size() == 3 && absl::SimpleAtoi(parts[0], &shape.size) &&
      absl::SimpleAtoi(parts[1], &shape.batch) && absl::SimpleAtoi(parts[2], &shape.steps) &&
      std::min({shape.size, shape.batch, shape.steps}) > 0) {
    return shape;
  }
  return Invalid("cannot read ", Quoted(text), "; ", kUsage);
}

std::string ShapeName(const BenchShape& shape) {
  return absl::StrCat(shape.size, ",", shape.batch, ",", shape.steps);
}

void PrintHeading(BenchCell cell) {
  absl::PrintF(
      "%s on one thread, %s, oneDNN %s. Microseconds a call: median and interquartile range.\n\n",
      CellName(cell), InstructionSetName(), OneDnnVersion());
  absl::PrintF("%-16s", "size,batch,steps");
  for (const char* name : kContenderNames) absl::PrintF("%15s", name);
  absl::PrintF("  f32/bf16  f32/int8  bare/auto  of FMA peak\n");
}

void PrintTiming(const Timing& timing) {
  const auto [micros, spread] = timing;
  absl::PrintF("%11.*f %2.0f%%", micros < 10 ? 2 : micros < 1000 ? 1 : 0, micros, 100 * spread);
}

void PrintRow(const Measurement& row) {
  absl::PrintF("%-16s", ShapeName(row.shape));
  for (const Timing& timing : row.timings) PrintTiming(timing);
  absl::PrintF("%10.2f%10.2f", row.bf16_vs_f32, row.int8_vs_f32);
  absl::PrintF("%11.2f  %3.0f%% of %.0f GFLOP/s\n", row.speedup, 100 * row.share_of_peak,
               row.peak_gflops);
  std::fflush(stdout);
}

nlohmann::ordered_json RowToJson(const Measurement& row) {
  nlohmann::ordered_json json = {{"size", row.shape.size},
                                 {"batch", row.shape.batch},
                                 {"steps", row.shape.steps},
                                 {"auto_engine", row.auto_engine},
                                 {"vs_onednn", row.speedup},
                                 {"share_of_peak", row.share_of_peak},
                                 {"peak_gflops", row.peak_gflops},
                                 {"bf16_engine", row.bf16_engine},
                                 {"bf16_vs_f32", row.bf16_vs_f32},
                                 {"int8_vs_f32", row.int8_vs_f32},
                                 {"bf16_error", row.bf16_error},
                                 {"int8_error", row.int8_error},
                                 {"onednn_int8_vs_f32", row.onednn_int8_vs_f32}};
  for (int i = 0; i < kContenderCount; ++i) {
    json[absl::StrCat(kContenderNames[i], "_us")] = row.timings[i].median_us;
    json[absl::StrCat(kContenderNames[i], "_spread")] = row.timings[i].spread;
  }
  return json;
}

// Each comparison prints a table unless `json` is set, and returns the same figures.
absl::StatusOr<nlohmann::ordered_json> CompareEngines(BenchCell cell,
                                                      std::span<const BenchShape> shapes,
                                                      bool json) {
  if (!json) PrintHeading(cell);
  nlohmann::ordered_json rows;
  double geomean = 1;
  double worst = INFINITY;
  for (const BenchShape& shape : shapes) {
    const absl::StatusOr<Measurement> row = Measure(cell, shape);
    if (!row.ok()) return Within(ShapeName(shape), row.status());
    geomean *= std::pow(row->speedup, 1.0 / shapes.size());
    worst = std::min(worst, row->speedup);
    rows.push_back(RowToJson(*row));
    if (!json) PrintRow(*row);
  }
  if (!json) {
    absl::PrintF(
        "\nauto is %.2f times as fast as bare oneDNN by geometric mean, and %.2f at worst.\n\n",
        geomean, worst);
  }
  return nlohmann::ordered_json{{"geomean_vs_onednn", geomean},
                                {"worst_vs_onednn", worst},
                                {"instruction_set", InstructionSetName()},
                                {"onednn_version", OneDnnVersion()},
                                {"rows", rows}};
}

absl::StatusOr<nlohmann::ordered_json> CompareThreads(BenchCell cell,
                                                      std::span<const BenchShape> shapes,
                                                      int threads, bool json) {
  if (!json) {
    absl::PrintF(
        "%s, %s. Microseconds a call by the wall clock: median and interquartile range.\n\n",
        CellName(cell), InstructionSetName());
    absl::PrintF("%-16s%15s%7d threads    ratio\n", "size,batch,steps", "1 thread", threads);
  }
  nlohmann::ordered_json rows;
  for (const BenchShape& shape : shapes) {
    const absl::StatusOr<ThreadScaling> row = MeasureThreads(cell, shape, threads);
    if (!row.ok()) return Within(ShapeName(shape), row.status());
    rows.push_back({{"size", shape.size},
                    {"batch", shape.batch},
                    {"steps", shape.steps},
                    {"one_thread_us", row->alone.median_us},
                    {"one_thread_spread", row->alone.spread},
                    {"threads_us", row->together.median_us},
                    {"threads_spread", row->together.spread},
                    {"vs_one_thread", row->speedup}});
    if (json) continue;
    absl::PrintF("%-16s", ShapeName(shape));
    PrintTiming(row->alone);
    PrintTiming(row->together);
    absl::PrintF("%9.2f\n", row->speedup);
  }
  if (!json) std::puts("");
  return nlohmann::ordered_json{
      {"threads", threads}, {"instruction_set", InstructionSetName()}, {"rows", rows}};
}

// In JSON, the GRU's figures are at the top level, and the LSTM's are the same keys under "lstm".
absl::Status CompareCells(std::span<const BenchCell> cells, std::span<const BenchShape> shapes,
                          int threads, bool json) {
  nlohmann::ordered_json all;
  for (const BenchCell cell : cells) {
    auto figures = threads > 1 ? CompareThreads(cell, shapes, threads, json)
                               : CompareEngines(cell, shapes, json);
    if (!figures.ok()) return Within(CellName(cell), figures.status());
    (cell == BenchCell::kGru ? all : all["lstm"]) = *std::move(figures);
  }
  if (json) std::puts(all.dump().c_str());
  return absl::OkStatus();
}

absl::Status RunBenchmark(const std::vector<std::string_view>& arguments) {
  bool json = false;
  int threads = 1;
  std::vector<BenchCell> cells = {BenchCell::kGru, BenchCell::kLstm};
  std::vector<BenchShape> shapes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--help") {
      std::puts(kUsage);
      return absl::OkStatus();
    }
    if (arguments[i] == "--json") {
      json = true;
    } else if (arguments[i] == "--cell") {
      const std::string_view name = ++i < arguments.size() ? arguments[i] : "";
      if (name != "gru" && name != "lstm")
        return Invalid("--cell is ", Quoted(name), ", expected gru or lstm");
      cells = {name == "gru" ? BenchCell::kGru : BenchCell::kLstm};
    } else if (arguments[i] == "--threads") {
      const std::string_view count = ++i < arguments.size() ? arguments[i] : "";
      if (!absl::SimpleAtoi(Piece(count), &threads) || threads < 1 ||
          threads > BorrowedThreads::kMaxThreads) {
        return Invalid("--threads is ", Quoted(count), ", expected 1 to ",
                       BorrowedThreads::kMaxThreads);
      }
    } else {
      GRUVE_ASSIGN_OR_RETURN(shapes.emplace_back(), ParseShape(arguments[i]));
    }
  }
  if (shapes.empty() && threads > 1) shapes.assign(kThreadShapes.begin(), kThreadShapes.end());
  if (shapes.empty()) shapes.assign(kStandardShapes.begin(), kStandardShapes.end());
  return CompareCells(cells, shapes, threads, json);
}

}  // namespace
}  // namespace gruve

int main(int argc, char** argv) {
  const absl::Status status = gruve::RunBenchmark({argv + 1, argv + argc});
  if (!status.ok()) absl::FPrintF(stderr, "gruve-bench-core: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
