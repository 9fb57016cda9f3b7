#include "gruve/client/command/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "gruve/client/command/terminal.h"
#include "gruve/files/outputs.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

// `values` is packed float64 or int64. A float shows at least four significant digits.
std::string FormatElement(const Tensor& values, int64_t index) {
  if (values.type() == DataType::kInt64) return absl::StrCat(values.data<int64_t>()[index]);
  const double value = values.data<double>()[index];
  const bool moderate = value == 0 || (std::abs(value) >= 1e-3 && std::abs(value) < 1e7);
  return moderate ? absl::StrFormat("%.6f", value) : absl::StrFormat("%.3e", value);
}

void AppendRight(std::string& line, const std::string& cell, size_t width) {
  line.append(width + 2 - std::min(width, cell.size()), ' ').append(cell);
}

struct IndexColumn {
  std::string title;
  int64_t size;
  int64_t stride;
  size_t width;
};

std::string AxisTitle(const v1::TensorInfo* info, int axis) {
  if (info != nullptr && info->has_time_axis() && info->time_axis() == axis) return "frame";
  if (info != nullptr && axis < info->axes_size() && !info->axes(axis).name().empty()) {
    return Printable(info->axes(axis).name());
  }
  return absl::StrCat("axis", axis);
}

// Prints every value as a table for people: the innermost axis runs across, and each line starts
// with its indices on the other axes. `info` names the axes, and may be null.
absl::Status PrintTensor(const NamedTensor& named, const v1::TensorInfo* info) {
  const DataType type = IsFloating(named.tensor.type()) ? DataType::kFloat64 : DataType::kInt64;
  GRUVE_ASSIGN_OR_RETURN(const Tensor values, CopyOf(named.tensor, type));
  Print(absl::StrCat(Printable(named.name), ": ", named.tensor.Describe(), "\n"));
  if (values.element_count() == 0) return absl::OkStatus();

  // The time and batch axes may be long, so they run down the page even if they are innermost.
  const int last = values.rank() - 1;
  const bool last_is_free = info != nullptr && info->axes_size() == values.rank() && last >= 0 &&
                            (info->axes(last).size() < 0 || AxisTitle(info, last) == "frame");
  const int down = last < 0 || last_is_free ? values.rank() : last;
  const int64_t across = values.dims().CountBetween(down, values.rank());
  std::vector<IndexColumn> indices;
  for (int axis = 0; axis < down; ++axis) {
    if (values.size(axis) == 1) continue;
    const std::string title = AxisTitle(info, axis);
    indices.push_back({title, values.size(axis), values.dims().stride(axis),
                       std::max(title.size(), absl::StrCat(values.size(axis) - 1).size())});
  }
  size_t width = absl::StrCat("[", across - 1, "]").size();
  for (int64_t i = 0; i < values.element_count(); ++i) {
    width = std::max(width, FormatElement(values, i).size());
  }

  std::string line;
  for (const IndexColumn& column : indices) AppendRight(line, column.title, column.width);
  for (int64_t i = 0; i < across; ++i) {
    AppendRight(line, across > 1 ? absl::StrCat("[", i, "]") : "value", width);
  }
  Print(line + "\n");
  for (int64_t first = 0; first < values.element_count(); first += across) {
    line.clear();
    for (const IndexColumn& column : indices) {
      AppendRight(line, absl::StrCat(first / column.stride % column.size), column.width);
    }
    for (int64_t i = 0; i < across; ++i) AppendRight(line, FormatElement(values, first + i), width);
    Print(line + "\n");
  }
  return absl::OkStatus();
}

namespace fs = std::filesystem;

absl::Status CheckWritable(const std::string& path) {
  const std::string cannot = "cannot write " + Quoted(path);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::none) return Invalid(cannot, ": ", error.message());
  if (fs::is_directory(status)) return Invalid(cannot, ": it is a folder");
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) {
    return absl::ErrnoToStatus(errno, cannot);
  }

  const std::string extension = ExtensionOf(path);
  const bool is_stream = fs::is_other(status) || path.starts_with("/dev/std");
  if (extension != ".npz" && extension != ".npy" && extension != ".csv" &&
      !(is_stream && extension.empty())) {
    return Invalid(cannot, ": expected a name that ends in .npz, .npy or .csv");
  }
  if (is_stream) return absl::OkStatus();

  // Permission bits are not reliable on every file system, so try to create a file.
  const fs::path folder = fs::path(path).parent_path();
  std::string probe = folder / ".gruve-XXXXXX";
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) return absl::ErrnoToStatus(errno, cannot);
  close(descriptor);
  unlink(probe.c_str());
  return absl::OkStatus();
}

}  // namespace

std::string ExtensionOf(const std::string& path) {
  return absl::AsciiStrToLower(fs::path(path).extension().string());
}

absl::StatusOr<Output> Output::Prepare(const std::string& path, const TensorInfos& infos) {
  Output output(path, infos);
  if (path.empty()) return output;
  GRUVE_RETURN_IF_ERROR(CheckWritable(path));
  if (ExtensionOf(path) == ".npz") return output;

  const std::vector<std::string> names = MainOutputs(infos);
  if (names.size() != 1) {
    return Invalid(Quoted(path), " can hold one tensor, but there are ", names.size(), " (",
                   QuotedList(names), "): use an .npz file");
  }
  output.only_tensor_ = names[0];
  return output;
}

absl::Status Output::Write(const NamedTensors& tensors, std::span<const std::string> times) const {
  if (path_.empty()) {
    for (const NamedTensor& named : tensors) {
      if (&named != &tensors.front()) Print("\n");
      GRUVE_RETURN_IF_ERROR(PrintTensor(named, FindInfo(infos_, named.name)));
    }
    return absl::OkStatus();
  }
  if (!only_tensor_) return ToFile(path_, tensors);

  const Tensor* found = FindTensor(tensors, *only_tensor_);
  if (found == nullptr) return Invalid("there is no ", Quoted(*only_tensor_), " to write");
  const NamedTensor only = {*only_tensor_, *found};
  if (ExtensionOf(path_) == ".npy") return ToFile(path_, {&only, 1});
  const absl::StatusOr<std::string> csv = OutputToCsv(*found, *FindInfo(infos_, only.name), times);
  return csv.ok() ? WriteFile(path_, *csv) : Within("cannot write " + Quoted(path_), csv.status());
}

absl::Status WritePrivately(const std::string& path, absl::FunctionRef<absl::Status()> write) {
  constexpr mode_t kOthers = S_IRWXG | S_IRWXO;
  const auto restrict_file = [&] {
    struct stat facts {};
    return stat(path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
           (facts.st_mode & kOthers) == 0 || chmod(path.c_str(), facts.st_mode & S_IRWXU) == 0;
  };
  // A file that replaces another inherits its mode, so restrict the old file first.
  if (!restrict_file()) {
    return absl::ErrnoToStatus(errno, "cannot keep others from reading " + Quoted(path));
  }
  const mode_t old_mask = umask(kOthers);
  absl::Status status = write();
  umask(old_mask);
  // A folder's default ACL overrides the umask. Some file systems have no modes, so this may fail.
  restrict_file();
  return status;
}

}  // namespace gruve::command
