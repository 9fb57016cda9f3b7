#include "gruve/client/command/profile.h"

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "gruve/client/command/csv_layout.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/terminal.h"
#include "gruve/graph/profile/profile.h"
#include "gruve/graph/profile/workload.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

struct TimedCalls {
  double calls = 0;
  double seconds = 0;
};

absl::StatusOr<TimedCalls> RepeatBriefly(ModelWorkload& workload, Workspace& workspace) {
  constexpr double kSeconds = 0.15;
  const auto start = std::chrono::steady_clock::now();
  TimedCalls timed;
  for (; timed.seconds < kSeconds; ++timed.calls) {
    GRUVE_RETURN_IF_ERROR(workload.Call(workspace));
    timed.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return timed;
}

void PrintEntries(const std::vector<Profile::Entry>& entries, double calls, bool by_node) {
  double total = 0;
  for (const Profile::Entry& entry : entries) total += entry.seconds;
  std::vector<Cells> rows = {{"        us", " share", "operator", by_node ? "node" : "nodes"}};
  for (const Profile::Entry& entry : entries) {
    rows.push_back({absl::StrFormat("%10.2f", 1e6 * entry.seconds / calls),
                    absl::StrFormat("%5.1f%%", 100 * entry.seconds / total),
                    entry.op.empty() ? "(outputs)" : entry.op,
                    by_node ? entry.name : absl::StrCat(entry.nodes)});
  }
  Print("\n");
  PrintColumns(rows, "  ");
}

absl::Status PrintProfile(const std::string& title, ModelWorkload& workload, int64_t rows) {
  Workspace workspace;
  // The first call plans, and grows the workspace.
  GRUVE_RETURN_IF_ERROR(workload.Call(workspace));
  // Timing each node slows a call, so the total comes from calls of its own.
  GRUVE_ASSIGN_OR_RETURN(const TimedCalls plain, RepeatBriefly(workload, workspace));
  Profile profile;
  workspace.profile = &profile;
  GRUVE_ASSIGN_OR_RETURN(const TimedCalls profiled, RepeatBriefly(workload, workspace));

  const double micros = 1e6 * plain.seconds / plain.calls;
  Print(absl::StrFormat("\nProfile of %s: %.2f us", title, micros));
  Print(rows == 1 ? "\n"
                  : absl::StrFormat(" for %d rows, %.2f us a row\n", rows,
                                    micros / static_cast<double>(rows)));
  PrintEntries(profile.ByOperator(), profiled.calls, /*by_node=*/false);
  PrintEntries(profile.ByNode(), profiled.calls, /*by_node=*/true);
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> InputsToProfile(const Model& model, const v1::ModelInfo& info,
                                             const Arguments& arguments) {
  if (arguments.input.empty()) {
    absl::StatusOr<NamedTensors> random = model.RandomInputs(arguments.frames, /*seed=*/1);
    const absl::Status fits = random.ok() ? model.Prepare(*random).status() : random.status();
    if (fits.ok()) return random;
    return Within("it does not take a random input, so give --input or other --frames", fits);
  }
  GRUVE_ASSIGN_OR_RETURN(InputFile file, ReadInputFile(arguments, info));
  if (file.csv_input != nullptr) {
    Tensor& table = file.tensors[0].tensor;
    GRUVE_ASSIGN_OR_RETURN(table, LayOutRows(*file.csv_input, table));
  }
  return file.tensors;
}

}  // namespace

absl::Status PrintProfiles(const Model& model, const v1::ModelInfo& info,
                           const Arguments& arguments) {
  constexpr int64_t kMaxInputBytes = 1 << 30;
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, InputsToProfile(model, info, arguments));
  std::string title = "a whole sequence";
  int64_t bytes = 0;
  for (const auto& [name, tensor] : inputs) {
    absl::StrAppend(&title, ", ", Printable(name), " ", ShapeToString(tensor.shape()));
    bytes += arguments.rows * tensor.byte_count();
  }
  if (bytes > kMaxInputBytes) {
    return TooLarge("the inputs of all rows take ", bytes, " bytes, above the limit of ",
                    kMaxInputBytes);
  }
  GRUVE_ASSIGN_OR_RETURN(auto workload, ModelWorkload::Whole(model, inputs, arguments.rows));
  GRUVE_RETURN_IF_ERROR(PrintProfile(title, *workload, arguments.rows));
  if (model.streamer() == nullptr) return absl::OkStatus();
  workload.reset();
  GRUVE_ASSIGN_OR_RETURN(workload, ModelWorkload::Steps(model, inputs, arguments.rows));
  return PrintProfile("a step of one frame", *workload, arguments.rows);
}

}  // namespace gruve::command
