// The CSV reader. CsvLayoutFinder reads the titles and headers, and decides at the first row which
// separator and columns to use. CsvReader::State then reads each row by that layout.

#include "gruve/io/csv.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "gruve/io/csv_fields.h"
#include "gruve/io/text.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// The limit on lines above the first row, in a quoted cell, or waiting for the decimal mark.
constexpr int64_t kMaxWaitingLines = 1000;
// In order of preference.
constexpr std::string_view kSeparators = ";|\t, ";
constexpr char kCommentFix[] = "; if the line is not data, start it with #";

// Returns `text` with the minus sign and no-break space of some locales turned into ASCII.
std::string PlainText(std::string_view text) {
  return absl::StrReplaceAll(Piece(text), {{"\u2212", "-"}, {"\u00a0", " "}});
}

bool IsAnyOf(std::string_view word, std::initializer_list<const char*> words) {
  return std::ranges::any_of(
      words, [&](const char* other) { return absl::EqualsIgnoreCase(Piece(word), other); });
}

// Whether the mark in a number such as 1,234 or -12.500 could be a thousands separator.
bool MayGroupThousands(std::string_view number) {
  if (number.find_first_of("+-") == 0) number.remove_prefix(1);
  const size_t mark = number.find_first_of(".,");
  return mark >= 1 && mark <= 3 && number.size() == mark + 4 && number[0] != '0' &&
         number.find_first_of("eE") == std::string_view::npos;
}

// Whether a cell is a number such as 1,234.5 or 1.234.567, which is refused.
bool HasThousandsMarks(std::string_view cell) {
  const size_t second_mark = cell.find_first_of(".,", cell.find_first_of(".,") + 1);
  return second_mark != std::string_view::npos && MayGroupThousands(cell.substr(0, second_mark)) &&
         cell.find_first_not_of("0123456789.,+-") == std::string_view::npos;
}

// Whether a cell is a number, or what a program writes in place of one, such as NA or #DIV/0!.
bool IsValue(std::string_view cell) {
  return ParseFloat(cell) || HasThousandsMarks(cell) ||
         IsAnyOf(cell, {"NA", "N/A", "<NA>", "null", "None", "true", "false", "#N/A", "#NV"}) ||
         (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?')));
}

// Whether a cell is a value, or more likely a mistyped one than a name: 1.2.3, 5x, O.5 or a dash.
bool LooksLikeValue(std::string_view cell) {
  const size_t point = cell.find('.');
  return IsValue(cell) || cell.find_first_of("0123456789+-?") == 0 ||
         (point < cell.size() - 1 && absl::ascii_isdigit(cell[point + 1]));
}

// A line that starts with # is a comment, unless its first cell is a spreadsheet's error or ####.
bool IsComment(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  if (!line.starts_with('#')) return false;
  const std::string_view word = line.substr(0, line.find_first_of(kSeparators));
  return !IsValue(word) && !(word.starts_with("###") && line.find_first_of(",;\t") == word.size());
}

bool HasOnlySeparators(std::string_view line) {
  return line.find_first_not_of(",;\t| \"") == std::string_view::npos;
}

// Returns the fields of a line, without the # of a comment or the empty fields at the end.
Fields CellsOf(std::string_view line, char separator) {
  if (IsComment(line)) line.remove_prefix(line.find('#') + 1);
  Fields cells = SplitFields(line, separator);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// Whether `cells` are 0, 1, 2 and so on, which is the header that pandas gives unnamed columns.
bool AreColumnNumbers(const Fields& cells) {
  size_t next = 0;
  for (const std::string_view cell : cells) {
    if (cell != std::to_string(next++)) return false;
  }
  return next > 0;
}

std::string QuotedCells(std::span<const std::string_view> cells) {
  constexpr size_t kMaxShown = 40;
  std::string list;
  for (const std::string_view cell : cells.first(std::min(cells.size(), kMaxShown))) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", Quoted(cell));
  }
  if (cells.size() > kMaxShown) absl::StrAppend(&list, " and ", cells.size() - kMaxShown, " more");
  return list;
}

// Returns, for each of `names`, the indexes of the cells that have it in any letter case.
std::vector<std::vector<size_t>> FindNames(const std::vector<std::string>& names,
                                           const Fields& cells) {
  std::map<std::string, std::vector<size_t>> index;
  for (size_t i = 0; i < cells.size(); ++i) {
    index[absl::AsciiStrToLower(UnquotedText(cells[i]))].push_back(i);
  }
  std::vector<std::vector<size_t>> found;
  found.reserve(names.size());
  for (const std::string& name : names) {
    found.push_back(index[absl::AsciiStrToLower(PlainText(name))]);
  }
  return found;
}

bool IsTimeColumn(std::string_view name, std::string_view first_cell) {
  std::string words(name);
  std::ranges::replace_if(words, std::not_fn(absl::ascii_isalpha), ' ');
  for (const std::string_view word : SplitFields(words, ' ')) {
    if (IsAnyOf(word, {"time", "timestamp", "date", "datetime"})) return true;
  }
  // `form` is the first cell with each run of digits replaced by a 9.
  std::string form;
  for (const char c : first_cell) {
    if (!absl::ascii_isdigit(c) || !form.ends_with('9')) form += absl::ascii_isdigit(c) ? '9' : c;
  }
  return name == "t" || name == "ts" || form.starts_with("9-9-9") || form.starts_with("9/9/9") ||
         form == "9.9.9" || form.starts_with("9.9.9 ") || form.starts_with("9:9");
}

}  // namespace

