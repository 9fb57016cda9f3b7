// `gruve bench`.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "gruve/client/command/backend.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/terminal.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/load/capacity.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

absl::StatusOr<LoadOptions> ReadLoadOptions(const Arguments& arguments) {
  LoadOptions options = arguments.load;
  options.address = arguments.server;
  options.client = arguments.client;
  options.extras = arguments.extras;
  options.model = arguments.model;
  if (!arguments.input.empty()) {
    GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo model,
                           DescribeServed(Connect(arguments), arguments.model));
    GRUVE_ASSIGN_OR_RETURN(InputFile file, ReadWholeSequences(arguments, model));
    options.inputs = std::move(file.tensors);
    std::erase_if(options.inputs, [&](const NamedTensor& input) {
      return FindInfo(model.inputs(), input.name)->is_state();
    });
  }
  return options;
}

absl::StatusOr<LoadResult> RunWithProgress(LoadOptions options) {
  Progress progress;
  options.on_progress = [&](double seconds, int64_t steps) {
    if (!progress.IsDue()) return;
    progress.Show(absl::StrFormat("%d sessions, %.1f of %g s, %.0f steps a second",
                                  options.sessions, seconds, options.seconds,
                                  static_cast<double>(steps) / seconds));
  };
  return RunLoad(options);
}

void PrintBenchJson(const LoadOptions& options, const LoadResult& result) {
  Print(absl::StrFormat(
      R"({"steps_per_second": %.1f, "p50_us": %.1f, "p90_us": %.1f, "p99_us": %.1f, )"
      R"("max_us": %.1f, "errors": %d, "steps": %d, "missed": %d, "seconds": %.3f, )"
      R"("sessions": %d, "per_message": %d, "connections": %d, "rate": %.9g)",
      result.steps_per_second, result.p50_us, result.p90_us, result.p99_us, result.max_us,
      result.errors, result.steps, result.missed, result.seconds, options.sessions,
      std::min(options.per_message, options.sessions), result.connections, options.rate));
  if (result.stored) {
    Print(absl::StrFormat(R"(, "durable_lag_mean_frames": %.1f, "durable_lag_max_frames": %d)",
                          result.durable_lag_mean, result.durable_lag_max));
  }
  Print("}\n");
}

void PrintSummary(const LoadOptions& options, const LoadResult& result) {
  std::vector<Cells> rows = {
      {"Steps a second", absl::StrFormat("%.0f", result.steps_per_second)},
      {"Latency", absl::StrFormat("p50 %.0f µs, p90 %.0f µs, p99 %.0f µs, max %.0f µs",
                                  result.p50_us, result.p90_us, result.p99_us, result.max_us)},
      {"Answered", absl::StrFormat("%d steps in %.2f s", result.steps, result.seconds)},
      {"Errors", absl::StrCat(result.errors)},
  };
  if (options.rate > 0) {
    rows.push_back({"Missed", absl::StrCat(result.missed, " steps were due but not yet sent")});
  }
  if (result.stored) {
    rows.push_back(
        {"Durable lag", absl::StrFormat("mean %.1f frames, max %d frames", result.durable_lag_mean,
                                        result.durable_lag_max)});
  }
  PrintColumns(rows);
}

// Returns the time that one step's input lasts.
absl::StatusOr<double> HopSeconds(const Arguments& arguments, const NamedTensors& inputs) {
  GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo model,
                         DescribeServed(Connect(arguments), arguments.model));
  const bool has_own_hop = model.has_audio() && inputs.empty();
  if (arguments.hop_seconds > 0 && has_own_hop) {
    return Invalid(
        "each step is one hop of this audio model; for another, give its samples by --input");
  }
  if (arguments.hop_seconds > 0) return arguments.hop_seconds;
  if (!has_own_hop) return Invalid("give --hop, the seconds from one step of a stream to its next");
  return static_cast<double>(model.session().hop()) / model.audio().sample_rate();
}

absl::Status BenchCapacity(const Arguments& arguments, const LoadOptions& options) {
  GRUVE_ASSIGN_OR_RETURN(const double hop, HopSeconds(arguments, options.inputs));
  GRUVE_ASSIGN_OR_RETURN(Capacity capacity, FindCapacity(options, hop, RunWithProgress));
  std::ranges::sort(capacity.trials, {}, &Capacity::Trial::streams);
  std::vector<std::string> objects;
  std::vector<Cells> rows = {{"Streams", "p50, ms", "p99, ms", "Kept up"}};
  for (const auto& [streams, result, kept_up] : capacity.trials) {
    objects.push_back(
        absl::StrFormat(R"({"streams": %d, "p50_us": %.1f, "p99_us": %.1f, "kept_up": %s})",
                        streams, result.p50_us, result.p99_us, kept_up ? "true" : "false"));
    rows.push_back({absl::StrCat(streams), absl::StrFormat("%.2f", result.p50_us / 1e3),
                    absl::StrFormat("%.2f", result.p99_us / 1e3), kept_up ? "yes" : "no"});
  }
  if (arguments.json) {
    Print(absl::StrFormat(
        R"({"capacity": %d, "hop_seconds": %.9g, "per_message": %d, "trials": [%s]})"
        "\n",
        capacity.streams, hop, options.per_message, absl::StrJoin(objects, ", ")));
  } else {
    PrintColumns(rows);
    Print(absl::StrFormat("\nCapacity: %d streams, with a p99 under one hop of %.4g ms\n",
                          capacity.streams, 1e3 * hop));
  }
  if (!capacity.refusal.empty()) PrintToStderr("more streams were refused: " + capacity.refusal);
  return FlushOutput();
}

}  // namespace

absl::Status Bench(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const LoadOptions options, ReadLoadOptions(arguments));
  if (arguments.capacity) return BenchCapacity(arguments, options);
  GRUVE_ASSIGN_OR_RETURN(const LoadResult result, RunWithProgress(options));
  if (result.errors > 0 && result.steps == 0) {
    return absl::UnknownError("every step failed, the first with: " + result.first_error);
  }
  (arguments.json ? PrintBenchJson : PrintSummary)(arguments.load, result);
  GRUVE_RETURN_IF_ERROR(FlushOutput());
  if (result.errors > 0) {
    PrintToStderr(
        absl::StrCat(result.errors, " steps failed, the first with: ", result.first_error));
  }
  return absl::OkStatus();
}

}  // namespace gruve::command
