#include "gruve/io/parse.h"

#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

bool IsBlankChar(char c) { return c == ' ' || c == '\t'; }

std::string_view WithoutBlanks(std::string_view text) {
  while (!text.empty() && IsBlankChar(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsBlankChar(text.back())) text.remove_suffix(1);
  return text;
}

// The quote that closes the one at `open`, or npos. A doubled quote is text.
size_t ClosingQuote(std::string_view line, size_t open) {
  size_t close = line.find('"', open + 1);
  while (close != std::string_view::npos && line.substr(close + 1).starts_with('"')) {
    close = line.find('"', close + 2);
  }
  return close;
}

// from_chars takes no plus sign.
template <typename T>
std::errc ParseWhole(std::string_view text, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return end == text.data() + text.size() ? error : std::errc::invalid_argument;
}

std::optional<double> ParseWithPoint(std::string_view text) {
  double value = 0;
  const std::errc error = ParseWhole(text, value);
  if (error == std::errc()) return value;
  // from_chars does not say which end of the range was passed. Too small is simply zero.
  if (error == std::errc::result_out_of_range && absl::SimpleAtod(Piece(text), &value) &&
      std::isfinite(value)) {
    return value;
  }
  return std::nullopt;
}

// Whether `group` marks split the digits of `whole` as they do in -1,234,567.
bool IsGroupedByThousands(std::string_view whole, char group) {
  if (whole.starts_with('-') || whole.starts_with('+')) whole.remove_prefix(1);
  if (whole.size() % 4 == 0 || whole.starts_with('0')) return false;
  for (size_t i = 0; i < whole.size(); ++i) {
    const bool at_mark = (whole.size() - i) % 4 == 0;
    if (at_mark ? whole[i] != group : !absl::ascii_isdigit(whole[i])) return false;
  }
  return true;
}

}  // namespace

std::string PlainText(std::string_view line) {
  return absl::StrReplaceAll(Piece(line), {{"\u2212", "-"}, {"\u00a0", " "}});
}

std::string UnquotedText(std::string_view field) {
  return absl::StrReplaceAll(Piece(field), {{"\"\"", "\""}});
}

Fields SplitFields(std::string_view line, char separator) {
  const auto separates = [&](char c) { return separator == ' ' ? IsBlankChar(c) : c == separator; };
  if (separator == ' ') line = WithoutBlanks(line);
  Fields fields;
  for (size_t start = 0, end = 0; start <= line.size(); start = end + 1) {
    while (start < line.size() && IsBlankChar(line[start]) &&
           (separator == ' ' || line[start] != separator)) {
      ++start;
    }
    const size_t close =
        line.substr(start).starts_with('"') ? ClosingQuote(line, start) : std::string_view::npos;
    end = close == std::string_view::npos ? start : close;
    while (end < line.size() && !separates(line[end])) ++end;
    std::string_view field = WithoutBlanks(line.substr(start, end - start));
    if (!field.empty() && start + field.size() - 1 == close) {
      field = WithoutBlanks(field.substr(1, field.size() - 2));
    }
    fields.push_back(field);
  }
  return fields;
}

bool EndsInsideQuotes(std::string_view line) {
  for (size_t at = line.find('"'); at != std::string_view::npos; at = line.find('"', at + 1)) {
    // A quote inside a field is text, as in: 5" disk.
    if (at > 0 && std::string_view(",;\t|").find(line[at - 1]) == std::string_view::npos) continue;
    at = ClosingQuote(line, at);
    if (at == std::string_view::npos) return true;
  }
  return false;
}

std::optional<double> ParseFloat(std::string_view field, char mark) {
  if (mark == '.' && field.find(',') == std::string_view::npos) return ParseWithPoint(field);
  const char group = mark == '.' ? ',' : '.';
  const std::string_view whole = field.substr(0, field.find(mark));
  const std::string_view fraction = field.substr(whole.size());
  // "1," is more likely a value and a separator than a number.
  if (fraction == "," || fraction.find(group) != std::string_view::npos) return std::nullopt;
  std::string text(whole);
  if (std::erase(text, group) > 0 && !IsGroupedByThousands(whole, group)) return std::nullopt;
  if (!fraction.empty()) absl::StrAppend(&text, ".", Piece(fraction.substr(1)));
  return ParseWithPoint(text);
}

absl::StatusOr<double> ParseFloatInColumn(std::string_view field, char mark, size_t column) {
  if (const std::optional<double> value = ParseFloat(field, mark)) return *value;
  const char* detail = !ParseFloat(field, mark == '.' ? ',' : '.') ? ""
                       : mark == '.'                               ? " with a decimal point"
                                                                   : " with a decimal comma";
  return Invalid("column ", column, " is ", field.empty() ? "empty" : Quoted(field),
                 ", expected a number", detail);
}

std::optional<int64_t> ParseInt(std::string_view field) {
  int64_t value = 0;
  if (ParseWhole(field, value) != std::errc()) return std::nullopt;
  return value;
}

absl::StatusOr<std::vector<double>> ParseFloats(std::span<const std::string_view> fields) {
  std::vector<double> values;
  for (const std::string_view field : fields) {
    GRUVE_ASSIGN_OR_RETURN(const double value, ParseFloatInColumn(field, '.', values.size() + 1));
    values.push_back(value);
  }
  return values;
}

}  // namespace gruve
