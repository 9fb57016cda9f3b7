#include "gruve/sound/block_table.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<BlockTable> BlockTable::Make(std::vector<Output> outputs) {
  for (const auto& [name, hop_seconds] : outputs) {
    if (hop_seconds == outputs[0].hop_seconds) continue;
    return Invalid("outputs ", Quoted(outputs[0].name), " and ", Quoted(name),
                   " have different hops, so they cannot share CSV rows; write an .npz file");
  }
  BlockTable table;
  table.outputs_ = std::move(outputs);
  return table;
}

absl::StatusOr<std::string> BlockTable::Add(std::span<const NamedTensors> channels) {
  waiting_.resize(channels.size() * outputs_.size());
  for (size_t column = 0; column < waiting_.size(); ++column) {
    const Tensor* entries =
        FindTensor(channels[column / outputs_.size()], outputs_[column % outputs_.size()].name);
    for (int64_t entry = 0; entries != nullptr && entry < entries->size(0); ++entry) {
      GRUVE_RETURN_IF_ERROR(AppendCsvRow(entries->At(entry), waiting_[column].emplace_back()));
    }
  }
  size_t complete = SIZE_MAX;
  for (const std::vector<std::string>& cells : waiting_)
    complete = std::min(complete, cells.size());
  std::string text;
  for (size_t row = 0; row < complete; ++row) {
    absl::StrAppendFormat(&text, "%.6f\n",
                          static_cast<double>(next_row_++) * outputs_[0].hop_seconds);
    for (const std::vector<std::string>& cells : waiting_) {
      text.back() = ',';
      text += cells[row];
    }
  }
  for (std::vector<std::string>& cells : waiting_) {
    cells.erase(cells.begin(), cells.begin() + static_cast<int64_t>(complete));
  }
  return text;
}

}  // namespace gruve
