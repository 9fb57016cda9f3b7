#ifndef GRUVE_ACCESS_TEXT_FILE_H_
#define GRUVE_ACCESS_TEXT_FILE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

// A small file as editors and shells save it, in UTF-8 or UTF-16 and with any line ends, as plain
// bytes with "\n". An error names the flag that gave the path.
absl::StatusOr<std::string> ReadFlagFile(std::string_view flag, const std::string& path);

// Such as `--tls-key "server.key"`.
std::string DescribeFlagFile(std::string_view flag, const std::string& path);

}  // namespace gruve

#endif  // GRUVE_ACCESS_TEXT_FILE_H_
