#include "gruve/files/outputs.h"

#include <algorithm>

#include "gruve/io/csv.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns a table with a row for each frame, and the sequences of a batch one after another.
absl::StatusOr<Tensor> FrameRows(const Tensor& tensor, const v1::TensorInfo& info) {
  Shape order;
  Shape in_frame;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (axis == info.time_axis()) continue;
    const bool features = axis >= 2 && axis == tensor.rank() - 1;
    const bool batch = axis < info.axes_size() && info.axes(axis).size() < 0 && !features;
    (batch ? order : in_frame).push_back(axis);
  }
  order.push_back(info.time_axis());
  const int row_axes = static_cast<int>(order.size());
  order.insert(order.end(), in_frame.begin(), in_frame.end());
  GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(tensor.Transposed(order), tensor.type()));
  const Dims& dims = packed.dims();
  return packed.View(
      Dims::Of(dims.CountBetween(row_axes, dims.rank())).By(dims.CountBetween(0, row_axes)));
}

// Puts a timestamp before each line. A single line for many frames gets that of the last frame.
std::string WithTimes(std::string_view csv, std::span<const std::string> times,
                      bool row_per_frame) {
  const size_t lines = std::ranges::count(csv, '\n');
  if (lines != 1 && !(row_per_frame && lines == times.size())) return std::string(csv);
  std::string text;
  for (const std::string& time : times.last(lines)) {
    const size_t length = csv.find('\n') + 1;
    absl::StrAppend(&text, time, Piece(csv.substr(0, length)));
    csv.remove_prefix(length);
  }
  return text;
}

}  // namespace

std::vector<std::string> MainOutputs(const TensorInfos& infos) {
  std::vector<std::string> names =
      NamesOf(infos, [](const auto& info) { return !info.is_state(); });
  return names.empty() ? NamesOf(infos) : names;
}

absl::StatusOr<std::string> OutputToCsv(const Tensor& output, const v1::TensorInfo& info,
                                        std::span<const std::string> times) {
  const bool has_time = info.has_time_axis() && info.time_axis() < output.rank();
  GRUVE_ASSIGN_OR_RETURN(const Tensor table, has_time ? FrameRows(output, info) : output);
  GRUVE_ASSIGN_OR_RETURN(std::string csv, ToCsv(table));
  if (times.empty()) return csv;
  return WithTimes(csv, times, has_time || (!info.axes().empty() && info.axes(0).size() < 0));
}

}  // namespace gruve
