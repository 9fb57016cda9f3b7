// Splits a convolution or a pool into blocks of output pixels for the kernels of window_kernel.h.

#ifndef GRUVE_GRAPH_OPS_WINDOW_TILING_H_
#define GRUVE_GRAPH_OPS_WINDOW_TILING_H_

#include <array>
#include <atomic>
#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gruve/graph/ops/window.h"
#include "gruve/graph/ops/window_kernel.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/status.h"

namespace gruve {

// Divides the output into regions in which every pixel reads the same taps, so that kernels need no
// bounds checks. It is immutable.
class WindowTiling {
 public:
  using Visit = absl::FunctionRef<void(const PixelBlock&)>;

  // `input` is [N,H,W,C] with any strides, and `output` is [N,H,W,M] with its channels adjacent.
  // `tap_work` is the number of multiply-adds for one tap of one pixel.
  WindowTiling(const Window& window, Value input, Value output, int64_t tap_work);

  // Visits the pixels of rows [first, first + count), a block at a time. A large region is split
  // among idle threads, so `visit` may run on several at once.
  absl::Status Run(const Rows& rows, int64_t first, int64_t count, Visit visit) const;

  // Visits lines [first, end) of one image on this thread. `in` is line `first_input` of the input,
  // and `out` is line `first` of the output.
  void RunLines(const float* in, int64_t first_input, float* out, int64_t first, int64_t end,
                Visit visit) const;

  const Value& input() const { return input_; }
  const Value& output() const { return output_; }

 private:
  // Evenly spaced outputs along one axis that read the same taps. Fields count indices of the axis.
  struct Span {
    int64_t count;
    int64_t first_output;
    int64_t output_step;
    // The input that the first tap of the first output reads.
    int64_t first_input;
    int64_t input_step;
    int64_t first_tap;
    TapSteps taps;
  };
  struct Region;

  // Returns the region for one image, whose input and output start at line 0 of `y`.
  Region RegionOf(const Span& y, const Span& x, const float* in, float* out) const;
  static void AddSpans(const Span& unbounded, int64_t input_size, std::vector<Span>& spans);
  static std::vector<Span> SpansOf(const WindowAxis& axis);

  std::array<std::vector<Span>, 2> spans_;
  int64_t taps_across_;
  Value input_;
  Value output_;
  int64_t tap_work_;
};

// A kernel that can run a band of lines at a time. A convolution offers one to the max pool that
// reads it: see OpContext::OfferFusion.
struct BandedKernel {
  // A larger image is worth computing in bands of this size, which stay in cache for the pool.
  static constexpr int64_t kCachedBytes = 192 << 10;

  void OfferIfLarge(OpContext& context) const {
    if (output.size(1) > 1 && output.At(0).byte_count() > kCachedBytes)
      context.OfferFusion(input, *this);
  }

  Value input;
  Value output;
  // Writes lines [first, end) of one image's output, from `out` on.
  std::function<void(const float* image, int64_t first, int64_t end, float* out,
                     std::byte* scratch)>
      run_lines;
  int64_t scratch_bytes = 0;
  // No work is wasted on a band that starts and ends at multiples of this.
  int64_t line_multiple = 1;
};

// Calls task(part, scratch), which returns a status, for each part below `parts`. Each thread first
// takes its own range of parts, which it may still have in cache from the layer before, and then
// steals from the others.
template <typename Task>
absl::Status ForEachWithStealing(BorrowedThreads& threads, int64_t parts, const Task& task) {
  const int size = threads.size();
  std::array<std::atomic<int64_t>, BorrowedThreads::kMaxThreads> next;
  for (int thread = 0; thread < size; ++thread) next[thread] = parts * thread / size;
  return threads.ForEach(size, [&](int64_t own, int /*thread*/, Scratch& scratch) -> absl::Status {
    for (int turn = 0; turn < size; ++turn) {
      const int64_t range = (own + turn) % size;
      const int64_t end = parts * (range + 1) / size;
      for (int64_t part = next[range]++; part < end; part = next[range]++) {
        GRUVE_RETURN_IF_ERROR(task(part, scratch));
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_WINDOW_TILING_H_
