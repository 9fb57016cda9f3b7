#include "gruve/client/command/session_file.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/io/text.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

constexpr char kSessionMagic[] = "gruve-sessions ";
constexpr int kSessionFileVersion = 1;
constexpr char kSessionsEnd[] = "@@end ";
// A record has this before it and a line end after it, so that it stays apart from its neighbour
// if either is damaged.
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

// That of another export, which was joined to one that had been cut. A record ends in Base64.
bool HoldsAHeader(absl::string_view records) {
  const std::string header = absl::StrCat(kSessionMagic, kSessionFileVersion);
  return absl::StrContains(records, header + "\n") || absl::StrContains(records, header + "\r");
}

// Takes one export from the start of `rest`, which is on line `line`.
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

}  // namespace

absl::StatusOr<SessionFile> SessionFile::Parse(std::string_view text) {
  // A zero byte is damage to one record, and must not refuse the others.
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

std::string NameRecord(int64_t line, const SessionRecord& record) {
  return absl::StrCat("line ", line, ", session ", Quoted(record.id), " of model ",
                      Quoted(record.model));
}

}  // namespace gruve::command
