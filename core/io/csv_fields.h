// Splitting of one line of CSV into fields, and parsing of a field as a number.

#ifndef GRUVE_IO_CSV_FIELDS_H_
#define GRUVE_IO_CSV_FIELDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gruve {

// Views into a line, which must outlive them.
using Fields = std::vector<std::string_view>;

// Splits `line` at each `separator` outside double quotes, and strips the quotes and outer blanks
// from each field. The separator ' ' stands for any run of blanks.
Fields SplitFields(std::string_view line, char separator);

// Returns a field from SplitFields with each doubled quote made single.
std::string UnquotedText(std::string_view field);

// Whether a field of `line` opens a double quote that it does not close.
bool EndsInsideQuotes(std::string_view line);

// Parses a number such as -1.5e3, nan or inf, with either a decimal point or a decimal comma.
// Returns nothing for any other text, or if the number is too large for a double.
std::optional<double> ParseFloat(std::string_view field);
std::optional<int64_t> ParseInt(std::string_view field);

}  // namespace gruve

#endif  // GRUVE_IO_CSV_FIELDS_H_