struct CsvLine {
  std::string text;
  int64_t number = 0;

  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return Invalid("line ", number, ": ", parts...);
  }
};

// How to read the rows of one file.
struct CsvLayout {
  // Splits a line, and drops the empty fields that trailing separators add.
  Fields Split(std::string_view line) const {
    Fields fields = SplitFields(line, separator);
    while (fields.size() > field_count && fields.back().empty()) fields.pop_back();
    return fields;
  }
  bool SkipsColumns() const { return values.size() < field_count; }

  char separator = ',';  // This is 0 in a file of one column, whose commas are decimal.
  size_t field_count = 0;
  std::vector<size_t> values{};  // The indexes of the fields to take, in the order wanted.
  std::vector<size_t> times{};   // The indexes of the fields that hold a date or time.
  bool has_header = false;
  bool has_row_labels = false;
};

// Collects the lines above the first row. The constructor's arguments must outlive it.
class CsvLayoutFinder {
 public:
  CsvLayoutFinder(const CsvOptions& options, std::vector<std::string>& notices)
      : options_(options), notices_(notices) {}

  // Takes a line that is not blank. Returns the layout if that line is the first row.
  absl::StatusOr<std::optional<CsvLayout>> Add(const CsvLine& line) {
    // A line such as "sep=;" is Excel's way to name the separator.
    const absl::string_view text = absl::StripPrefix(line.text, "\"");
    if (absl::StartsWithIgnoreCase(text, "sep=") && text.size() > 4) {
      declared_separator_ = text[4];
      return std::nullopt;
    }
    const bool is_row = IsRow(line.text);
    if (is_row && HasAllNames()) return LayOutByName(line);
    MatchNames(line);
    if (is_row && !HasAllNames()) return LayOutByPosition(line);
    (IsComment(line.text) ? comment_ : above_.emplace_back()) = line;
    if (std::ssize(above_) > kMaxWaitingLines) return Finish();
    return std::nullopt;
  }

  // Returns the error for an input that has no row, or OK if it had no text either.
  absl::Status Finish() const {
    if (above_.empty()) return absl::OkStatus();
    if (names_found_ > 0 && !HasAllNames()) return MissingNames(named_, named_separator_);
    const CsvLine& shown = above_[above_.size() > 1 ? 1 : 0];
    return Invalid("no line is a row of only numbers; line ", shown.number, " is ",
                   Quoted(shown.text),
                   HasAllNames() ? "" : "; to take some columns by name, give --columns");
  }

 private:
  bool HasAllNames() const { return names_found_ > 0 && names_found_ == options_.names.size(); }
  std::string_view last_text() const {
    return above_.empty() ? std::string_view() : above_.back().text;
  }
  std::string_view separators() const {
    return declared_separator_ != 0 ? std::string_view(&declared_separator_, 1) : kSeparators;
  }

