// gruve sessions export, and import.

#include <algorithm>
#include <map>
#include <utility>

#include "gruve/client/command/commands.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/session_file.h"
#include "gruve/client/command/terminal.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

using IdsByModel = std::map<std::string, std::vector<std::string>>;

absl::StatusOr<IdsByModel> ChooseSessions(const Client& client, const Arguments& arguments) {
  IdsByModel chosen;
  if (arguments.sessions.empty()) {
    GRUVE_ASSIGN_OR_RETURN(const auto listed, client.ListSessions(arguments.model));
    for (const v1::SessionInfo& info : listed) chosen[info.model()].push_back(info.id());
    // A mistyped name must not pass for a model without sessions.
    if (listed.empty() && !arguments.model.empty()) {
      GRUVE_RETURN_IF_ERROR(client.DescribeModel(arguments.model).status());
    }
  } else {
    chosen[arguments.model] = arguments.sessions;
  }
  for (auto& [model, ids] : chosen) {
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  }
  return chosen;
}

// Each fault gets a line on stdout, since stderr has only one.
absl::Status ReportFaults(const std::string& done, const std::vector<std::string>& faults) {
  if (faults.empty()) return absl::OkStatus();
  for (const std::string& fault : faults) Print(Printable(fault) + "\n");
  return absl::UnknownError(absl::StrCat(
      done, "; ", faults.front(),
      faults.size() > 1 ? absl::StrCat("; stdout lists all ", faults.size(), " faults") : ""));
}

}  // namespace

absl::Status ExportSessions(const Arguments& arguments) {
  // Faults are listed on stdout.
  if (arguments.output == kStdin) return Invalid("--output is \"-\", expected the name of a file");
  const Client client = Connect(arguments);
  GRUVE_ASSIGN_OR_RETURN(const IdsByModel chosen, ChooseSessions(client, arguments));
  std::vector<SessionRecord> records;
  std::vector<std::string> faults;
  for (const auto& [model, ids] : chosen) {
    GRUVE_ASSIGN_OR_RETURN(auto results, client.ExportSessions(model, ids));
    for (absl::StatusOr<SessionRecord>& result : results) {
      if (result.ok()) {
        records.push_back(*std::move(result));
      } else {
        faults.emplace_back(result.status().message());
      }
    }
  }
  // An earlier export is worth more than a file with nothing of what was asked for.
  if (records.empty() && !faults.empty()) return ReportFaults("nothing was exported", faults);
  const std::string text = FormatSessionFile(records);
  if (std::ssize(text) > kMaxFileBytes) {
    return TooLarge("the sessions take ", text.size(), " bytes, above the limit of ", kMaxFileBytes,
                    " for a file: name some of them at a time");
  }
  GRUVE_RETURN_IF_ERROR(
      WritePrivately(arguments.output, [&] { return WriteFile(arguments.output, text); }));
  const std::string done = absl::StrCat("exported ", records.size(), " of ",
                                        records.size() + faults.size(), " sessions");
  if (faults.empty()) Tell(done);
  return ReportFaults(done, faults);
}

absl::Status ImportSessions(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const std::string text,
                         ReadFile(arguments.input == kStdin ? "/dev/stdin" : arguments.input));
  absl::StatusOr<SessionFile> file = SessionFile::Parse(text);
  if (!file.ok()) return Within(Quoted(arguments.input), file.status());
  GRUVE_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                         Connect(arguments).ImportSessions(file->records));
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].ok()) continue;
    file->faults.push_back(
        absl::StrCat(NameRecord(file->lines[i], file->records[i]), ": ", results[i].message()));
  }
  const std::string done =
      absl::StrCat("imported ", std::ranges::count_if(results, &absl::Status::ok), " of ",
                   file->count, " sessions");
  if (file->faults.empty()) Tell(done);
  return ReportFaults(done, file->faults);
}

}  // namespace gruve::command
