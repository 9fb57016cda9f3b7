// The sizes and strides of tensors.

#ifndef GRUVE_TENSOR_DIMS_H_
#define GRUVE_TENSOR_DIMS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

namespace gruve {

// Sizes without strides, outermost first.
using Shape = absl::InlinedVector<int64_t, 8>;

// Returns text such as "[20,1,33]".
std::string ShapeToString(std::span<const int64_t> sizes);

// An immutable list of (size, stride), outermost first, which is the layout of a tensor or of a
// view. The outermost axis is called the head. Strides count elements, and may be zero (a
// broadcast) or negative (a reversal).
//
// Sizes from outside the program enter through Packed(), which checks them. The other members
// trust their arguments.
class Dims {
 public:
  // The most axes of a tensor in a file, a request or a model.
  static constexpr int kMaxRank = 8;
  // The most axes of a view. It leaves room for the axis of batch rows that a plan adds, and for an
  // operator to split one axis in two.
  static constexpr int kCapacity = kMaxRank + 2;
  // This is far above any memory, and low enough that a count of bytes cannot overflow.
  static constexpr int64_t kMaxElements = int64_t{1} << 48;

  // Constructs undefined dims.
  constexpr Dims() = default;

  static constexpr Dims Undefined() { return {}; }
  static constexpr Dims Scalar() {
    Dims scalar;
    scalar.rank_ = 0;
    return scalar;
  }
  static constexpr Dims Of(int64_t size, int64_t stride = 1) { return Scalar().By(size, stride); }

  // Returns a row-major layout. Fails if a size is negative, or the rank or product is too large.
  static absl::StatusOr<Dims> Packed(const Shape& sizes);

  // Adds an outermost axis. The result is undefined if this is undefined or has kCapacity axes.
  constexpr Dims By(int64_t size, int64_t stride) const {
    if (!IsDefined() || rank_ == kCapacity) return Undefined();
    // Every kernel adds the axis of rows, and copies of a fixed length need no loop.
    Dims result;
    result.rank_ = rank_ + 1;
    result.sizes_[0] = size;
    result.strides_[0] = stride;
    std::copy_n(sizes_.begin(), kCapacity - 1, result.sizes_.begin() + 1);
    std::copy_n(strides_.begin(), kCapacity - 1, result.strides_.begin() + 1);
    return result;
  }
  constexpr Dims By(int64_t size) const {
    return By(size, rank_ > 0 ? sizes_[0] * strides_[0] : 1);
  }

  constexpr bool IsDefined() const { return rank_ >= 0; }
  // Returns -1 if undefined.
  constexpr int rank() const { return rank_; }
  // `axis` must be below rank(). The default is the head.
  constexpr int64_t size(int axis = 0) const { return sizes_[axis]; }
  constexpr int64_t stride(int axis = 0) const { return strides_[axis]; }
  // Returns the axes inside the head, or undefined dims for a scalar.
  Dims Next() const { return rank_ > 0 ? Without(0) : Undefined(); }

  Shape Sizes() const { return {sizes_.begin(), sizes_.begin() + (rank_ > 0 ? rank_ : 0)}; }
  Shape Strides() const { return {strides_.begin(), strides_.begin() + (rank_ > 0 ? rank_ : 0)}; }
  // Returns 1 for a scalar, and 0 if undefined.
  int64_t element_count() const { return IsDefined() ? CountBetween(0, rank_) : 0; }
  // The product of the sizes of axes [first, last).
  int64_t CountBetween(int first, int last) const;

  // IsPacked tests that the slices of the head follow each other without padding. IsFullyPacked
  // tests that all elements do, in row-major order. Both ignore the stride of an axis of size 1.
  bool IsPacked() const;
  bool IsFullyPacked() const;
  // Returns one axis with all the elements. Fails unless this is fully packed.
  absl::StatusOr<Dims> Flattened() const;

  // These add, remove or replace one axis.
  constexpr Dims Inserted(int axis, int64_t size, int64_t stride) const {
    if (!IsDefined() || rank_ == kCapacity) return Undefined();
    Dims result = *this;
    for (int i = result.rank_++; i > axis; --i) {
      result.sizes_[i] = sizes_[i - 1];
      result.strides_[i] = strides_[i - 1];
    }
    result.sizes_[axis] = size;
    result.strides_[axis] = stride;
    return result;
  }
  Dims Without(int axis) const;
  Dims With(int axis, int64_t size, int64_t stride) const;
  // Axis i of the result is axis order[i] of this.
  Dims Permuted(const Shape& order) const;
  // Repeats axes of size 1 and adds outer ones, as NumPy does. Returns nothing if the sizes differ.
  std::optional<Dims> BroadcastTo(const Shape& sizes) const;
  // Returns a view of the same elements in the same order, with the new `sizes`. Returns nothing if
  // the element count differs, or if no strides can express it.
  std::optional<Dims> Reshaped(const Shape& sizes) const;

  // Conforms compares only the sizes. The == operator compares the strides too.
  bool Conforms(const Dims& other) const { return rank_ == other.rank_ && sizes_ == other.sizes_; }
  friend bool operator==(const Dims&, const Dims&) = default;

  template <typename H>
  friend H AbslHashValue(H state, const Dims& dims) {
    return H::combine(std::move(state), dims.rank_, dims.sizes_, dims.strides_);
  }

  // "[2,3]" if fully packed, otherwise "[2,3] strides [4,1]"; or "undefined".
  std::string ToString() const;

 private:
  int rank_ = -1;
  // Entries past the rank are zero, so that whole arrays compare.
  std::array<int64_t, kCapacity> sizes_{};
  std::array<int64_t, kCapacity> strides_{};
};

inline constexpr Dims D1 = Dims::Of(1);
inline constexpr Dims D2 = Dims::Of(2);
inline constexpr Dims D3 = Dims::Of(3);
inline constexpr Dims D4 = Dims::Of(4);
inline constexpr Dims D2x2 = D2.By(2);
inline constexpr Dims D3x3 = D3.By(3);
inline constexpr Dims D4x4 = D4.By(4);

// Returns the shape that `a` and `b` both broadcast to.
absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);

}  // namespace gruve

#endif  // GRUVE_TENSOR_DIMS_H_
