// Tables of numbers as text. docs/files.md gives the rules. An error names the line, the value and,
// where there is one, the fix.

#ifndef GRUVE_IO_CSV_H_
#define GRUVE_IO_CSV_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// What becomes of a row that has no values.
enum class MissingFrames : uint8_t { kStop, kSkip, kRepeat };

struct CsvOptions {
  // How many values a row must have, or 0 if the caller does not know.
  int64_t width = 0;
  // The columns to take, in order. Without names or without a header, all are taken by position.
  std::vector<std::string> names{};
  // Makes a file without a header an error.
  bool needs_header = false;
  MissingFrames missing = MissingFrames::kStop;
};

// [rows,columns]: int64 if every value is written as an integer, otherwise float64. `columns` is
// CsvOptions::width.
absl::StatusOr<Tensor> FromCsv(std::string_view bytes, int64_t columns = 0);

// Reads a CSV as it arrives. A row is ready once its line has ended, unless only a later line can
// tell what it means. For one thread at a time.
class CsvReader {
 public:
  explicit CsvReader(CsvOptions options);
  explicit CsvReader(int64_t columns = 0) : CsvReader(CsvOptions{.width = columns}) {}
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;
  ~CsvReader();

  // Takes the next bytes, cut anywhere. An error is final, but the rows before it stay ready.
  absl::Status Feed(std::string_view bytes);
  // Ends the input. One without any row is an error, unless it is blank.
  absl::Status Finish();
  // Feeds a whole input, ends it and takes its rows, of which there must be some.
  absl::StatusOr<Tensor> ReadAll(std::string_view bytes);

  // Hands over the ready rows as [rows,columns], which may be no rows. They are int64 for as long
  // as every value has been written as an integer, and float64 from then on.
  absl::StatusOr<Tensor> TakeRows();
  // Hands over the time of each ready row, as cells of CSV that each end in a comma. There are none
  // unless columns are matched by name, and a time column is among those that are passed over.
  std::vector<std::string> TakeTimes();
  // Hands over what the user should be told about how the input was read.
  std::vector<std::string> TakeNotices();

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Appends `cell` and a comma, in a form that a spreadsheet or a terminal only displays.
void AppendCsvText(std::string_view cell, std::string& text);

// Appends all the values of `tensor`, in row-major order, as one line. Each has the fewest digits
// that read back as the same value; a float always has a point or an exponent.
absl::Status AppendCsvRow(const Tensor& tensor, std::string& text);

// A line for each index of the first axis, after leading axes of size 1 are dropped down to rank 2.
absl::StatusOr<std::string> ToCsv(const Tensor& tensor);

}  // namespace gruve

#endif  // GRUVE_IO_CSV_H_
