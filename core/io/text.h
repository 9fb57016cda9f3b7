// Text that comes from outside: how it is read from a file's bytes, and how it is shown.

#ifndef GRUVE_IO_TEXT_H_
#define GRUVE_IO_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve {

// Returns a view of `bytes` without their byte order mark. Text is UTF-8: UTF-16 and binary data
// get an error that says so. Bytes of another code page pass as they are.
absl::StatusOr<std::string_view> Utf8Text(std::string_view bytes);

// Makes only the check of Utf8Text for the byte order mark of UTF-16. It is for a reader that has a
// better error of its own for binary data.
absl::Status CheckNotUtf16(std::string_view bytes);

// Returns the length of the character that starts `text`, which must not be empty. Returns 0 if it
// is not valid UTF-8, or is a control character, a line separator or a mark of writing direction.
size_t PrintableLength(std::string_view text);

// Returns `text` with each byte of a character that is not printable written as \xNN.
std::string Printable(std::string_view text);

}  // namespace gruve

#endif  // GRUVE_IO_TEXT_H_
