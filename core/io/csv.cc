#include "gruve/io/csv.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "gruve/io/csv_layout.h"
#include "gruve/io/parse.h"
#include "gruve/io/text_lines.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

bool HasOnlySeparators(std::string_view line) {
  return line.find_first_not_of(",;\t| \"") == std::string_view::npos;
}

// Whether a number such as 1,234 has one value with a decimal comma, and another with a point.
bool DependsOnMark(std::string_view field) {
  return field.find_first_of(".,") != std::string_view::npos && ParseFloat(field, '.') &&
         ParseFloat(field, ',');
}

absl::Status DoubtfulMark(std::string_view field) {
  return Invalid("the mark in ", Quoted(field),
                 " may be decimal or group thousands; save the file "
                 "with commas between values, decimal points and no thousands marks");
}

absl::Status MissingFrame(const CsvLine& line) {
  return line.Blame(
      Invalid("the row has no values, so a frame is missing; give --missing skip to leave it out, "
              "or --missing repeat to repeat the last values"));
}

}  // namespace

class CsvReader::State {
 public:
  explicit State(CsvOptions options) : options_(std::move(options)) {
    if (!options_.names.empty()) options_.width = std::ssize(options_.names);
  }

  absl::Status Feed(std::string_view bytes, bool last) {
    const auto take = [this](std::string_view text, int64_t number) {
      return TakeLine({PlainText(text), number});
    };
    if (status_.ok()) status_ = lines_.Feed(bytes, take);
    if (status_.ok() && last) status_ = lines_.Finish(take);
    if (status_.ok() && last) status_ = Finish();
    return status_;
  }

  absl::StatusOr<Tensor> TakeRows() {
    const int64_t width = layout_ ? std::ssize(layout_->values) : options_.width;
    const Dims dims = Dims::Of(width).By(std::exchange(ready_, 0));
    if (dims.element_count() == 0) return Tensor::Allocate(DataType::kInt64, {0, width});
    absl::StatusOr<Tensor> rows =
        CopyOf(all_integers_ ? Tensor::Borrow(DataType::kInt64, dims, integers_.data())
                             : Tensor::Borrow(DataType::kFloat64, dims, floats_.data()));
    integers_.clear();
    floats_.clear();
    return rows;
  }

  std::vector<std::string> TakeTimes() { return std::exchange(times_, {}); }
  std::vector<std::string> TakeNotices() { return std::exchange(notices_, {}); }

 private:
  // Joins the lines of a quoted cell, which only a header or a column of text can have.
  absl::Status TakeLine(CsvLine line) {
    if (unclosed_) {
      const bool still_open = EndsInsideQuotes("\"" + line.text);
      absl::StrAppend(&unclosed_->text, "\n", line.text);
      if (line.number - unclosed_->number > int64_t{kMaxWaitingCsvLines} ||
          unclosed_->text.size() > TextLines::kMaxLineBytes) {
        return Finish();
      }
      if (still_open) return absl::OkStatus();
      line = *std::exchange(unclosed_, std::nullopt);
    } else if ((!layout_ || layout_->PassesOverColumns()) && EndsInsideQuotes(line.text) &&
               !line.text.starts_with("# ")) {
      unclosed_ = std::move(line);
      return absl::OkStatus();
    }
    if (line.text.find_first_not_of(' ') == std::string::npos) return absl::OkStatus();
    return layout_ ? TakeRow(std::move(line)) : TakeLineAboveRows(std::move(line));
  }

  absl::Status TakeLineAboveRows(CsvLine line) {
    if (HasOnlySeparators(line.text)) {
      if (!empty_row_) empty_row_ = std::move(line);
      return absl::OkStatus();
    }
    GRUVE_ASSIGN_OR_RETURN(layout_, finder_.Add(line));
    const std::optional<CsvLine> empty_row = std::exchange(empty_row_, std::nullopt);
    if (!layout_) return absl::OkStatus();
    notices_ = std::move(layout_->notices);
    if (empty_row) GRUVE_RETURN_IF_ERROR(TakeRow(*empty_row));
    GRUVE_RETURN_IF_ERROR(PassOverEmptyRow("before the first row"));

    const absl::StatusOr<Fields> fields = layout_->Split(line.text);
    if (!layout_->has_header && fields.ok() && AreColumnNumbers(*fields)) {
      column_numbers_ = line;
      // 0 and 0,1 are too common as rows to keep a live stream waiting for the next.
      return fields->size() > 2 ? absl::OkStatus() : AddRow(std::move(line));
    }
    absl::Status status = TakeRow(std::move(line));
    if (status.ok() || layout_->has_header) return status;
    return Invalid(status.message(), kCsvCommentFix);
  }

