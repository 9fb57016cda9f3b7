#include "gruve/io/csv_layout.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// In order of preference.
constexpr std::string_view kSeparators = ";|\t, ";

// What programs write in a cell that has no number. A line of them is a row, and not a header.
constexpr const char* kNonNumbers[] = {"NA",   "N/A",   "<NA>", "null", "None",
                                       "true", "false", "#N/A", "#NV"};
constexpr const char* kSummaryWords[] = {"total", "totals",  "subtotal", "sum",
                                         "mean",  "average", "all"};
constexpr const char* kTimeWords[] = {"time", "timestamp", "date", "datetime"};

bool IsAnyOf(std::string_view word, std::span<const char* const> words) {
  return std::ranges::any_of(
      words, [&](const char* other) { return absl::EqualsIgnoreCase(Piece(word), other); });
}

bool IsNumberField(std::string_view field) {
  return ParseFloat(field, '.') || ParseFloat(field, ',');
}

bool IsValueField(std::string_view field) {
  return IsNumberField(field) || IsAnyOf(field, kNonNumbers) ||
         (field.starts_with('#') && (field.ends_with('!') || field.ends_with('?')));
}

// Whether a cell is more likely a damaged number than a name: 1.2.3, 5x, O.5 or a dash.
bool IsDamagedNumber(std::string_view cell) {
  const size_t point = cell.find('.');
  return cell.find_first_of("0123456789+-?") == 0 ||
         (point != std::string_view::npos && point + 1 < cell.size() &&
          absl::ascii_isdigit(cell[point + 1]));
}

// The cells of a line without the empty ones at its end, and without the # of a comment.
Fields CellsOf(std::string_view line, char separator) {
  if (IsCsvComment(line)) line.remove_prefix(line.find('#') + 1);
  Fields cells = SplitFields(line, separator);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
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

// For each name in lower case, the indexes of the cells that have it.
using CellIndex = std::map<std::string, std::vector<size_t>>;

CellIndex IndexCells(const Fields& cells) {
  CellIndex index;
  for (size_t i = 0; i < cells.size(); ++i) {
    index[absl::AsciiStrToLower(UnquotedText(cells[i]))].push_back(i);
  }
  return index;
}

std::span<const size_t> CellsNamed(const CellIndex& index, const std::string& name) {
  const auto found = index.find(absl::AsciiStrToLower(PlainText(name)));
  if (found == index.end()) return {};
  return found->second;
}

// How many columns on the left have no name: the row labels of pandas and R, or a margin.
size_t UnnamedColumns(const Fields& header) {
  if (header.size() > 1 && header[0] == "Unnamed: 0") return 1;
  return std::ranges::find_if_not(header, &std::string_view::empty) - header.begin();
}

bool IsTimeColumn(std::string_view name, std::string_view first_cell) {
  const auto is_break = [](char c) { return !absl::ascii_isalpha(c); };
  std::string words(name);
  std::ranges::replace_if(words, is_break, ' ');
  for (const std::string_view word : SplitFields(words, ' ')) {
    if (IsAnyOf(word, kTimeWords)) return true;
  }
  // Under any other name, a date or a time of day is known by its marks between runs of digits.
  std::string form;
  for (const char c : first_cell) {
    if (!absl::ascii_isdigit(c) || !form.ends_with('9')) form += absl::ascii_isdigit(c) ? '9' : c;
  }
  return name == "t" || name == "ts" || form.starts_with("9-9-9") || form.starts_with("9/9/9") ||
         form == "9.9.9" || form.starts_with("9.9.9 ") || form.starts_with("9:9");
}

// Whether a row such as 1,5,2,25 may be half as many values with decimal commas.
bool MayHaveDecimalCommas(std::string_view line, size_t fields, size_t expected) {
  return fields == 2 * expected && line.find_first_not_of("0123456789,-+") == std::string::npos;
}

absl::Status WrongWidth(size_t width, size_t expected, const char* fix) {
  return Invalid("the row has ", width, width == 1 ? " value" : " values", ", expected ", expected,
                 fix);
}

}  // namespace

absl::Status CsvLine::Blame(const absl::Status& problem) const {
  return problem.ok() ? problem : Within(absl::StrCat("line ", number), problem);
}

