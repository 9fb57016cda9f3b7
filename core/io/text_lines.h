// Text as lines, for readers that cannot wait for the end of their input.

#ifndef GRUVE_IO_TEXT_LINES_H_
#define GRUVE_IO_TEXT_LINES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace gruve {

// Cuts text, as it arrives, into lines that end in LF, CRLF or CR. Each line is read by Utf8Text,
// so files that were joined may each have a byte order mark. For one thread at a time.
class TextLines {
 public:
  static constexpr size_t kMaxLineBytes = size_t{4} << 20;

  // Takes a line without its end, and its number, from 1. An error stops the reading.
  using Visit = absl::FunctionRef<absl::Status(std::string_view line, int64_t number)>;

  absl::Status Feed(std::string_view bytes, Visit visit);
  // Gives the last line, if it has no end.
  absl::Status Finish(Visit visit);

 private:
  std::string line_;
  int64_t number_ = 1;
  bool after_cr_ = false;
};

}  // namespace gruve

#endif  // GRUVE_IO_TEXT_LINES_H_