  absl::Status TakeRow(CsvLine line) {
    if (IsCsvComment(line.text)) {
      if (!StartsWithLabel(line.text)) return absl::OkStatus();
      if (!std::exchange(has_hash_label_, true)) {
        notices_.push_back(absl::StrCat("line ", line.number,
                                        " and others like it are taken as rows, whose first cell "
                                        "is a label that starts with #; delete any that is not"));
      }
    }
    if (HasOnlySeparators(line.text)) {
      if (layout_->separator != '\t' && line.text.find_first_not_of(" \t") == std::string::npos) {
        return absl::OkStatus();
      }
      // Spreadsheets also pad a table with such rows, so only a later row shows that this one is a
      // missing frame. They never write "", which is a missing frame of one column in pandas.
      if (line.text != "\"\"" && (options_.missing == MissingFrames::kStop || !has_row_)) {
        if (!empty_row_) empty_row_ = std::move(line);
        return absl::OkStatus();
      }
    } else if (empty_row_) {
      return MissingFrame(*empty_row_);
    } else if (column_numbers_) {
      GRUVE_RETURN_IF_ERROR(SettleColumnNumbers(line));
    }
    return AddRow(std::move(line));
  }

  // Whether a line that starts with # is a row whose first cell is a label, such as #1.
  bool StartsWithLabel(std::string_view line) const {
    return std::ranges::count(layout_->values, 0) + std::ranges::count(layout_->times, 0) == 0 &&
           layout_->Split(line).ok();
  }

  absl::Status PassOverEmptyRow(const char* where) {
    const std::optional<CsvLine> line = std::exchange(empty_row_, std::nullopt);
    if (!line || options_.missing == MissingFrames::kSkip) return absl::OkStatus();
    if (options_.missing == MissingFrames::kRepeat) return AddRow(*line);
    notices_.push_back(
        absl::StrCat("line ", line->number, " has no values, and is left out as padding ", where));
    return absl::OkStatus();
  }

  // Decides whether a first line of 0,1,2 was the header of pandas or a row, from the `next` one.
  absl::Status SettleColumnNumbers(const CsvLine& next) {
    const CsvLine first = *std::exchange(column_numbers_, std::nullopt);
    const size_t width = layout_->field_count;
    const Fields fields = SplitFields(next.text, layout_->separator);
    const bool floats = std::ranges::none_of(
        fields, [](std::string_view field) { return ParseInt(field).has_value(); });
    if (width <= 2 && !floats) return absl::OkStatus();
    if (width > 2 && fields[0] == std::to_string(width)) return AddRow(first);
    if (width > 2 && floats) {
      notices_.push_back(absl::StrCat("line ", first.number, ", ", Quoted(first.text),
                                      ", is taken as a header of column numbers"));
      return absl::OkStatus();
    }
    return first.Blame(Invalid(Quoted(first.text),
                               " may be column numbers or data; if it is data, write its 0 as +0",
                               kCsvCommentFix));
  }

  // Makes a row ready, or holds it back while its values depend on a decimal mark that is unknown.
  absl::Status AddRow(CsvLine line) {
    has_row_ = true;
    absl::StatusOr<Fields> fields =
        HasOnlySeparators(line.text) ? Fields(layout_->field_count) : layout_->Split(line.text);
    if (!fields.ok()) return line.Blame(fields.status());
    GRUVE_RETURN_IF_ERROR(line.Blame(layout_->CheckNotASummary(*fields)));
    Fields cells;
    for (const size_t index : layout_->values) cells.push_back((*fields)[index]);
    if (mark_ == 0) {
      const std::string_view doubtful = LearnDecimalMark(cells);
      if (mark_ == 0 && (!doubtful.empty() || !waiting_.empty())) {
        if (waiting_.empty()) doubt_ = line.Blame(DoubtfulMark(doubtful));
        waiting_.push_back(std::move(line));
        return waiting_.size() > kMaxWaitingCsvLines ? doubt_ : absl::OkStatus();
      }
      for (CsvLine& row : std::exchange(waiting_, {})) {
        GRUVE_RETURN_IF_ERROR(AddRow(std::move(row)));
      }
    }
    if (!std::ranges::all_of(cells, &std::string_view::empty)) {
      GRUVE_RETURN_IF_ERROR(line.Blame(ParseRow(cells)));
    } else if (options_.missing == MissingFrames::kStop) {
      return MissingFrame(line);
    } else if (options_.missing == MissingFrames::kSkip) {
      return absl::OkStatus();
    } else if (row_integers_.empty() && row_floats_.empty()) {
      return line.Blame(Invalid("the first frame is missing, so there are no values to repeat"));
    }
    integers_.insert(integers_.end(), row_integers_.begin(), row_integers_.end());
    floats_.insert(floats_.end(), row_floats_.begin(), row_floats_.end());
    if (!layout_->times.empty()) times_.emplace_back();
    for (const size_t index : layout_->times) {
      AppendCsvText(UnquotedText((*fields)[index]), times_.back());
    }
    ++ready_;
    return absl::OkStatus();
  }

