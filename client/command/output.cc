#include "gruve/client/command/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "gruve/client/command/tensor_table.h"
#include "gruve/client/command/terminal.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

namespace fs = std::filesystem;

std::string ExtensionOf(const std::string& path) {
  return absl::AsciiStrToLower(fs::path(path).extension().string());
}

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

  // Permissions do not tell of every file system, so try.
  const fs::path folder = fs::path(path).parent_path();
  std::string probe = folder / ".gruve-XXXXXX";
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) return absl::ErrnoToStatus(errno, cannot);
  close(descriptor);
  unlink(probe.c_str());
  return absl::OkStatus();
}

// A row for each frame, with the sequences of a batch one after another.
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

// Puts a time before each line. One line for many frames is the answer after the last of them.
std::string WithTimes(std::string_view csv, std::span<const std::string> times, bool row_a_frame) {
  const size_t lines = std::ranges::count(csv, '\n');
  if (lines != 1 && !(row_a_frame && lines == times.size())) return std::string(csv);
  std::string text;
  for (const std::string& time : times.last(lines)) {
    const size_t length = csv.find('\n') + 1;
    absl::StrAppend(&text, time, Piece(csv.substr(0, length)));
    csv.remove_prefix(length);
  }
  return text;
}

}  // namespace

absl::StatusOr<Output> Output::Prepare(const std::string& path, const TensorInfos& infos) {
  Output output(path, infos);
  if (path.empty()) return output;
  GRUVE_RETURN_IF_ERROR(CheckWritable(path));
  if (ExtensionOf(path) == ".npz") return output;

  std::vector<std::string> names =
      NamesOf(infos, [](const auto& info) { return !info.is_state(); });
  if (names.empty()) names = NamesOf(infos);
  if (names.size() != 1) {
    return Invalid(Quoted(path), " can hold one tensor, but there are ", names.size(), " (",
                   QuotedList(names), "): use an .npz file");
  }
  output.sole_ = names[0];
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
  if (!sole_) return ToFile(path_, tensors);

  const Tensor* found = FindTensor(tensors, *sole_);
  if (found == nullptr) return Invalid("there is no ", Quoted(*sole_), " to write");
  NamedTensor sole = {*sole_, *found};
  const std::optional<int> time_axis = TimeAxis(infos_, sole.name);
  if (ExtensionOf(path_) != ".npy" && time_axis && *time_axis < found->rank()) {
    GRUVE_ASSIGN_OR_RETURN(sole.tensor, FrameRows(*found, *FindInfo(infos_, sole.name)));
  }
  if (times.empty() || ExtensionOf(path_) == ".npy") return ToFile(path_, {&sole, 1});

  GRUVE_ASSIGN_OR_RETURN(const std::string csv, ToCsv(sole.tensor));
  const v1::TensorInfo& info = *FindInfo(infos_, sole.name);
  const bool row_a_frame = time_axis || (!info.axes().empty() && info.axes(0).size() < 0);
  return WriteFile(path_, WithTimes(csv, times, row_a_frame));
}

absl::Status WritePrivately(const std::string& path, absl::FunctionRef<absl::Status()> write) {
  constexpr mode_t kOthers = S_IRWXG | S_IRWXO;
  const auto restrict_file = [&] {
    struct stat facts {};
    return stat(path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
           (facts.st_mode & kOthers) == 0 || chmod(path.c_str(), facts.st_mode & S_IRWXU) == 0;
  };
  // The file that replaces another is created with the mode of that one.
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
