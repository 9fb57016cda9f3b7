// Reading and writing of tables of numbers as CSV. docs/files.md gives the rules. An error names
// the line, the value and, where there is one, the fix.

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

// What to do with a row that has no values.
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

// Returns [rows,columns], as int64 if every value is written as an integer and otherwise as
// float64. `columns` is CsvOptions::width.
absl::StatusOr<Tensor> FromCsv(std::string_view bytes, int64_t columns = 0);

// Reads a CSV as it arrives. A row is ready once its line has ended, unless the decimal mark is in
// doubt, as in 1,234. Rows then wait until a later value shows the mark. Not thread-safe.
class CsvReader {
 public:
  explicit CsvReader(CsvOptions options);
  explicit CsvReader(int64_t columns = 0) : CsvReader(CsvOptions{.width = columns}) {}
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;
  ~CsvReader();

  // Takes the next bytes, cut anywhere. An error is final, but the rows before it stay ready.
  absl::Status Feed(std::string_view bytes);
  // Ends the input. Fails if it had text but no row.
  absl::Status Finish();
  // Feeds a whole input, ends it and takes its rows, of which there must be some.
  absl::StatusOr<Tensor> ReadAll(std::string_view bytes);

  // Removes the ready rows, of which there may be none, and returns them as [rows,columns]. They
  // are int64 until a value is not written as an integer, and float64 from then on.
  absl::StatusOr<Tensor> TakeRows();
  // Likewise returns the time of each ready row, as CSV cells that each end in a comma. There are
  // none unless columns are matched by name, and one of the other columns holds a time.
  std::vector<std::string> TakeTimes();
  // Likewise returns messages for the user about how the input was read.
  std::vector<std::string> TakeNotices();

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Appends `cell` and a comma, escaped so that no spreadsheet or terminal will execute it.
void AppendCsvText(std::string_view cell, std::string& text);

// Appends all the values of `tensor`, in row-major order, as one line. Each has the fewest digits
// that read back as the same value; a float always has a point or an exponent.
absl::Status AppendCsvRow(const Tensor& tensor, std::string& text);

// Writes a line for each index of the first axis, after dropping leading axes of size 1 to rank 2.
absl::StatusOr<std::string> ToCsv(const Tensor& tensor);

}  // namespace gruve

#endif  // GRUVE_IO_CSV_H_
