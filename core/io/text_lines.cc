#include "gruve/io/text_lines.h"

#include <algorithm>
#include <utility>

#include "gruve/io/text.h"
#include "gruve/tensor/status.h"

namespace gruve {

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
