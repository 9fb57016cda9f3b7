#ifndef GRUVE_GRAPH_OPS_SLIDE_H_
#define GRUVE_GRAPH_OPS_SLIDE_H_

#include <array>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gruve/graph/ops/window.h"
#include "gruve/graph/ops/window_kernel.h"

namespace gruve {

// A window's way over its input, cut into regions in which every place reads the same taps.
// Immutable.
class Slide {
 public:
  using Visit = absl::FunctionRef<void(const Places&)>;

  // `input` is [N,H,W,C] with any strides, and `output` is [N,H,W,M] with its channels adjacent.
  // `tap_work` is the number of multiply-adds for one tap of one place.
  Slide(const Window& window, Value input, Value output, int64_t tap_work);

  // Covers rows [first, first + count) of the output, a few places at a time. A large region is
  // shared with idle helpers, so `visit` may run on several threads at once.
  absl::Status Run(const Rows& rows, int64_t first, int64_t count, Visit visit) const;

 private:
  // Evenly spaced outputs along one axis. All in indices of that axis.
  struct Span {
    int64_t count;
    int64_t first_output;
    int64_t output_step;
    // What the first tap of the first output reads.
    int64_t first_input;
    int64_t input_step;
    int64_t first_tap;
    TapSteps taps;
  };
  struct Region;

  static void AddSpans(const Span& unbounded, int64_t input_size, std::vector<Span>& spans);
  static std::vector<Span> SpansOf(const WindowAxis& axis);

  std::array<std::vector<Span>, 2> spans_;
  int64_t taps_across_;
  Value input_;
  Value output_;
  int64_t tap_work_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_SLIDE_H_