  // Makes `line` the header if it has at least as many of the wanted names as any line before.
  void MatchNames(const CsvLine& line) {
    if (options_.names.empty()) return;
    if (HasAllNames() && IsComment(line.text) && !IsComment(named_.text)) return;
    for (const char separator : separators()) {
      const Fields cells = CellsOf(line.text, separator);
      const size_t found = std::ranges::count_if(FindNames(options_.names, cells),
                                                 [](const auto& at) { return !at.empty(); });
      if (found == 0 || found < names_found_) continue;
      if (found == names_found_ && named_.number == line.number) continue;
      named_ = line;
      names_found_ = found;
      named_separator_ =
          cells.size() > 1 || absl::StrContains(line.text, separator) ? separator : 0;
    }
  }

  // Returns a semicolon if that splits `row`, or else the separator that gives the most numbers.
  char ChooseSeparator(std::string_view row) const {
    if (declared_separator_ != 0) return declared_separator_;
    if (options_.width == 1 && CellsOf(last_text(), ',').size() == 1 && ParseFloat(row)) return 0;
    if (CellsOf(row, ';').size() > 1) return ';';
    const auto score = [&](char separator) -> int64_t {
      Fields cells = separator == '\t' ? CellsOf(row, '\t') : SplitFields(row, separator);
      if (cells.size() < 2) return separator == ',' ? -1 : -2;
      std::erase(cells, "");
      const int64_t count =
          std::ranges::count_if(cells, [](auto cell) { return ParseFloat(cell).has_value(); });
      // An all-numeric split wins ties. Cells may contain spaces, so a space scores only then.
      if (count == std::ssize(cells)) return 2 * count + 1;
      return separator == ' ' ? 0 : 2 * count;
    };
    return std::ranges::max(kSeparators, {}, score);
  }

  // Whether a line is a row, however damaged, and not a title or a header.
  bool IsRow(std::string_view line) const {
    if (HasAllNames() || (names_found_ > 0 && named_.text == last_text() && !IsComment(line))) {
      // Under a header, one value is enough, since the other columns may all be text. A line of
      // units has a dash for a column without any.
      const Fields fields = SplitFields(line, named_separator_);
      const size_t width = CellsOf(named_.text, named_separator_).size();
      const auto is_data = [&](auto cell) {
        return (cell != "-" || width == 1) && LooksLikeValue(cell);
      };
      const bool fits = fields.size() >= width && (width > 1 || !IsComment(line));
      if (fits && std::ranges::any_of(fields, is_data)) return true;
    }
    if (IsComment(line)) return false;
    Fields cells = CellsOf(line, ChooseSeparator(line));
    std::erase(cells, "");
    return 2 * std::ranges::count_if(cells, LooksLikeValue) > std::ssize(cells) &&
           std::ranges::any_of(cells, IsValue);
  }

  absl::StatusOr<std::optional<CsvLayout>> LayOutByName(const CsvLine& row) {
    const Fields header = CellsOf(named_.text, named_separator_);
    CsvLayout layout{
        .separator = named_separator_, .field_count = header.size(), .has_header = true};
    std::vector<bool> taken(header.size());
    for (const std::vector<size_t>& at : FindNames(options_.names, header)) {
      if (at.size() > 1) {
        return named_.Error("columns ", at[0] + 1, " and ", at[1] + 1, " are both named ",
                            Quoted(options_.names[layout.values.size()]));
      }
      layout.values.push_back(at[0]);
      taken[at[0]] = true;
    }
    const Fields first = layout.Split(row.text);
    for (size_t i = 0; i < std::min(header.size(), first.size()); ++i) {
      if (!taken[i] && IsTimeColumn(header[i], first[i])) layout.times.push_back(i);
    }
    for (const CsvLine& line : above_) {
      if (line.number <= named_.number) continue;
      notices_.push_back(absl::StrCat("line ", line.number, ", ", Quoted(line.text),
                                      ", has no numbers and is taken as part of the header"));
    }
    return layout;
  }

