// Reads the text files that flags name.

#ifndef GRUVE_ACCESS_TEXT_FILE_H_
#define GRUVE_ACCESS_TEXT_FILE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

// Reads a small UTF-8 file, without its byte order mark and with "\n" for its line ends. An error
// names the flag that gave the path.
absl::StatusOr<std::string> ReadFlagFile(std::string_view flag, const std::string& path);

// Returns text such as `--tls-key "server.key"`.
std::string DescribeFlagFile(std::string_view flag, const std::string& path);

}  // namespace gruve

#endif  // GRUVE_ACCESS_TEXT_FILE_H_
