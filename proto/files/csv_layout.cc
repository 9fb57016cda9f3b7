#include "gruve/files/csv_layout.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr int kNoAxis = -1;

bool IsFree(const v1::TensorInfo& input, int axis) { return input.axes(axis).size() < 0; }

// Returns the sizes of one row, in which `rows_axis` and the free axes are 1.
Shape RowSizes(const v1::TensorInfo& input, int rows_axis) {
  Shape sizes;
  for (int axis = 0; axis < input.axes_size(); ++axis) {
    sizes.push_back(axis == rows_axis || IsFree(input, axis) ? 1 : input.axes(axis).size());
  }
  return sizes;
}

int64_t CountOf(const Shape& sizes) {
  return Dims::Packed(sizes).value_or(Dims::Undefined()).element_count();
}

// Returns whether the innermost axis holds features, and has a free size. In [time,batch], that
// axis is the batch instead.
bool HasFreeWidth(const v1::TensorInfo& input, int rows_axis) {
  const int last = input.axes_size() - 1;
  return last >= (input.has_time_axis() ? 2 : 1) && last != rows_axis && IsFree(input, last);
}

std::optional<Tensor> TryLayout(const v1::TensorInfo& input, int rows_axis, const Tensor& table) {
  const int64_t columns = table.size(1);
  Shape sizes = RowSizes(input, rows_axis);
  if (HasFreeWidth(input, rows_axis) && CountOf(sizes) > 0) sizes.back() = columns / CountOf(sizes);
  const absl::StatusOr<Dims> row = Dims::Packed(sizes);
  if (!row.ok() || row->element_count() != columns) return std::nullopt;
  return table.View(row->With(rows_axis, table.size(0), columns));
}

bool IsNamedLike(const v1::TensorInfo& input, int axis, const char* word) {
  return absl::StrContains(absl::AsciiStrToLower(input.axes(axis).name()), word);
}

bool IsStateOfFixedShape(const v1::TensorInfo& input) {
  return input.is_state() && !input.unknown_rank() &&
         std::ranges::none_of(input.axes(), [](const v1::Axis& axis) { return axis.size() < 0; });
}

// Exporters give axes meaningless names such as "s0". So assume that the first axis is the batch,
// unless its name suggests a length, or the model has state of a fixed shape.
bool MayBeBatch(const v1::ModelInfo& model, const v1::TensorInfo& input, int axis) {
  const auto names_it = [&](const char* word) { return IsNamedLike(input, axis, word); };
  if (names_it("batch")) return true;
  constexpr const char* kLengthWords[] = {"time", "frame", "seq", "len", "step", "sample"};
  return axis == 0 && std::ranges::none_of(kLengthWords, names_it) &&
         !absl::EqualsIgnoreCase(input.axes(0).name(), "t") &&
         std::ranges::none_of(model.inputs(), IsStateOfFixedShape);
}

// Scores how likely it is that the rows run along `axis` of an input without a time axis. A fixed
// axis of the right size is the most likely, and 0 means that it is impossible.
int RowsAxisScore(const v1::TensorInfo& input, int axis, int64_t rows) {
  if (!IsFree(input, axis)) return input.axes(axis).size() == rows ? 3 : 0;
  return IsNamedLike(input, axis, "batch") ? 1 : 2;
}

absl::Status CsvShapeError(const v1::TensorInfo& input, const Tensor& table,
                           const std::string& why) {
  return Invalid("a CSV with ", table.size(1), table.size(1) == 1 ? " value" : " values",
                 " a row does not fit input ", Quoted(input.name()), " ", AxesToString(input), why);
}

absl::StatusOr<Tensor> LayOutWithoutTime(const v1::TensorInfo& input, const Tensor& table) {
  std::vector<Tensor> best;
  int best_score = 0;
  for (int axis = 0; axis < input.axes_size(); ++axis) {
    const std::optional<Tensor> layout = TryLayout(input, axis, table);
    const int score = RowsAxisScore(input, axis, table.size(0));
    if (!layout || score == 0 || score < best_score) continue;
    if (score > best_score) best.clear();
    best_score = score;
    best.push_back(*layout);
  }
  if (best.size() > 1 && table.size(0) > 1) {
    return CsvShapeError(input, table, " in just one way: use an .npy file");
  }
  if (!best.empty()) return best.front();

  // The whole table may still be one value of the input, as one row is for an input of [7].
  GRUVE_ASSIGN_OR_RETURN(const Dims whole, Dims::Packed(RowSizes(input, kNoAxis)));
  if (whole.element_count() == table.element_count() && (table.size(0) == 1 || whole.rank() == 1)) {
    return table.View(whole);
  }
  return CsvShapeError(input, table, absl::StrCat(" in ", table.size(0), " rows"));
}

}  // namespace

int64_t CsvColumns(const v1::TensorInfo& input) {
  // Without a time axis, only the shape [batch,features] is unambiguous.
  const bool plain = input.axes_size() == 2 && IsFree(input, 0);
  if (input.unknown_rank() || (!input.has_time_axis() && !plain)) return 0;
  const int rows_axis = input.time_axis();
  return HasFreeWidth(input, rows_axis) ? 0 : CountOf(RowSizes(input, rows_axis));
}

bool HasFreeLengthWithoutTime(const v1::ModelInfo& model, const v1::TensorInfo& input) {
  if (input.has_time_axis()) return false;
  bool has_batch = false;
  for (int axis = 0; axis < input.axes_size(); ++axis) {
    if (!IsFree(input, axis)) continue;
    if (has_batch || !MayBeBatch(model, input, axis)) return true;
    has_batch = true;
  }
  return false;
}

absl::StatusOr<Tensor> LayOutRows(const v1::TensorInfo& input, const Tensor& table) {
  if (input.unknown_rank()) {
    return Invalid("the model does not declare the shape of input ", Quoted(input.name()),
                   ", so a CSV cannot fill it: use an .npy file");
  }
  if (!input.has_time_axis()) return LayOutWithoutTime(input, table);
  if (std::optional<Tensor> layout = TryLayout(input, input.time_axis(), table)) return *layout;
  return CsvShapeError(input, table,
                       absl::StrCat(", which takes ", CountOf(RowSizes(input, input.time_axis())),
                                    " for each frame"));
}

}  // namespace gruve