  absl::StatusOr<std::optional<CsvLayout>> LayOutByPosition(const CsvLine& row) {
    CsvLayout layout{.separator = ChooseSeparator(row.text)};
    // An empty last cell under a name is a missing value, and not a trailing separator.
    const size_t names = CellsOf(last_text(), layout.separator).size();
    layout.field_count = std::max(CellsOf(row.text, layout.separator).size(),
                                  std::min(names, SplitFields(row.text, layout.separator).size()));
    GRUVE_ASSIGN_OR_RETURN(const CsvLine* header, FindHeader(layout));
    const Fields cells = header != nullptr ? layout.Split(header->text) : Fields();
    // pandas and R write their row labels in columns on the left that have no name.
    const auto first_name = std::ranges::find_if(
        cells, [](std::string_view cell) { return !cell.empty() && cell != "Unnamed: 0"; });
    const size_t labels = first_name != cells.end() ? first_name - cells.begin() : 0;
    for (size_t i = labels; i < layout.field_count; ++i) layout.values.push_back(i);
    layout.has_header = header != nullptr;
    layout.has_row_labels = labels > 0;

    GRUVE_RETURN_IF_ERROR(CheckNoNamesAreExpected(layout, header, row));
    const size_t width = layout.values.size();
    const size_t expected = options_.width > 0 ? options_.width : names;
    if (layout.separator == ',' && declared_separator_ == 0 && width == 2 * expected &&
        row.text.find_first_not_of("0123456789,-+") == std::string::npos) {
      return row.Error(Quoted(row.text), " may be ", width, " integers, or ", expected,
                       " with a decimal comma; write decimal points, or start the file with a line "
                       "that names the separator: sep=; or sep=,");
    }
    if (options_.width > 0 && width != expected) {
      const char* fix = labels > 0         ? " after the unnamed column of row labels"
                        : width < expected ? kCommentFix
                                           : "; remove any index, time or label column, or give "
                                             "--columns";
      return row.Error("the row has ", width, width == 1 ? " value" : " values", ", expected ",
                       expected, fix);
    }
    if (header != nullptr) {
      notices_.push_back(absl::StrCat("the columns are taken in the order of the header on line ",
                                      header->number, ": ",
                                      QuotedCells(std::span(cells).subspan(labels)),
                                      "; to match them by name, give --columns"));
    } else if (!above_.empty()) {
      notices_.push_back(absl::StrCat("line ", above_.back().number, ", ", Quoted(last_text()),
                                      ", is taken as a title, and the columns by position"));
    }
    return layout;
  }

  // Returns the first line above that is as wide as the table, or null. Fails if such a line
  // has a value, because it may then be a damaged row, which must not be skipped.
  absl::StatusOr<const CsvLine*> FindHeader(const CsvLayout& layout) const {
    const CsvLine* header = nullptr;
    for (const CsvLine& line : above_) {
      const Fields cells = layout.Split(line.text);
      if (cells.size() != layout.field_count) continue;
      if (std::ranges::any_of(cells, cells.size() == 1 ? LooksLikeValue : IsValue)) {
        return line.Error(Quoted(line.text), " is neither a header nor a row of numbers",
                          kCommentFix);
      }
      // A title that a spreadsheet has padded ends in empty cells.
      if (!cells.back().empty() && (header == nullptr || cells.size() == 1)) header = &line;
    }
    return header;
  }

  // If names are wanted, columns may be taken by position only from a file that names none.
  absl::Status CheckNoNamesAreExpected(const CsvLayout& layout, const CsvLine* header,
                                       const CsvLine& row) const {
    if (options_.names.empty()) return absl::OkStatus();
    if (names_found_ > 1 || CellsOf(named_.text, named_separator_).size() == layout.field_count) {
      return MissingNames(named_, named_separator_);
    }
    if (header != nullptr) return MissingNames(*header, layout.separator);
    // numpy.savetxt writes its header as a comment.
    if (layout.field_count > 1 &&
        CellsOf(comment_.text, layout.separator).size() == layout.field_count) {
      return MissingNames(comment_, layout.separator);
    }
    if (!above_.empty()) {
      return above_.back().Error(Quoted(last_text()), " does not name the model's features; if ",
                                 "it is a title, start it with #");
    }
    if (options_.needs_header)
      return row.Error("no header above this row has the names of --columns");
    return absl::OkStatus();
  }

  absl::Status MissingNames(const CsvLine& header, char separator) const {
    const Fields cells = CellsOf(header.text, separator);
    const std::vector<std::vector<size_t>> found = FindNames(options_.names, cells);
    Fields missing;
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i].empty()) missing.push_back(options_.names[i]);
    }
    return header.Error("the header has no column ", QuotedCells(missing), ", only ",
                        QuotedCells(cells),
                        "; give the names of the model's features with --columns");
  }

  const CsvOptions& options_;
  std::vector<std::string>& notices_;
  char declared_separator_ = 0;
  std::vector<CsvLine> above_;  // The titles and headers so far.
  CsvLine comment_;             // The last comment.
  // The line that has the most of options_.names, how many it has, and its separator.
  CsvLine named_;
  size_t names_found_ = 0;
  char named_separator_ = 0;
};

