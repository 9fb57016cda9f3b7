// Text that comes from outside: how it is read from bytes, split into lines, and shown safely.

#ifndef GRUVE_IO_TEXT_H_
#define GRUVE_IO_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gruve {

// Returns a view of `bytes` without their byte order mark. Text is UTF-8: UTF-16 and binary data
// get an error that says so. Bytes of another code page pass as they are.
absl::StatusOr<std::string_view> Utf8Text(std::string_view bytes);

// Fails only on the byte order mark of UTF-16. A reader calls this in place of Utf8Text if it has a
// better error of its own for binary data.
absl::Status CheckNotUtf16(std::string_view bytes);

// Returns the length of the character that starts `text`, which must not be empty. Returns 0 if it
// is not valid UTF-8, or is a control character, a line separator or a mark of writing direction.
size_t PrintableLength(std::string_view text);

// Returns `text` with each byte of a character that is not printable written as \xNN.
std::string Printable(std::string_view text);

// Splits text, as it arrives, into lines that end in LF, CRLF or CR. Each line is read by Utf8Text,
// so files that were joined may each have a byte order mark. Not thread-safe.
class TextLines {
 public:
  static constexpr size_t kMaxLineBytes = size_t{4} << 20;

  // Receives a line without its terminator, and its number from 1. An error stops the reading.
  using Visit = absl::FunctionRef<absl::Status(std::string_view line, int64_t number)>;

  absl::Status Feed(std::string_view bytes, Visit visit);
  // Visits the last line, if it had no terminator.
  absl::Status Finish(Visit visit);

 private:
  std::string line_;
  int64_t number_ = 1;
  bool after_cr_ = false;
};

}  // namespace gruve

#endif  // GRUVE_IO_TEXT_H_
