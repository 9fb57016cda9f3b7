#include "gruve/tensor/status.h"

#include <algorithm>

#include "gruve/tensor/text.h"

namespace gruve {
namespace {

constexpr size_t kMaxQuotedBytes = 200;

}  // namespace

absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(Piece(context), ": ", status.message())};
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty() && quoted.size() < kMaxQuotedBytes) {
    const size_t length = std::max<size_t>(PrintableLength(text), 1);
    if (text[0] == '"' || text[0] == '\\') quoted += '\\';
    quoted += Printable(text.substr(0, length));
    text.remove_prefix(length);
  }
  return quoted + (text.empty() ? "\"" : "...\"");
}

}  // namespace gruve