bool IsCsvComment(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  if (!line.starts_with('#')) return false;
  const std::string_view word = line.substr(0, line.find_first_of(kSeparators));
  // A spreadsheet fills a cell that is too narrow with ####.
  const bool overflow = word.starts_with("###") && line.find_first_of(",;\t") == word.size();
  return !IsValueField(word) && !overflow;
}

bool AreColumnNumbers(std::span<const std::string_view> fields) {
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i] != std::to_string(i)) return false;
  }
  return !fields.empty();
}

absl::StatusOr<Fields> CsvLayout::Split(std::string_view line) const {
  Fields fields = SplitFields(line, separator);
  while (fields.size() > field_count && fields.back().empty()) fields.pop_back();
  if (fields.size() == field_count) return fields;
  return WrongWidth(fields.size(), field_count,
                    PassesOverColumns() ? " as in the header" : " as in the first row");
}

absl::Status CsvLayout::CheckNotASummary(const Fields& row) const {
  if (times.empty() && !has_row_labels) return absl::OkStatus();
  const size_t label = times.empty() ? 0 : times[0];
  if (std::ranges::any_of(row[label], absl::ascii_isdigit)) return absl::OkStatus();
  for (const size_t index : {label, size_t{0}}) {
    const auto is_summary = [](std::string_view word) { return IsAnyOf(word, kSummaryWords); };
    if (std::ranges::none_of(SplitFields(row[index], ' '), is_summary)) continue;
    return Invalid(Quoted(row[index]), " marks a summary, and not a frame; delete the line");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<CsvLayout>> CsvLayoutFinder::Add(const CsvLine& line) {
  // This is Excel's way to name the separator.
  const std::string_view text = std::string_view(line.text).substr(line.text[0] == '"' ? 1 : 0);
  if (absl::StartsWithIgnoreCase(Piece(text), "sep=") && text.size() > 4) {
    declared_separator_ = text[4];
    return std::nullopt;
  }
  // Under a header, cells that are passed over may hold anything: a label such as #1, or a name.
  const bool under_header =
      HasAllNames() && IsRow(line.text) &&
      SplitFields(line.text, named_->separator).size() >= named_->cells.size();
  const bool is_header = !under_header && TryAsNamedHeader(line);
  if (IsCsvComment(line.text) && !under_header) {
    comment_ = line;
    return std::nullopt;
  }
  if (is_header || !IsRow(line.text)) {
    if (above_.size() == kMaxWaitingCsvLines) return Finish();
    above_.push_back(line);
    return std::nullopt;
  }
  GRUVE_ASSIGN_OR_RETURN(CsvLayout layout,
                         HasAllNames() ? LayOutByName(line) : LayOutByPosition(line));
  return layout;
}

absl::Status CsvLayoutFinder::Finish() const {
  if (above_.empty()) return absl::OkStatus();
  if (named_ && !HasAllNames()) return MissingName(named_->line, named_->separator);
  const CsvLine& shown = above_[std::min<size_t>(1, above_.size() - 1)];
  return Invalid("no line is a row of only numbers; line ", shown.number, " is ",
                 Quoted(shown.text),
                 named_ ? "" : "; to take some columns by name, give --columns");
}

std::string_view CsvLayoutFinder::last_text() const {
  return above_.empty() ? std::string_view() : above_.back().text;
}

bool CsvLayoutFinder::TryAsNamedHeader(const CsvLine& line) {
  if (options_.names.empty()) return false;
  NamedHeader best{.line = line};
  for (const char separator : kSeparators) {
    if (declared_separator_ != 0 && separator != declared_separator_) continue;
    const Fields cells = CellsOf(line.text, separator);
    const CellIndex index = IndexCells(cells);
    const size_t found = std::ranges::count_if(
        options_.names, [&](const std::string& name) { return !CellsNamed(index, name).empty(); });
    if (found <= best.names_found) continue;
    const bool separates = line.text.find(separator) != std::string::npos || cells.size() > 1;
    best = {line, separates ? separator : '\0', {cells.begin(), cells.end()}, found};
  }
  const bool has_all = best.names_found == options_.names.size();
  // A comment that mentions the names does not replace a header.
  if (HasAllNames() && IsCsvComment(line.text) && !IsCsvComment(named_->line.text)) return false;
  if (best.names_found >= (named_ ? named_->names_found : 1)) named_ = std::move(best);
  return has_all;
}

bool CsvLayoutFinder::IsRow(std::string_view line) const {
  // Right under a header, one number is enough, since the other columns may all be text.
  if (named_ && (HasAllNames() || named_->line.text == last_text())) {
    const Fields fields = SplitFields(line, named_->separator);
    const bool fits = fields.size() >= std::max<size_t>(named_->cells.size(), 2);
    if (fits && std::ranges::any_of(fields, IsValueField)) return true;
    // A line of units has a dash for a column without any.
    const auto is_damaged = [](std::string_view cell) {
      return cell != "-" && IsDamagedNumber(cell);
    };
    if (fits && HasAllNames() && std::ranges::any_of(fields, is_damaged)) return true;
  }
  const char separator = ChooseSeparator(line);
  const Fields cells = CellsOf(line, separator);
  if (cells.size() > 1 && cells[0].empty() && AreColumnNumbers(std::span(cells).subspan(1))) {
    return !above_.empty() && CellsOf(last_text(), separator).size() == cells.size();
  }
  const size_t labels = UnnamedColumns(CellsOf(last_text(), separator));
  int64_t lead_over_words = 0;
  for (size_t i = labels < cells.size() ? labels : 0; i < cells.size(); ++i) {
    if (cells[i].empty()) continue;
    lead_over_words += IsValueField(cells[i]) || IsDamagedNumber(cells[i]) ? 1 : -1;
  }
  return lead_over_words > 0 && std::ranges::any_of(cells, IsValueField);
}

// Takes the separator that gives the greatest share of numbers.
char CsvLayoutFinder::ChooseSeparator(std::string_view row) const {
  if (declared_separator_ != 0) return declared_separator_;
  // A spreadsheet of one column has no separators to show that its commas are decimal.
  if (options_.width == 1 && CellsOf(last_text(), ',').size() == 1 && IsNumberField(row)) return 0;
  char best = ',';
  double best_share = -1;
  for (const char separator : kSeparators) {
    Fields fields = SplitFields(row, separator);
    // Tabs that only trail a row do not separate anything.
    if ((separator == '\t' ? CellsOf(row, separator) : fields).size() < 2) continue;
    std::erase(fields, "");
    const double share = static_cast<double>(std::ranges::count_if(fields, IsNumberField)) /
                         static_cast<double>(std::max<size_t>(fields.size(), 1));
    // Blanks come last, and must not hide a bad or empty cell between real separators.
    if (separator == ' ' && best_share >= 0 && share < 1) break;
    if (share > best_share) std::tie(best, best_share) = std::pair(separator, share);
  }
  return best;
}

absl::StatusOr<CsvLayout> CsvLayoutFinder::LayOutByName(const CsvLine& row) const {
  const Fields header(named_->cells.begin(), named_->cells.end());
  CsvLayout layout{
      .separator = named_->separator, .field_count = header.size(), .has_header = true};
  // The header of numpy.savetxt is free text, and need not have the separator of the rows.
  if (IsCsvComment(named_->line.text) && !layout.Split(row.text).ok()) {
    layout.separator = ChooseSeparator(row.text);
  }
  const CellIndex index = IndexCells(header);
  std::vector<bool> taken(header.size());
  for (const std::string& name : options_.names) {
    const std::span<const size_t> found = CellsNamed(index, name);
    if (found.size() > 1) {
      return named_->line.Blame(Invalid("columns ", found[0] + 1, " and ", found[1] + 1,
                                        " are both named ", Quoted(name)));
    }
    layout.values.push_back(found[0]);
    taken[found[0]] = true;
  }
  const Fields first = SplitFields(row.text, layout.separator);
  for (size_t i = 0; i < std::min(header.size(), first.size()); ++i) {
    if (!taken[i] && IsTimeColumn(header[i], first[i])) layout.times.push_back(i);
  }
  for (const CsvLine& line : above_) {
    if (line.number <= named_->line.number) continue;
    if (header.size() == 1 && IsDamagedNumber(line.text)) {
      return line.Blame(Invalid(Quoted(line.text), " is not a number", kCsvCommentFix));
    }
    layout.notices.push_back(absl::StrCat("line ", line.number, ", ", Quoted(line.text),
                                          ", has no numbers and is taken as part of the header"));
  }
  return layout;
}

absl::StatusOr<CsvLayout> CsvLayoutFinder::LayOutByPosition(const CsvLine& row) const {
  CsvLayout layout{.separator = ChooseSeparator(row.text)};
  const size_t padded = SplitFields(row.text, layout.separator).size();
  const Fields last = CellsOf(last_text(), layout.separator);
  // An empty last cell under a name is a missing value, and not a trailing separator.
  layout.field_count =
      std::max(CellsOf(row.text, layout.separator).size(), std::min(last.size(), padded));
  const size_t labels = last.size() == layout.field_count ? UnnamedColumns(last) : 0;
  for (size_t i = labels; i < layout.field_count; ++i) layout.values.push_back(i);
  const size_t width = layout.values.size();
  layout.has_row_labels = labels > 0;

  // A line as wide as the table is a header, or else a damaged row that must not pass for one.
  const CsvLine* header = nullptr;
  bool numbered = false;
  for (const CsvLine& line : above_) {
    const absl::StatusOr<Fields> fields = layout.Split(line.text);
    if (!fields.ok()) continue;
    const auto cells = std::span(*fields).subspan(labels);
    numbered = labels > 0 && AreColumnNumbers(cells);
    if (numbered ? options_.width == 0 && !row.text.starts_with('0')
                 : std::ranges::any_of(cells, IsValueField) ||
                       (width == 1 && IsDamagedNumber(cells[0]))) {
      const absl::Status problem = ParseFloats(*fields).status();
      return line.Blame(Invalid(
          problem.ok() ? "it is neither a header nor a row" : problem.message(), kCsvCommentFix));
    }
    // A title that a spreadsheet has padded ends in empty cells. A line of units follows a header.
    if (!cells.back().empty() && (header == nullptr || width == 1)) header = &line;
  }
  layout.has_header = header != nullptr;
  if (header == nullptr && width > 1 &&
      CellsOf(comment_.text, layout.separator).size() == layout.field_count) {
    header = &comment_;
  }

  if (!options_.names.empty()) {
    if (named_ && (named_->names_found > 1 || named_->cells.size() == layout.field_count)) {
      return MissingName(named_->line, named_->separator);
    }
    if (header != nullptr && !numbered) return MissingName(*header, layout.separator);
    if (header == nullptr && !above_.empty()) {
      return above_.back().Blame(Invalid(Quoted(last_text()),
                                         " does not name the model's features; if it is a title, "
                                         "start it with #"));
    }
    if (options_.needs_header) {
      return row.Blame(Invalid("no header above this row has the names of --columns"));
    }
  }
  const size_t expected = options_.width > 0 ? options_.width : last.size();
  if (layout.separator == ',' && declared_separator_ == 0 &&
      MayHaveDecimalCommas(row.text, width, expected)) {
    return row.Blame(Invalid(Quoted(row.text), " may be ", width, " integers, or ", expected,
                             " with a decimal comma; write decimal points, or start the file with "
                             "a line that names the separator: sep=; or sep=,"));
  }
  if (options_.width > 0 && width != expected) {
    return row.Blame(WrongWidth(width, expected,
                                labels > 0 ? " after the unnamed column of row labels"
                                : width > expected
                                    ? "; remove any index, time or label column, or give --columns"
                                    : kCsvCommentFix));
  }
  if (header != nullptr) {
    const Fields names = CellsOf(header->text, layout.separator);
    layout.notices.push_back(absl::StrCat(
        "the columns are taken in the order of the header on line ", header->number, ": ",
        QuotedCells(std::span(names).subspan(labels)), "; to match them by name, give --columns"));
  } else if (!above_.empty()) {
    layout.notices.push_back(absl::StrCat("line ", above_.back().number, ", ", Quoted(last_text()),
                                          ", is taken as a title, and the columns by position"));
  }
  return layout;
}

absl::Status CsvLayoutFinder::MissingName(const CsvLine& header, char separator) const {
  const Fields cells = CellsOf(header.text, separator);
  const CellIndex index = IndexCells(cells);
  Fields missing;
  for (const std::string& name : options_.names) {
    if (CellsNamed(index, name).empty()) missing.push_back(name);
  }
  return header.Blame(Invalid("the header has no column ", QuotedCells(missing), ", only ",
                              QuotedCells(cells),
                              "; give the names of the model's features with --columns"));
}

}  // namespace gruve
