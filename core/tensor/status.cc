#include "gruve/tensor/status.h"

#include <algorithm>

#include "gruve/io/text.h"

namespace gruve {
namespace {

constexpr size_t kMaxQuotedBytes = 200;
constexpr char kReasonPayload[] = "gruve/reason";

}  // namespace

absl::Status WithReason(std::string_view reason, absl::Status status) {
  if (!reason.empty()) status.SetPayload(kReasonPayload, absl::Cord(Piece(reason)));
  return status;
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonPayload).value_or(absl::Cord()));
}

absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return WithReason(ReasonOf(status),
                    {status.code(), absl::StrCat(Piece(context), ": ", status.message())});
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
