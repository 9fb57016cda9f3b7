// The functions of csv.h that write.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "gruve/io/csv.h"
#include "gruve/io/csv_fields.h"
#include "gruve/io/text.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

template <typename T>
void AppendNumber(T value, std::string& text) {
  char digits[32];
  char* end = std::to_chars(std::begin(digits), std::end(digits), value).ptr;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) {
      text += "nan";
      return;
    }
    if constexpr (std::is_same_v<T, float>) {
      // Readers parse a double and then narrow it, which rounds 7.038531e-26 to the wrong float.
      double wide = 0;
      std::from_chars(digits, end, wide);
      if (static_cast<float>(wide) != value) return AppendNumber(double{value}, text);
    }
    if (std::all_of(digits, end, [](char c) { return c == '-' || (c >= '0' && c <= '9'); })) {
      end = std::copy_n(".0", 2, end);
    }
  }
  text.append(digits, end);
}

template <typename T>
absl::Status AppendLinesAs(DataType type, const Tensor& tensor, int64_t lines, std::string& text) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(tensor, type));
  const T* value = packed.data<T>();
  const int64_t width = lines > 0 ? packed.element_count() / lines : 0;
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t column = 0; column < width; ++column) {
      if (column > 0) text += ',';
      AppendNumber(*value++, text);
    }
    text += '\n';
  }
  return absl::OkStatus();
}

absl::Status AppendLines(const Tensor& tensor, int64_t lines, std::string& text) {
  const DataType type = tensor.type();
  if (type == DataType::kFloat64) return AppendLinesAs<double>(type, tensor, lines, text);
  if (type == DataType::kUint64) return AppendLinesAs<uint64_t>(type, tensor, lines, text);
  if (IsFloating(type)) return AppendLinesAs<float>(DataType::kFloat32, tensor, lines, text);
  return AppendLinesAs<int64_t>(DataType::kInt64, tensor, lines, text);
}

}  // namespace

void AppendCsvText(std::string_view cell, std::string& text) {
  std::string shown = Printable(cell);
  // A spreadsheet runs a cell that starts with one of these as a formula, unless it is a number.
  if (shown.find_first_of("=+-@") == 0 &&
      !(absl::ascii_isdigit(shown.back()) && ParseFloat(shown))) {
    shown.insert(0, 1, '\'');
  }
  if (shown.find_first_of(",;\"") != std::string::npos) {
    shown = absl::StrCat("\"", absl::StrReplaceAll(shown, {{"\"", "\"\""}}), "\"");
  }
  absl::StrAppend(&text, shown, ",");
}

absl::Status AppendCsvRow(const Tensor& tensor, std::string& text) {
  return AppendLines(tensor, 1, text);
}

absl::StatusOr<std::string> ToCsv(const Tensor& tensor) {
  Dims dims = tensor.dims();
  while (dims.rank() > 2 && dims.size() == 1) dims = dims.Next();
  const int64_t lines = dims.element_count() == 0 ? 0 : dims.rank() == 0 ? 1 : dims.size();
  std::string text;
  GRUVE_RETURN_IF_ERROR(AppendLines(tensor, lines, text));
  return text;
}

}  // namespace gruve
