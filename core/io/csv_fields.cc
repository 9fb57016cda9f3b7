#include "gruve/io/csv_fields.h"

#include <charconv>
#include <cmath>

#include "absl/strings/match.h"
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

// Returns the index of the quote that closes the one at `open`, or npos. Skips doubled quotes.
size_t ClosingQuote(std::string_view line, size_t open) {
  size_t close = line.find('"', open + 1);
  while (close != std::string_view::npos && line.substr(close + 1).starts_with('"')) {
    close = line.find('"', close + 2);
  }
  return close;
}

// Parses all of `text`. Unlike from_chars, it accepts a plus sign.
template <typename T>
std::errc ParseWhole(std::string_view text, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return end == text.data() + text.size() ? error : std::errc::invalid_argument;
}

}  // namespace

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

std::optional<double> ParseFloat(std::string_view field) {
  // "1," is more likely a value and a separator than a number.
  if (field.ends_with(',')) return std::nullopt;
  if (absl::StrContains(Piece(field), ',')) {
    return ParseFloat(absl::StrReplaceAll(Piece(field), {{",", "."}}));
  }
  double value = 0;
  const std::errc error = ParseWhole(field, value);
  // from_chars fails on underflow as well as overflow, but a value that is too small is just zero.
  const bool underflows = error == std::errc::result_out_of_range &&
                          absl::SimpleAtod(Piece(field), &value) && std::isfinite(value);
  return error == std::errc() || underflows ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> ParseInt(std::string_view field) {
  int64_t value = 0;
  if (ParseWhole(field, value) != std::errc()) return std::nullopt;
  return value;
}

}  // namespace gruve