class CsvReader::State {
 public:
  explicit State(CsvOptions options) : options_(std::move(options)) {
    if (!options_.names.empty()) options_.width = std::ssize(options_.names);
  }

  absl::Status Feed(std::string_view bytes, bool last) {
    const auto read = [this](std::string_view text, int64_t number) {
      return ReadLine({PlainText(text), number});
    };
    if (status_.ok()) status_ = lines_.Feed(bytes, read);
    if (status_.ok() && last) status_ = lines_.Finish(read);
    if (status_.ok() && last) status_ = Finish();
    return status_;
  }

  absl::StatusOr<Tensor> TakeRows() {
    const int64_t width = layout_ ? std::ssize(layout_->values) : options_.width;
    if (floats_.empty() || !mark_doubt_.ok()) return Tensor::Allocate(DataType::kInt64, {0, width});
    const Dims dims = Dims::Of(width).By(std::ssize(floats_) / width);
    absl::StatusOr<Tensor> rows =
        CopyOf(all_integers_ ? Tensor::Borrow(DataType::kInt64, dims, integers_.data())
                             : Tensor::Borrow(DataType::kFloat64, dims, floats_.data()));
    integers_.clear();
    floats_.clear();
    return rows;
  }

  std::vector<std::string> TakeTimes() {
    return mark_doubt_.ok() ? std::exchange(times_, {}) : std::vector<std::string>();
  }
  std::vector<std::string> TakeNotices() { return std::exchange(notices_, {}); }

 private:
  absl::Status ReadLine(CsvLine line) {
    // A quoted cell may span lines, but only in a header or in a column that is skipped.
    if (unclosed_) {
      absl::StrAppend(&unclosed_->text, "\n", line.text);
      const bool too_long = line.number - unclosed_->number > kMaxWaitingLines ||
                            unclosed_->text.size() > TextLines::kMaxLineBytes;
      if (too_long) return Finish();
      if (EndsInsideQuotes("\"" + line.text)) return absl::OkStatus();
      line = *std::exchange(unclosed_, std::nullopt);
    } else if ((!layout_ || layout_->SkipsColumns()) && EndsInsideQuotes(line.text) &&
               !line.text.starts_with("# ")) {
      unclosed_ = std::move(line);
      return absl::OkStatus();
    }
    const bool has_tabs = !layout_ || layout_->separator == '\t';
    if (line.text.find_first_not_of(has_tabs ? " " : " \t") == std::string::npos) {
      return absl::OkStatus();
    }
    if (HasOnlySeparators(line.text)) {
      // Spreadsheets pad a table with such rows, so only a later row shows that a frame is missing.
      // They never write "", which is how pandas writes a missing frame of one column.
      const bool is_frame = line.text == "\"\"" || options_.missing != MissingFrames::kStop;
      if (layout_ && is_frame) return ReadRow(line);
      if (!empty_row_) empty_row_ = std::move(line);
      return absl::OkStatus();
    }
    return layout_ ? ReadRowOrComment(line) : ReadLineAboveRows(line);
  }

  absl::Status ReadLineAboveRows(const CsvLine& line) {
    GRUVE_ASSIGN_OR_RETURN(layout_, finder_.Add(line));
    const std::optional<CsvLine> empty_row = std::exchange(empty_row_, std::nullopt);
    if (!layout_) return absl::OkStatus();
    if (empty_row) GRUVE_RETURN_IF_ERROR(ReadLine(*empty_row));
    NotePadding("before the first row");
    if (layout_->has_header) return ReadRowOrComment(line);
    if (AreColumnNumbers(layout_->Split(line.text))) {
      // "0" or "0,1" may be data, so refuse it only if the next row has no integer.
      column_numbers_ = line.Error(
          Quoted(line.text), " may be column numbers or data; if it is data, write its 0 as +0",
          kCommentFix);
      return layout_->field_count > 2 ? column_numbers_ : ReadRow(line);
    }
    const absl::Status status = ReadRow(line);
    return status.ok() ? status : Invalid(status.message(), kCommentFix);
  }

