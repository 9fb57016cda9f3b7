// `gruve sessions export` and `import`, and their file format, which docs/command.md describes.

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/input_file.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/terminal.h"
#include "gruve/io/text.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

struct SessionFile {
  std::vector<SessionRecord> records;
  // The line number of each record.
  std::vector<int64_t> lines;
  // A message for each record that cannot be read or imported.
  std::vector<std::string> faults;
  // The number of sessions that the file says it has.
  int64_t count = 0;
};

std::string NameRecord(int64_t line, const SessionRecord& record) {
  return absl::StrCat("line ", line, ", session ", Quoted(record.id), " of model ",
                      Quoted(record.model));
}

constexpr char kSessionMagic[] = "gruve-sessions ";
constexpr int kSessionFileVersion = 1;
constexpr char kSessionsEnd[] = "@@end ";
// This precedes a record and a newline follows it, so records stay separate if one mark is damaged.
constexpr char kRecordMark = '@';

std::string EscapeName(const std::string& name) {
  std::string text;
  for (const char c : name) {
    if (absl::ascii_isgraph(c) && c != kRecordMark && c != '\\') {
      text += c;
    } else {
      const auto byte = static_cast<uint8_t>(c);
      absl::StrAppend(&text, "\\", byte >> 6, byte >> 3 & 7, byte & 7);
    }
  }
  return text;
}

void ParseRecord(absl::string_view text, int64_t line, SessionFile& file) {
  const std::vector<absl::string_view> fields = absl::StrSplit(text, absl::MaxSplits(' ', 2));
  SessionRecord record;
  if (fields.size() != 3 || !absl::CUnescape(fields[0], &record.model) ||
      !absl::CUnescape(fields[1], &record.id)) {
    file.faults.push_back(
        absl::StrCat("line ", line, " is damaged: ", Quoted(std::string(text.substr(0, 40)))));
  } else if (!absl::Base64Unescape(fields[2], &record.bytes)) {
    file.faults.push_back(NameRecord(line, record) + ": its record is damaged");
  } else {
    file.records.push_back(std::move(record));
    file.lines.push_back(line);
  }
}

// Returns whether another export starts among `records`, as when it was appended to a truncated
// one. A record cannot look like a header, because it ends in Base64.
bool HoldsAHeader(absl::string_view records) {
  const std::string header = absl::StrCat(kSessionMagic, kSessionFileVersion);
  return absl::StrContains(records, header + "\n") || absl::StrContains(records, header + "\r");
}

// Consumes one export from the start of `rest`, which is on line `line`.
absl::Status ParseExport(absl::string_view& rest, int64_t line, SessionFile& file) {
  const absl::string_view header = rest.substr(0, rest.find_first_of("\n@"));
  int version = 0;
  if (absl::string_view number = header;
      !absl::ConsumePrefix(&number, kSessionMagic) || !absl::SimpleAtoi(number, &version)) {
    return Invalid("line ", line, " starts with ", Quoted(std::string(header.substr(0, 20))),
                   ", expected \"gruve-sessions 1\", as gruve sessions export writes");
  }
  if (version != kSessionFileVersion) {
    return Unsupported("it has format version ", version, ", expected ", kSessionFileVersion);
  }
  rest.remove_prefix(header.size());

  const absl::string_view records = rest.substr(0, rest.find(kSessionsEnd));
  rest.remove_prefix(records.size());
  const bool has_end = absl::ConsumePrefix(&rest, kSessionsEnd);
  const absl::string_view digits = rest.substr(0, rest.find(' '));
  rest.remove_prefix(digits.size());
  uint32_t count = 0;
  if (!has_end || HoldsAHeader(records) || !absl::SimpleAtoi(digits, &count) ||
      !absl::ConsumePrefix(&rest, " sessions")) {
    return absl::DataLossError("it is cut short: its last line is not \"@@end COUNT sessions\"");
  }
  file.count += count;
  for (const absl::string_view text : absl::StrSplit(records, '\n')) {
    for (const absl::string_view part : absl::StrSplit(text, kRecordMark, absl::SkipWhitespace())) {
      ParseRecord(absl::StripAsciiWhitespace(part), line, file);
    }
    ++line;
  }
  return absl::OkStatus();
}

// A damaged record is only listed in `faults`, but a truncated file is an error. Several exports
// may follow one another.
absl::StatusOr<SessionFile> ParseSessionFile(std::string_view text) {
  // Utf8Text would refuse the whole file for a zero byte, which damages only one record.
  GRUVE_RETURN_IF_ERROR(CheckNotUtf16(text));
  SessionFile file;
  absl::string_view rest = Piece(text);
  int64_t line = 1;
  for (const char* counted = rest.data();;) {
    rest = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(rest, "\xef\xbb\xbf"));
    line += std::count(std::exchange(counted, rest.data()), rest.data(), '\n');
    GRUVE_RETURN_IF_ERROR(ParseExport(rest, line, file));
    rest = absl::StripLeadingAsciiWhitespace(rest);
    if (rest.empty()) break;
  }
  if (file.faults.empty() && std::ssize(file.records) != file.count) {
    file.faults.push_back(absl::StrCat("it has ", file.records.size(),
                                       " records, but was written with ", file.count));
  }
  return file;
}

std::string FormatSessionFile(std::span<const SessionRecord> records) {
  std::string text = absl::StrCat(kSessionMagic, kSessionFileVersion, "\n");
  for (const SessionRecord& record : records) {
    text += kRecordMark;
    absl::StrAppend(&text, EscapeName(record.model), " ", EscapeName(record.id), " ",
                    absl::Base64Escape(record.bytes), "\n");
  }
  absl::StrAppend(&text, kSessionsEnd, records.size(), " sessions\n");
  return text;
}

using IdsByModel = std::map<std::string, std::vector<std::string>>;

absl::StatusOr<IdsByModel> ChooseSessions(const Client& client, const Arguments& arguments) {
  IdsByModel chosen;
  if (arguments.sessions.empty()) {
    GRUVE_ASSIGN_OR_RETURN(const auto listed, client.ListSessions(arguments.model));
    for (const v1::SessionInfo& info : listed) chosen[info.model()].push_back(info.id());
    // Report a mistyped name, which would otherwise look like a model without sessions.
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

// Lists the faults on stdout, since a command that fails writes only one line to stderr.
absl::Status ReportFaults(const std::string& done, const std::vector<std::string>& faults) {
  if (faults.empty()) return absl::OkStatus();
  for (const std::string& fault : faults) Print(Printable(fault) + "\n");
  return absl::UnknownError(absl::StrCat(
      done, "; ", faults.front(),
      faults.size() > 1 ? absl::StrCat("; stdout lists all ", faults.size(), " faults") : ""));
}

}  // namespace

absl::Status ExportSessions(const Arguments& arguments) {
  // The records cannot go to stdout, where faults are listed.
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
  // If every session failed, do not overwrite an earlier export with an empty one.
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
  if (faults.empty()) PrintToStderr(done);
  return ReportFaults(done, faults);
}

absl::Status ImportSessions(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const std::string text,
                         ReadFile(arguments.input == kStdin ? "/dev/stdin" : arguments.input));
  absl::StatusOr<SessionFile> file = ParseSessionFile(text);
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
  if (file->faults.empty()) PrintToStderr(done);
  return ReportFaults(done, file->faults);
}

}  // namespace gruve::command