  // Sets mark_ if `cells` show it. Otherwise returns any cell that depends on it.
  std::string_view LearnDecimalMark(const Fields& cells) {
    std::string_view doubtful;
    for (const std::string_view cell : cells) {
      if (DependsOnMark(cell)) {
        if (doubtful.empty()) doubtful = cell;
      } else if (cell.find_first_of(".,") != std::string_view::npos) {
        mark_ = ParseFloat(cell, ',') ? ',' : '.';
        return {};
      }
    }
    // Semicolons come from places that write decimal commas.
    const char usual = layout_->separator == ';' ? ',' : '.';
    if (doubtful.find(usual) != std::string_view::npos) mark_ = usual;
    return doubtful;
  }

  // Sets row_integers_ or row_floats_, and empties the other.
  absl::Status ParseRow(const Fields& cells) {
    row_integers_.clear();
    row_floats_.clear();
    for (size_t i = 0; all_integers_ && i < cells.size(); ++i) {
      if (const std::optional<int64_t> value = ParseInt(cells[i])) row_integers_.push_back(*value);
    }
    if (row_integers_.size() == cells.size()) return absl::OkStatus();
    row_integers_.clear();
    // Where decimal commas are usual, 1.234 is as likely a value typed in by hand as a thousand.
    const bool wary = mark_ == ',' || layout_->separator == ';';
    for (size_t i = 0; i < cells.size(); ++i) {
      if (wary && cells[i].find(mark_) == std::string_view::npos && DependsOnMark(cells[i])) {
        return DoubtfulMark(cells[i]);
      }
      GRUVE_ASSIGN_OR_RETURN(
          const double value,
          ParseFloatInColumn(cells[i], mark_ == 0 ? '.' : mark_, layout_->values[i] + 1));
      row_floats_.push_back(value);
    }
    if (std::exchange(all_integers_, false)) {
      floats_.assign(integers_.begin(), integers_.end());
      integers_ = std::vector<int64_t>();
    }
    return absl::OkStatus();
  }

  // Settles what still waits, or says why it cannot be.
  absl::Status Finish() {
    if (unclosed_) return unclosed_->Blame(Invalid("a double quote is never closed"));
    if (!layout_) return finder_.Finish();
    if (column_numbers_ && layout_->field_count > 2) {
      GRUVE_RETURN_IF_ERROR(AddRow(*std::exchange(column_numbers_, std::nullopt)));
    }
    return waiting_.empty() ? PassOverEmptyRow("after the last row") : doubt_;
  }

  CsvOptions options_;
  absl::Status status_;
  TextLines lines_;
  CsvLayoutFinder finder_{options_};
  // It is set by the first row.
  std::optional<CsvLayout> layout_;
  bool has_row_ = false;
  bool has_hash_label_ = false;

  // Lines that wait for a later one: one with an open quote, the first of a run of rows without
  // values, a first line of 0,1,2, and rows that depend on the decimal mark.
  std::optional<CsvLine> unclosed_;
  std::optional<CsvLine> empty_row_;
  std::optional<CsvLine> column_numbers_;
  std::vector<CsvLine> waiting_;
  // The decimal mark, or 0; and the error for waiting_ if no row shows it.
  char mark_ = 0;
  absl::Status doubt_;

  // The last row's values, and those of the rows that are ready.
  bool all_integers_ = true;
  std::vector<int64_t> row_integers_;
  std::vector<double> row_floats_;
  std::vector<int64_t> integers_;
  std::vector<double> floats_;
  int64_t ready_ = 0;
  std::vector<std::string> times_;
  std::vector<std::string> notices_;
};

CsvReader::CsvReader(CsvOptions options) : state_(std::make_unique<State>(std::move(options))) {}

CsvReader::~CsvReader() = default;

absl::Status CsvReader::Feed(std::string_view bytes) { return state_->Feed(bytes, false); }

absl::Status CsvReader::Finish() { return state_->Feed({}, true); }

absl::StatusOr<Tensor> CsvReader::ReadAll(std::string_view bytes) {
  GRUVE_RETURN_IF_ERROR(state_->Feed(bytes, true));
  GRUVE_ASSIGN_OR_RETURN(Tensor rows, TakeRows());
  if (rows.size(0) == 0) return Invalid("it is empty, expected rows of numbers");
  return rows;
}

absl::StatusOr<Tensor> CsvReader::TakeRows() { return state_->TakeRows(); }

std::vector<std::string> CsvReader::TakeTimes() { return state_->TakeTimes(); }

std::vector<std::string> CsvReader::TakeNotices() { return state_->TakeNotices(); }

absl::StatusOr<Tensor> FromCsv(std::string_view bytes, int64_t columns) {
  return CsvReader(columns).ReadAll(bytes);
}

}  // namespace gruve
