// The geometry of convolutions and pools. A tap is one position of the sliding window. An input
// with one spatial axis is treated as an image of height 1. Channels lie innermost, where kernels
// can read them as vectors.

#ifndef GRUVE_GRAPH_OPS_WINDOW_H_
#define GRUVE_GRAPH_OPS_WINDOW_H_

#include <array>
#include <optional>

#include "gruve/graph/op_context.h"

namespace gruve {

struct WindowAxis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // The padding of the input or, if transposed, how much is cut off the output.
  int64_t before = 0;
  int64_t after = 0;
  bool transposed = false;

  int64_t reach() const { return (taps - 1) * dilation; }
  // Returns the index of the input that a tap of an output reads, or -1 if it reads none.
  int64_t Source(int64_t output, int64_t tap) const {
    int64_t index =
        transposed ? output + before - tap * dilation : output * stride - before + tap * dilation;
    if (transposed && stride > 1) index = index % stride == 0 ? index / stride : -1;
    return index >= 0 && index < in ? index : -1;
  }
};

// Height, then width.
using Window = std::array<WindowAxis, 2>;

// Returns an error unless the first input is float32 with one or two spatial axes.
absl::Status ExpectImage(const OpContext& context);

// Reads the node's attributes, for a window with `taps` on each spatial axis of the first input.
absl::StatusOr<Window> ReadWindow(const OpContext& context, const Shape& taps, bool transposed);

// `fill` is the value that padding acts as. It is empty for an average that leaves the padding out.
// With `fills_only_padding`, `fill` does not apply where ceil_mode lets a window pass the padding.
void DeclareWindowAxes(OpContext& context, const Window& window, std::optional<float> fill,
                       bool fills_only_padding = false);

// These return the first input as [N,H,W,C]. The second copies it if its channels are not adjacent.
Value InputAsImages(const OpContext& context);
absl::StatusOr<Value> ChannelsLastInput(OpContext& context);
// Returns a packed [N,H,W,C] value, and sets the node's output to a view of it.
absl::StatusOr<Value> NewChannelsLastOutput(OpContext& context, const Window& window,
                                            int64_t channels);

// Calls visit(image, y, x) for each pixel of the output in one row, in order.
template <typename Visit>
void ForEachPixel(const Rows& rows, int64_t row, const Value& input, const Window& window,
                  const Visit& visit) {
  for (int64_t index = 0; index < input.size(0); ++index) {
    const float* image = rows.Data<const float>(input, row) + index * input.dims.stride(0);
    for (int64_t y = 0; y < window[0].out; ++y) {
      for (int64_t x = 0; x < window[1].out; ++x) visit(image, y, x);
    }
  }
}

// Sets to[i] = combine(to[i], i), in blocks of a size that compilers vectorise.
template <typename Combine>
void UpdateChannels(float* to, int64_t count, const Combine& combine) {
  constexpr int kBlock = 4;
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) {
    std::array<float, kBlock> block{};
    for (int i = 0; i < kBlock; ++i) block[i] = combine(to[first + i], first + i);
    for (int i = 0; i < kBlock; ++i) to[first + i] = block[i];
  }
  for (; first < count; ++first) to[first] = combine(to[first], first);
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_WINDOW_H_
