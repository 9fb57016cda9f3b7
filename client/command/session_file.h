// The file of `gruve sessions export`, which docs/command.md describes.

#ifndef GRUVE_CLIENT_COMMAND_SESSION_FILE_H_
#define GRUVE_CLIENT_COMMAND_SESSION_FILE_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/client.h"

namespace gruve::command {

struct SessionFile {
  // Damage to a record is no error here. A file that is cut short is one. Several exports may
  // follow one another.
  static absl::StatusOr<SessionFile> Parse(std::string_view text);

  std::vector<SessionRecord> records;
  // The line of each record.
  std::vector<int64_t> lines;
  // What is wrong with the rest, each with its line, and its session if that can be read.
  std::vector<std::string> faults;
  // How many sessions were written.
  int64_t count = 0;
};

std::string FormatSessionFile(std::span<const SessionRecord> records);

// Such as `line 3, session "a" of model "vad"`.
std::string NameRecord(int64_t line, const SessionRecord& record);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_SESSION_FILE_H_
