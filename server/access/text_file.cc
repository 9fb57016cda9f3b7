#include "gruve/access/text_file.h"

#include "absl/strings/str_replace.h"
#include "gruve/io/text.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<std::string> ReadFlagFile(std::string_view flag, const std::string& path) {
  constexpr int64_t kMaxBytes = 16 << 20;
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMaxBytes);
  if (!bytes.ok()) return Within(flag, bytes.status());
  GRUVE_RETURN_IF_ERROR(Within(DescribeFlagFile(flag, path), CheckNotUtf16(*bytes)));
  // Files that were joined have a byte order mark in the middle.
  return absl::StrReplaceAll(
      *bytes, {{"\r\n", "\n"}, {"\r", "\n"}, {"\xef\xbb\xbf", ""}, {"\xc2\xa0", " "}});
}

std::string DescribeFlagFile(std::string_view flag, const std::string& path) {
  return absl::StrCat(Piece(flag), " ", Quoted(path));
}

}  // namespace gruve
