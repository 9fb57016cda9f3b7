#include "gruve/import/partial_copy.h"

#include <algorithm>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A local copy advances by whole blocks, and a parallel download is cut into parts of whole MiB.
constexpr int64_t kCopyBlockBytes = 4096;
constexpr int64_t kDownloadPartBytes = 1 << 20;

// The elements from `begin` up to `end`.
struct ZeroRun {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Returns the elements in one row. Short last axes, such as a convolution's window, are merged with
// the axis before them.
int64_t RowSizeOf(const Shape& shape) {
  constexpr int64_t kMinRowSize = 16;
  const auto first = std::ranges::find_if(shape, [](int64_t size) { return size != 1; });
  int64_t row_size = 1;
  for (auto axis = shape.end(); axis - first > 1 && row_size < kMinRowSize;) row_size *= *--axis;
  return row_size;
}

class ZeroRunFinder {
 public:
  ZeroRunFinder(const StoredTensor& tensor, int64_t count)
      : tensor_(tensor),
        count_(count),
        element_bytes_(std::ssize(tensor.bytes) / count),
        row_size_(RowSizeOf(tensor.shape)) {}

  std::optional<ZeroRun> FindUnwritten() const {
    for (ZeroRun run = NextRun(0, count_); run.size() > 0; run = NextRun(run.end, count_)) {
      const bool ends_file = run.end == count_ && tensor_.is_before_zero_tail;
      if (ends_file ? IsUnwrittenTail(run) : IsUnwrittenGap(run)) return run;
    }
    return std::nullopt;
  }

 private:
  // Returns the first run of zeros in the elements [begin, end), or an empty run.
  ZeroRun NextRun(int64_t begin, int64_t end) const {
    const auto is_zero = [&](int64_t index) {
      const char* element = tensor_.bytes.data() + index * element_bytes_;
      return std::all_of(element, element + element_bytes_, [](char byte) { return byte == 0; });
    };
    while (begin < end && !is_zero(begin)) ++begin;
    ZeroRun run = {begin, begin};
    while (run.end < end && is_zero(run.end)) ++run.end;
    return run;
  }

  // Returns the length up to which a run is normal for this tensor, judged by the runs on one side
  // of `run`. It is small in dense weights, and large in pruned or banded ones.
  int64_t UsualRunSize(const ZeroRun& run, bool look_before) const {
    const int64_t reach = std::max<int64_t>(16 * row_size_, 1024);
    const int64_t begin = look_before ? std::max<int64_t>(run.begin - reach, 0) : run.end;
    const int64_t end = look_before ? run.begin : std::min(run.end + reach, count_);
    int64_t longest = 0;
    for (ZeroRun near = NextRun(begin, end); near.size() > 0; near = NextRun(near.end, end)) {
      longest = std::max(longest, near.size());
    }
    // A few values without a zero do not show that the tensor is dense.
    constexpr int64_t kMinDenseValues = 64;
    return longest == 0 && end - begin >= kMinDenseValues ? 0 : 4 * longest + 3;
  }

  // Returns how many zeros of `run` come before its first whole row.
  int64_t PartialRowSize(const ZeroRun& run) const {
    return (row_size_ - run.begin % row_size_) % row_size_;
  }

  // Whether a multiple of `boundary_bytes` in the file lies from element `first` to element `last`.
  bool HasBoundary(int64_t first, int64_t last, uint64_t boundary_bytes) const {
    if (!tensor_.offset) return false;
    const uint64_t past_boundary = (*tensor_.offset + last * element_bytes_) % boundary_bytes;
    return past_boundary <= static_cast<uint64_t>((last - first) * element_bytes_);
  }

  bool IsUnwrittenTail(const ZeroRun& run) const {
    if (run.begin == 0) return tensor_.is_weight;
    const int64_t usual = UsualRunSize(run, /*look_before=*/true);
    if (run.size() <= usual) return false;
    // The second half of an ONNX GRU's bias is zero if its framework has only one bias.
    if (row_size_ == 1) return run.size() > 1 && 2 * run.size() != count_;
    const int64_t partial = PartialRowSize(run);
    if (partial > usual) return true;
    // What is left is whole rows, which may be an embedding's padding, or pruned units.
    if (run.size() - partial <= row_size_) return false;
    return 4 * run.size() > count_ || HasBoundary(run.begin, run.begin + usual, kCopyBlockBytes);
  }

  bool IsUnwrittenGap(const ZeroRun& run) const {
    if (run.size() < 2 * row_size_ || run.size() * element_bytes_ < kCopyBlockBytes) return false;
    const int64_t usual =
        std::max(UsualRunSize(run, /*look_before=*/true), UsualRunSize(run, /*look_before=*/false));
    if (PartialRowSize(run) > usual || run.end % row_size_ > usual) return true;
    return run.end < count_ && run.size() > usual &&
           HasBoundary(run.end, run.end, kDownloadPartBytes);
  }

  const StoredTensor& tensor_;
  const int64_t count_;
  const int64_t element_bytes_;
  const int64_t row_size_;
};

}  // namespace

absl::Status PartialCopyCheck::Check(const StoredTensor& tensor) {
  not_seen_.erase(tensor.name);
  if (tensor.bytes.empty() || allowed_.contains(tensor.name)) return absl::OkStatus();
  int64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  const std::optional<ZeroRun> run = ZeroRunFinder(tensor, count).FindUnwritten();
  if (!run) return absl::OkStatus();
  return Invalid("the file looks incomplete, as when a copy or download has not finished: tensor ",
                 Quoted(tensor.name), " has ", run->size(), " zeros in a row, from value ",
                 run->begin, " of its ", count,
                 run->end == count && tensor.is_before_zero_tail ? " to the end of the file" : "",
                 ". Finish the copy or, if the model really has those zeros, put ",
                 R"({"allow_zeros": [)", Quoted(tensor.name), "]} in model.json");
}

absl::Status PartialCopyCheck::Finish() const {
  if (not_seen_.empty()) return absl::OkStatus();
  return Invalid(R"("allow_zeros" in model.json names )", Quoted(*not_seen_.begin()),
                 ", which is not a tensor of floats in this model");
}

}  // namespace gruve
