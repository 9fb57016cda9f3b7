// One line of text, as fields and as numbers.

#ifndef GRUVE_IO_PARSE_H_
#define GRUVE_IO_PARSE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve {

// Views of a line that the caller keeps.
using Fields = std::vector<std::string_view>;

// `line` with the minus sign and the no-break space that some locales write turned into ASCII.
std::string PlainText(std::string_view line);

// Cuts `line` at each `separator` outside double quotes, and takes the quotes and outer blanks off
// each field. The separator ' ' stands for any run of blanks.
Fields SplitFields(std::string_view line, char separator);

// The text of a field from SplitFields, whose quotes are still doubled.
std::string UnquotedText(std::string_view field);

// Whether a field of `line` opens a double quote that it does not close.
bool EndsInsideQuotes(std::string_view line);

// A number such as -1.5e3, nan or inf, whose decimal `mark` is '.' or ','. The other mark may group
// thousands, as in 1,234.5. Empty if it is anything else, or too large for a double.
std::optional<double> ParseFloat(std::string_view field, char mark = '.');

// The same, with an error that names the column and its text.
absl::StatusOr<double> ParseFloatInColumn(std::string_view field, char mark, size_t column);
std::optional<int64_t> ParseInt(std::string_view field);

// A number for each field, with a decimal point.
absl::StatusOr<std::vector<double>> ParseFloats(std::span<const std::string_view> fields);

}  // namespace gruve

#endif  // GRUVE_IO_PARSE_H_
