#include "gruve/io/text.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// These reorder or break the line that they are shown in.
bool IsLayoutControl(uint32_t code) {
  return code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x206f);
}

}  // namespace

absl::Status CheckNotUtf16(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return absl::OkStatus();
  return Invalid("the text is UTF-16; save it as UTF-8");
}

absl::StatusOr<std::string_view> Utf8Text(std::string_view bytes) {
  GRUVE_RETURN_IF_ERROR(CheckNotUtf16(bytes));
  if (bytes.find('\0') != std::string_view::npos) {
    return Invalid("the text is UTF-16, or is binary data; save it as UTF-8");
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  return bytes;
}

size_t PrintableLength(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned char lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  // Two-byte codes below 0xa0 are the C1 controls.
  const uint32_t smallest = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= smallest && code <= 0x10ffff && !surrogate && !IsLayoutControl(code) ? length : 0;
}

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) {
      absl::StrAppend(&shown, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
    }
    shown += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

absl::Status TextLines::Feed(std::string_view bytes, Visit visit) {
  while (!bytes.empty()) {
    // A CR ends its line at once, since waiting to see an LF would hold a live row back.
    if (std::exchange(after_cr_, false) && bytes[0] == '\n') {
      bytes.remove_prefix(1);
      continue;
    }
    const size_t length =
        std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) - bytes.begin();
    if (line_.size() + length > kMaxLineBytes) {
      return TooLarge("line ", number_, " is longer than the limit of ", kMaxLineBytes, " bytes");
    }
    line_ += bytes.substr(0, length);
    if (length == bytes.size()) break;
    after_cr_ = bytes[length] == '\r';
    bytes.remove_prefix(length + 1);
    const absl::StatusOr<std::string_view> text = Utf8Text(line_);
    if (!text.ok()) return Within(absl::StrCat("line ", number_), text.status());
    GRUVE_RETURN_IF_ERROR(visit(*text, number_++));
    line_.clear();
  }
  return absl::OkStatus();
}

absl::Status TextLines::Finish(Visit visit) {
  return line_.empty() ? absl::OkStatus() : Feed("\n", visit);
}

}  // namespace gruve
