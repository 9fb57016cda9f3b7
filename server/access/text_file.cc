#include "gruve/access/text_file.h"

#include "absl/strings/str_replace.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// In UTF-16, whatever is not ASCII becomes the byte 0xff.
std::string DecodeSavedText(std::string_view bytes) {
  std::string text;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    const size_t low = bytes[0] == '\xff' ? 0 : 1;
    for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
      const bool is_ascii = bytes[at + 1 - low] == 0 && (bytes[at + low] & 0x80) == 0;
      text.push_back(is_ascii ? bytes[at + low] : '\xff');
    }
  } else {
    text = bytes;
  }
  // Files that were joined have a byte-order mark in the middle.
  return absl::StrReplaceAll(
      text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\xef\xbb\xbf", ""}, {"\xc2\xa0", " "}});
}

}  // namespace

absl::StatusOr<std::string> ReadFlagFile(std::string_view flag, const std::string& path) {
  constexpr int64_t kMostBytes = 16 << 20;
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMostBytes);
  if (!bytes.ok()) return Within(flag, bytes.status());
  return DecodeSavedText(*bytes);
}

std::string DescribeFlagFile(std::string_view flag, const std::string& path) {
  return absl::StrCat(Piece(flag), " ", Quoted(path));
}

}  // namespace gruve
