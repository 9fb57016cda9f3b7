// Times one model in-process, for a driver that interleaves it with other runtimes.
//
// It loads the model, runs the input once and prints a line of JSON. Then for each line SECONDS on
// stdin, it makes calls for that long and prints another.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "gruve/graph/profile/profile.h"
#include "gruve/graph/profile/workload.h"
#include "gruve/import/import.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"
#include "gruve/tensor/thread_team.h"
#include "nlohmann/json.hpp"

namespace gruve {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

constexpr const char* kUsage =
    "usage: gruve-bench-models MODEL_FILE --input X.npz [--output Y.npz] [--engine E] "
    "[--precision P] [--threads N] [--rows R] [--stream] [--profile]";

struct BenchOptions {
  std::string model;
  std::string input;
  std::string output;
  EngineOptions engine;
  int threads = 1;
  int rows = 1;
  bool stream = false;
  bool profile = false;
};

absl::Status SetBenchOption(const std::string& flag, const std::string& value,
                            BenchOptions& options) {
  constexpr int kLargestCount = 1 << 16;
  if (flag == "--input" || flag == "--output") {
    (flag == "--input" ? options.input : options.output) = value;
  } else if (flag == "--engine") {
    GRUVE_ASSIGN_OR_RETURN(options.engine.engine, ParseEngine(value));
  } else if (flag == "--precision") {
    GRUVE_ASSIGN_OR_RETURN(options.engine.precision, ParsePrecision(value));
  } else if (flag == "--threads" || flag == "--rows") {
    int& count = flag == "--threads" ? options.threads : options.rows;
    if (!absl::SimpleAtoi(value, &count) || count < 1 || count > kLargestCount) {
      return Invalid(flag, " is ", Quoted(value), ", expected 1 to ", kLargestCount);
    }
  } else {
    return Invalid("there is no option ", Quoted(flag), "; ", kUsage);
  }
  return absl::OkStatus();
}

absl::StatusOr<BenchOptions> ParseBenchOptions(const std::vector<std::string>& words) {
  BenchOptions options;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    if (word == "--stream" || word == "--profile") {
      (word == "--stream" ? options.stream : options.profile) = true;
    } else if (word.starts_with("--") && index + 1 < words.size()) {
      GRUVE_RETURN_IF_ERROR(SetBenchOption(word, words[++index], options));
    } else if (!word.starts_with("--") && options.model.empty()) {
      options.model = word;
    } else {
      return Invalid("cannot read ", Quoted(word), "; ", kUsage);
    }
  }
  if (options.model.empty() || options.input.empty()) return Invalid(kUsage);
  return options;
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// getrusage() would count the process that this one was forked from.
int64_t PeakResidentBytes() {
  const std::string status = ReadFile("/proc/self/status").value_or("");
  const size_t place = status.find("VmHWM:");
  return place == std::string::npos ? 0 : 1024 * std::atoll(status.c_str() + place + 6);
}

void PrintLine(Json line) {
  line["peak_resident_bytes"] = PeakResidentBytes();
  std::puts(line.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  std::fflush(stdout);
}

absl::StatusOr<Json> TimeCalls(ModelWorkload& workload, Workspace& workspace, double seconds,
                               bool by_node) {
  Profile profile;
  workspace.profile = by_node ? &profile : nullptr;
  int64_t calls = 0;
  double spent = 0;
  absl::Status status;
  for (const Clock::time_point start = Clock::now(); status.ok() && (calls == 0 || spent < seconds);
       spent = SecondsSince(start), ++calls) {
    status = workload.Call(workspace);
  }
  workspace.profile = nullptr;
  GRUVE_RETURN_IF_ERROR(status);
  Json line = {{"calls", calls}, {"seconds", spent}};
  for (const Profile::Entry& node : profile.ByNode()) {
    line["nodes"].push_back({{"op", node.op}, {"name", node.name}, {"seconds", node.seconds}});
  }
  return line;
}

absl::Status RunModelBenchmark(const std::vector<std::string>& words) {
  GRUVE_ASSIGN_OR_RETURN(const BenchOptions options, ParseBenchOptions(words));
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, FromFile(options.input));
  Clock::time_point start = Clock::now();
  GRUVE_ASSIGN_OR_RETURN(const auto model, ImportModel(options.model, options.engine));
  Json first = {{"load_seconds", SecondsSince(start)}, {"precision_error", nullptr}};
  if (const std::optional<double> error = model->precision_error())
    first["precision_error"] = *error;

  ThreadTeam team(options.threads - 1);
  Workspace workspace;
  workspace.kernel.set_team(options.threads > 1 ? &team : nullptr);
  start = Clock::now();
  GRUVE_ASSIGN_OR_RETURN(
      const auto workload,
      (options.stream ? ModelWorkload::Steps : ModelWorkload::Whole)(*model, inputs, options.rows));
  first["prepare_seconds"] = SecondsSince(start);
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, workload->Answer(workspace));
  if (!options.output.empty()) GRUVE_RETURN_IF_ERROR(ToFile(options.output, outputs));
  PrintLine(first);

  for (std::string line; std::getline(std::cin, line);) {
    double seconds = 0;
    if (!absl::SimpleAtod(line, &seconds)) {
      return Invalid("read ", Quoted(line), ", expected a number of seconds");
    }
    GRUVE_ASSIGN_OR_RETURN(const Json timing,
                           TimeCalls(*workload, workspace, seconds, options.profile));
    PrintLine(timing);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gruve

int main(int argc, char** argv) {
  const absl::Status status = gruve::RunModelBenchmark({argv + 1, argv + argc});
  if (!status.ok()) absl::FPrintF(stderr, "gruve-bench-models: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
