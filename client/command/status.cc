// `gruve status`.

#include "gruve/tensor/status.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/terminal.h"

namespace gruve::command {
namespace {

std::string DescribeStore(const v1::ServerStatus& status) {
  if (!status.has_store()) return "none, so sessions end with the server";
  const v1::StoreStatus& store = status.store();
  return absl::StrFormat("%s; %d sessions; %d with unsaved steps, up to %.1f s old",
                         store.up() ? "up" : "down", store.sessions(), store.unsaved_sessions(),
                         store.lag_seconds());
}

std::string Mean(double sum, int64_t count, int digits) {
  return count == 0 ? "-" : absl::StrFormat("%.*f", digits, sum / static_cast<double>(count));
}

Cells RowOf(const v1::ModelStatus& model) {
  Cells row = {model.name(), absl::StrCat(model.version())};
  if (model.ready()) {
    row.insert(row.end(), {absl::StrCat(model.sessions()), absl::StrCat(model.rows()),
                           absl::StrCat(model.errors()),
                           Mean(static_cast<double>(model.rows()), model.batches(), 1),
                           Mean(1000 * model.latency_seconds(), model.timed_requests(), 3)});
  }
  if (!model.problem().empty()) {
    row.push_back((model.ready() ? "stale: " : "not served: ") + model.problem());
  }
  return row;
}

}  // namespace

absl::Status ShowStatus(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const v1::ServerStatus status, Connect(arguments).GetStatus());
  if (arguments.json) return PrintJson(status);
  const absl::Duration uptime = absl::Seconds(static_cast<int64_t>(status.uptime_seconds()));
  PrintColumns({
      {"Server", absl::StrCat("gruve ", status.version(), status.ready() ? ", ready" : ", draining",
                              ", up for ", absl::FormatDuration(uptime))},
      {"Sessions", absl::StrCat(status.sessions(), " in memory")},
      {"Store", DescribeStore(status)},
  });
  Print("\n");
  std::vector<Cells> rows = {
      {"MODEL", "VERSION", "SESSIONS", "ROWS", "ERRORS", "MEAN_BATCH", "MEAN_MS"}};
  for (const v1::ModelStatus& model : status.models()) rows.push_back(RowOf(model));
  PrintColumns(rows);
  return absl::OkStatus();
}

}  // namespace gruve::command
