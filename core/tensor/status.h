// Short ways to make, annotate and pass on an absl::Status.

#ifndef GRUVE_TENSOR_STATUS_H_
#define GRUVE_TENSOR_STATUS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gruve {

// Debian's Abseil has a string_view of its own, which does not convert from the standard one.
inline absl::string_view Piece(std::string_view text) { return {text.data(), text.size()}; }

// Returns INVALID_ARGUMENT, for input that is wrong.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Returns UNIMPLEMENTED, for valid input that gruve does not support.
template <typename... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// Returns RESOURCE_EXHAUSTED, for input that is past a stated limit.
template <typename... Parts>
absl::Status TooLarge(const Parts&... parts) {
  return absl::ResourceExhaustedError(absl::StrCat(parts...));
}

// Returns `status` with a reason, which is a word such as "OVERLOADED" that programs can test
// instead of the message. docs/api.md lists the reasons. An empty one changes nothing.
absl::Status WithReason(std::string_view reason, absl::Status status);
// Returns an empty string if `status` has no reason.
std::string ReasonOf(const absl::Status& status);

// Returns `status` with "context: " before its message. It keeps its reason, and OK stays OK.
absl::Status Within(std::string_view context, const absl::Status& status);

// Makes text from a user or a file safe for one line of a message or log. Puts it in double quotes,
// escapes control characters and invalid UTF-8, and truncates it if it is very long.
std::string Quoted(std::string_view text);

}  // namespace gruve

#define GRUVE_RETURN_IF_ERROR(expression)                                          \
  do {                                                                             \
    if (absl::Status gruve_status = (expression); !gruve_status.ok()) [[unlikely]] \
      return gruve_status;                                                         \
  } while (false)

#define GRUVE_CONCAT_INNER(a, b) a##b
#define GRUVE_CONCAT(a, b) GRUVE_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GRUVE_ASSIGN_OR_RETURN_INNER(result, target, ...) \
  auto result = (__VA_ARGS__);                            \
  if (!result.ok()) [[unlikely]]                          \
    return std::move(result).status();                    \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define GRUVE_ASSIGN_OR_RETURN(target, ...) \
  GRUVE_ASSIGN_OR_RETURN_INNER(GRUVE_CONCAT(gruve_result_, __COUNTER__), target, __VA_ARGS__)

#endif  // GRUVE_TENSOR_STATUS_H_
