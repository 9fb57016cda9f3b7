// How CsvReader tells rows from the titles and headers above them, and finds the columns to take.

#ifndef GRUVE_IO_CSV_LAYOUT_H_
#define GRUVE_IO_CSV_LAYOUT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/io/csv.h"
#include "gruve/io/parse.h"

namespace gruve {

// The most lines above the first row, and the most lines that wait for a later one.
inline constexpr size_t kMaxWaitingCsvLines = 1000;
inline constexpr char kCsvCommentFix[] = "; if the line is not data, start it with #";

struct CsvLine {
  std::string text;
  int64_t number = 0;

  // Returns `problem`, after "line N: ".
  absl::Status Blame(const absl::Status& problem) const;
};

// Whether a line starts with #, other than as part of a spreadsheet's error such as #DIV/0!.
bool IsCsvComment(std::string_view line);
// Whether `fields` are 0, 1, 2 and so on, as in the header that pandas gives unnamed columns.
bool AreColumnNumbers(std::span<const std::string_view> fields);

struct CsvLayout {
  // Splits a row, and checks its width.
  absl::StatusOr<Fields> Split(std::string_view line) const;
  // Refuses a row that has a word such as "Total" in place of its time or its row label.
  absl::Status CheckNotASummary(const Fields& row) const;
  bool PassesOverColumns() const { return values.size() < field_count; }

  // It is 0 in a file of one column, whose commas are decimal.
  char separator = ',';
  // The fields in a row, without those that trailing separators add.
  size_t field_count = 0;
  // The indexes of the fields that hold the values, in the order wanted, and of the time fields.
  std::vector<size_t> values{};
  std::vector<size_t> times{};
  bool has_header = false;
  bool has_row_labels = false;
  std::vector<std::string> notices{};
};

// Takes the lines of a file up to its first row. `options` must outlive it.
class CsvLayoutFinder {
 public:
  explicit CsvLayoutFinder(const CsvOptions& options) : options_(options) {}

  // Takes a line that is not blank. Returns the layout if that line is the first row.
  absl::StatusOr<std::optional<CsvLayout>> Add(const CsvLine& line);
  // For an input that ends before any row: an error if it had text.
  absl::Status Finish() const;

 private:
  // A line that has some of the names that are wanted.
  struct NamedHeader {
    CsvLine line;
    char separator = 0;
    std::vector<std::string> cells{};
    size_t names_found = 0;
  };

  bool HasAllNames() const { return named_ && named_->names_found == options_.names.size(); }
  // Keeps `line` as the header if none has more of the names. Returns whether it has them all.
  bool TryAsNamedHeader(const CsvLine& line);
  bool IsRow(std::string_view line) const;
  char ChooseSeparator(std::string_view row) const;
  absl::StatusOr<CsvLayout> LayOutByName(const CsvLine& row) const;
  absl::StatusOr<CsvLayout> LayOutByPosition(const CsvLine& row) const;
  absl::Status MissingName(const CsvLine& header, char separator) const;
  std::string_view last_text() const;

  const CsvOptions& options_;
  // From a line such as "sep=;", or 0.
  char declared_separator_ = 0;
  // The titles and headers so far, and the last comment, where numpy.savetxt puts its header.
  std::vector<CsvLine> above_;
  CsvLine comment_;
  std::optional<NamedHeader> named_;
};

}  // namespace gruve

#endif  // GRUVE_IO_CSV_LAYOUT_H_