  absl::Status ReadRowOrComment(const CsvLine& line) {
    if (IsComment(line.text)) {
      if (HasOtherColumnOrder(line)) {
        return line.Error("this second header orders the columns in another way than the first");
      }
      // If the first column is skipped, it may hold labels such as #1.
      const bool reads_first =
          std::ranges::count(layout_->values, 0) + std::ranges::count(layout_->times, 0) > 0;
      if (reads_first || layout_->Split(line.text).size() != layout_->field_count) {
        return absl::OkStatus();
      }
      if (!std::exchange(has_hash_label_, true)) {
        notices_.push_back(absl::StrCat("line ", line.number,
                                        " and others like it are taken as rows, whose first cell "
                                        "is a label that starts with #; delete any that is not"));
      }
    }
    if (empty_row_) return MissingFrame(*empty_row_);
    if (absl::Status doubt = std::exchange(column_numbers_, {}); !doubt.ok()) {
      const auto is_integer = [](std::string_view cell) { return ParseInt(cell).has_value(); };
      if (std::ranges::none_of(layout_->Split(line.text), is_integer)) return doubt;
    }
    return ReadRow(line);
  }

  // Files that numpy.savetxt wrote have their headers in comments, and may have been joined.
  bool HasOtherColumnOrder(const CsvLine& comment) const {
    std::vector<size_t> places;
    for (const auto& at : FindNames(options_.names, CellsOf(comment.text, layout_->separator))) {
      if (at.empty()) return false;
      places.push_back(at[0]);
    }
    return !places.empty() && places != layout_->values;
  }

  absl::Status ReadRow(const CsvLine& line) {
    const size_t expected = layout_->field_count;
    const Fields fields =
        HasOnlySeparators(line.text) ? Fields(expected) : layout_->Split(line.text);
    if (fields.size() != expected) {
      return line.Error("the row has ", fields.size(), fields.size() == 1 ? " value" : " values",
                        ", expected ", expected, " as in the ",
                        layout_->has_header ? "header" : "first row");
    }
    GRUVE_RETURN_IF_ERROR(CheckNotASummary(line, fields));
    if (std::ranges::any_of(layout_->values, [&](size_t i) { return !fields[i].empty(); })) {
      GRUVE_RETURN_IF_ERROR(ParseValues(line, fields));
    } else if (options_.missing == MissingFrames::kStop) {
      return MissingFrame(line);
    } else if (options_.missing == MissingFrames::kSkip) {
      return absl::OkStatus();
    } else if (row_floats_.empty()) {
      return line.Error("the first frame is missing, so there are no values to repeat");
    }
    all_integers_ &= row_integers_.size() == row_floats_.size();
    if (all_integers_)
      integers_.insert(integers_.end(), row_integers_.begin(), row_integers_.end());
    floats_.insert(floats_.end(), row_floats_.begin(), row_floats_.end());
    if (!layout_->times.empty()) times_.emplace_back();
    for (const size_t i : layout_->times) AppendCsvText(UnquotedText(fields[i]), times_.back());
    if (!mark_doubt_.ok() && ++rows_in_doubt_ > kMaxWaitingLines) return mark_doubt_;
    return absl::OkStatus();
  }

  // Refuses a row that has a word such as "Total" in place of its time or its row label.
  absl::Status CheckNotASummary(const CsvLine& line, const Fields& fields) const {
    if (layout_->times.empty() && !layout_->has_row_labels) return absl::OkStatus();
    const std::string_view label = fields[layout_->times.empty() ? 0 : layout_->times[0]];
    if (std::ranges::any_of(label, absl::ascii_isdigit)) return absl::OkStatus();
    for (const std::string_view cell : {label, fields[0]}) {
      for (const std::string_view word : SplitFields(cell, ' ')) {
        if (!IsAnyOf(word, {"total", "totals", "subtotal", "sum", "mean", "average", "all"}))
          continue;
        return line.Error(Quoted(cell), " marks a summary, and not a frame; delete the line");
      }
    }
    return absl::OkStatus();
  }

  // Sets row_floats_ to the row's values, and row_integers_ to those that are written as integers.
  absl::Status ParseValues(const CsvLine& line, const Fields& fields) {
    row_integers_.clear();
    row_floats_.clear();
    for (const size_t i : layout_->values) {
      const std::string_view cell = fields[i];
      const std::optional<double> value = ParseFloat(cell);
      const char mark = absl::StrContains(Piece(cell), ',')   ? ','
                        : absl::StrContains(Piece(cell), '.') ? '.'
                                                              : 0;
      const bool is_other_mark = mark != 0 && mark_ != 0 && mark != mark_;
      if (is_other_mark && !mark_doubt_.ok()) return mark_doubt_;
      if (!value || is_other_mark) {
        const char* form = mark_ == ',' ? " with a decimal comma" : " with a decimal point";
        const bool is_grouped = value ? MayGroupThousands(cell) : HasThousandsMarks(cell);
        return line.Error("column ", i + 1, " is ", cell.empty() ? "empty" : Quoted(cell),
                          ", expected a number", value ? form : "",
                          is_grouped ? " without thousands marks" : "");
      }
      row_floats_.push_back(*value);
      if (mark == 0) {
        if (const auto integer = ParseInt(cell)) row_integers_.push_back(*integer);
        continue;
      }
      // Semicolons come from places that write decimal commas.
      if (mark == (layout_->separator == ';' ? ',' : '.') || !MayGroupThousands(cell)) {
        mark_doubt_ = absl::OkStatus();
      } else if (mark_ == 0) {
        mark_doubt_ = line.Error("the mark in ", Quoted(cell),
                                 " may be decimal or group thousands; save the file with commas "
                                 "between values, decimal points and no thousands marks");
      }
      mark_ = mark;
    }
    return absl::OkStatus();
  }

  static absl::Status MissingFrame(const CsvLine& line) {
    return line.Error(
        "the row has no values, so a frame is missing; give --missing skip to leave it out, or "
        "--missing repeat to repeat the last values");
  }

  void NotePadding(const char* where) {
    const std::optional<CsvLine> line = std::exchange(empty_row_, std::nullopt);
    if (!line) return;
    notices_.push_back(
        absl::StrCat("line ", line->number, " has no values, and is left out as padding ", where));
  }

  absl::Status Finish() {
    if (unclosed_) return unclosed_->Error("a double quote is never closed");
    if (!layout_) return finder_.Finish();
    NotePadding("after the last row");
    return mark_doubt_;
  }

  CsvOptions options_;
  absl::Status status_;
  std::vector<std::string> notices_;
  TextLines lines_;
  CsvLayoutFinder finder_{options_, notices_};
  std::optional<CsvLayout> layout_;  // The first row sets it.
  bool has_hash_label_ = false;
  std::optional<CsvLine> unclosed_;   // A line that has ended inside quotes.
  std::optional<CsvLine> empty_row_;  // The first of the latest rows with only separators.
  absl::Status column_numbers_;       // The error for a first row of 0 or 0,1, until the next row.

  // The decimal mark of the values so far, or 0. While all of those may be thousands marks instead,
  // mark_doubt_ holds the error that says so, and no row is ready.
  char mark_ = 0;
  absl::Status mark_doubt_;
  int64_t rows_in_doubt_ = 0;

  // The values of the last row, and of all rows not yet taken. A double cannot hold every int64,
  // so integers are kept apart too.
  bool all_integers_ = true;
  std::vector<int64_t> row_integers_, integers_;
  std::vector<double> row_floats_, floats_;
  std::vector<std::string> times_;
};

CsvReader::CsvReader(CsvOptions options) : state_(std::make_unique<State>(std::move(options))) {}
CsvReader::~CsvReader() = default;

absl::Status CsvReader::Feed(std::string_view bytes) { return state_->Feed(bytes, false); }
absl::Status CsvReader::Finish() { return state_->Feed({}, true); }
absl::StatusOr<Tensor> CsvReader::TakeRows() { return state_->TakeRows(); }
std::vector<std::string> CsvReader::TakeTimes() { return state_->TakeTimes(); }
std::vector<std::string> CsvReader::TakeNotices() { return state_->TakeNotices(); }

absl::StatusOr<Tensor> CsvReader::ReadAll(std::string_view bytes) {
  GRUVE_RETURN_IF_ERROR(state_->Feed(bytes, true));
  GRUVE_ASSIGN_OR_RETURN(Tensor rows, TakeRows());
  if (rows.size(0) == 0) return Invalid("it is empty, expected rows of numbers");
  return rows;
}

absl::StatusOr<Tensor> FromCsv(std::string_view bytes, int64_t columns) {
  return CsvReader(columns).ReadAll(bytes);
}

}  // namespace gruve
