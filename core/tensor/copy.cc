#include "gruve/tensor/copy.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>

#include "gruve/tensor/status.h"
#include "gruve/tensor/strided.h"

namespace gruve {
namespace {

// A cast converts this many elements at a time to a wide type that holds them exactly, and from
// there to the target type. So each value is rounded once, and no loop is needed per pair of types.
constexpr int64_t kCastChunk = 128;

// IEEE 754 binary16.
struct Half {
  // Rounds to nearest, ties to even.
  explicit Half(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffff;
    uint32_t narrow = 0;
    if (magnitude > 0x7f800000) {
      narrow = 0x7e00;
    } else if (std::abs(value) >= 65520.0F) {
      narrow = 0x7c00;
    } else if (std::abs(value) < 0x1p-14F) {
      // Floats just above 0.5 are spaced as subnormal halves are, so the sum does the rounding.
      narrow = std::bit_cast<uint32_t>(std::abs(value) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
      narrow = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    bits = static_cast<uint16_t>((wide >> 16 & 0x8000) | narrow);
  }
  explicit operator float() const {
    const uint32_t narrow = bits & 0x7fff;
    const uint32_t rebias = narrow >= 0x7c00 ? 224 : 112;
    const float magnitude = narrow < 0x400 ? static_cast<float>(narrow) * 0x1p-24F
                                           : std::bit_cast<float>((narrow << 13) + (rebias << 23));
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }

  uint16_t bits;
};

// A bool element, which a file may have filled with any byte.
enum class BoolByte : uint8_t {};

template <typename Visit>
void WithElementType(DataType type, Visit visit) {
  switch (type) {
    case DataType::kFloat32:
      return visit(std::type_identity<float>());
    case DataType::kInt64:
      return visit(std::type_identity<int64_t>());
    case DataType::kInt32:
      return visit(std::type_identity<int32_t>());
    case DataType::kBool:
      return visit(std::type_identity<BoolByte>());
    case DataType::kFloat64:
      return visit(std::type_identity<double>());
    case DataType::kFloat16:
      return visit(std::type_identity<Half>());
    case DataType::kBFloat16:
      return visit(std::type_identity<BFloat16>());
    case DataType::kInt8:
      return visit(std::type_identity<int8_t>());
    case DataType::kInt16:
      return visit(std::type_identity<int16_t>());
    case DataType::kUint8:
      return visit(std::type_identity<uint8_t>());
    case DataType::kUint16:
      return visit(std::type_identity<uint16_t>());
    case DataType::kUint32:
      return visit(std::type_identity<uint32_t>());
    case DataType::kUint64:
      return visit(std::type_identity<uint64_t>());
  }
}

template <typename T>
auto Widened(T value) {
  if constexpr (std::is_same_v<T, BoolByte>) {
    return int64_t{value != BoolByte{}};
  } else if constexpr (std::is_class_v<T>) {
    return double{static_cast<float>(value)};
  } else if constexpr (std::is_floating_point_v<T>) {
    return double{value};
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return value;
  } else {
    return int64_t{value};
  }
}

// Rounds to odd: returns whichever of the two floats around an inexact value has its last bit set.
// Rounding that to 16 bits gives the same result as rounding the value directly.
template <typename Wide>
float RoundedToOdd(Wide wide) {
  using Exact = std::conditional_t<std::is_integral_v<Wide>, long double, double>;
  const auto value = static_cast<Exact>(wide);
  const auto nearest = static_cast<float>(wide);
  if (std::isnan(nearest) || nearest == value) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1);
}

template <typename T, typename Wide>
T Narrowed(Wide value) {
  if constexpr (std::is_same_v<T, BoolByte>) {
    return static_cast<BoolByte>(value != 0);
  } else if constexpr (std::is_class_v<T>) {
    return T(RoundedToOdd(value));
  } else if constexpr (std::is_integral_v<T> && std::is_floating_point_v<Wide>) {
    using Limits = std::numeric_limits<T>;
    if (value >= static_cast<Wide>(Limits::max())) return Limits::max();
    if (value <= static_cast<Wide>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<T>(value);
  } else {
    return static_cast<T>(value);
  }
}

template <typename Wide>
[[gnu::noinline]] void StoreChunk(const Wide* chunk, int64_t start, int64_t count,
                                  const Run<2>& run, DataType to) {
  const int64_t stride = run.strides[0];
  WithElementType(to, [&]<typename T>(std::type_identity<T>) {
    T* out = &run.at<T>(0, start);
    for (int64_t i = 0; i < count; ++i) out[i * stride] = Narrowed<T>(chunk[i]);
  });
}

// Converts operand 1, of type `from`, into operand 0, of type `to`, by the rules in copy.h.
void CastRun(const Run<2>& run, DataType from, DataType to) {
  WithElementType(from, [&]<typename T>(std::type_identity<T>) {
    decltype(Widened(std::declval<T>())) chunk[kCastChunk];
    for (int64_t start = 0; start < run.count; start += kCastChunk) {
      const int64_t count = std::min(kCastChunk, run.count - start);
      for (int64_t i = 0; i < count; ++i) chunk[i] = Widened(run.at<T>(1, start + i));
      StoreChunk(chunk, start, count, run, to);
    }
  });
}

// Below this many elements, starting a run costs more than copying it.
constexpr int64_t kShortCopyRun = 8;
// Strided copies work in square tiles of this side, whose cache lines all fit the L1 cache.
constexpr int64_t kCopyTile = 32;

template <int kBytes>
void CopyTile(const Block<2>& block, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  const int64_t to_step = block.first_row.strides[0] * kBytes;
  const int64_t from_step = block.first_row.strides[1] * kBytes;
  const Block<2> local = block;  // The stores below could alias the caller's.
  for (int64_t r = row; r < row + rows; ++r) {
    std::byte* to = local.first_row.data[0] + r * local.row_strides[0] * kBytes;
    const std::byte* from = local.first_row.data[1] + r * local.row_strides[1] * kBytes;
#pragma GCC unroll 4
    for (int64_t c = column; c < column + columns; ++c) {
      std::memcpy(to + c * to_step, from + c * from_step, kBytes);
    }
  }
}

template <int kBytes>
void FillRun(std::byte* to, const std::byte* value, int64_t count) {
  constexpr int kPatternCount = 32 / kBytes;
  std::byte pattern[kPatternCount * kBytes];
  for (int i = 0; i < kPatternCount; ++i) std::memcpy(pattern + i * kBytes, value, kBytes);
  int64_t i = 0;
  for (; i + kPatternCount <= count; i += kPatternCount) {
    std::memcpy(to + i * kBytes, pattern, sizeof(pattern));
  }
  for (; i < count; ++i) std::memcpy(to + i * kBytes, pattern, kBytes);
}

template <int kBytes>
void CopyBlock(const Block<2>& block) {
  const Run<2>& first = block.first_row;
  if (first.strides[0] == 1 && first.strides[1] == 1 &&
      (first.count >= kShortCopyRun / 2 || block.rows == 1)) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const Run<2> run = block.row(row);
      std::memcpy(run.data[0], run.data[1], run.count * kBytes);
    }
    return;
  }
  if (first.strides[0] == 1 && first.strides[1] == 0 && first.count >= kCopyTile) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const Run<2> run = block.row(row);
      FillRun<kBytes>(run.data[0], run.data[1], run.count);
    }
    return;
  }
  const bool transpose = first.count < kShortCopyRun && block.rows > first.count;
  const Block<2> oriented = transpose ? block.Transposed() : block;
  const Run<2>& run = oriented.first_row;
  const bool scattered = std::abs(run.strides[0]) > 1 || std::abs(run.strides[1]) > 1;
  const int64_t width = !scattered ? run.count : transpose ? kCopyTile * kShortCopyRun : kCopyTile;
  for (int64_t row = 0; row < oriented.rows; row += kCopyTile) {
    for (int64_t column = 0; column < run.count; column += width) {
      CopyTile<kBytes>(oriented, row, std::min(kCopyTile, oriented.rows - row), column,
                       std::min(width, run.count - column));
    }
  }
}

bool CopySameType(const Tensor& from, const Tensor& to) {
  const int bytes = ElementBytes(to.type());
  return ForEachBlock<2>({&to, &from}, bytes == 4   ? CopyBlock<4>
                                       : bytes == 8 ? CopyBlock<8>
                                       : bytes == 2 ? CopyBlock<2>
                                                    : CopyBlock<1>);
}

bool CopyOtherType(const Tensor& from, const Tensor& to) {
  return ForEachRun<2>({&to, &from},
                       [&](const Run<2>& run) { CastRun(run, from.type(), to.type()); });
}

}  // namespace

absl::Status Copy(const Tensor& from, const Tensor& to) {
  if (from.type() == to.type() ? CopySameType(from, to) : CopyOtherType(from, to)) {
    return absl::OkStatus();
  }
  return Invalid("Copy: ", from.Describe(), " does not broadcast to ", to.Describe());
}

absl::StatusOr<Tensor> CopyOf(const Tensor& tensor) { return CopyOf(tensor, tensor.type()); }

absl::StatusOr<Tensor> CopyOf(const Tensor& tensor, DataType type) {
  if (!tensor.IsDefined()) return Invalid("cannot copy an undefined tensor");
  // Allocated flat, because a view may have more axes than a shape from outside may.
  GRUVE_ASSIGN_OR_RETURN(const Tensor flat, Tensor::Allocate(type, {tensor.element_count()}));
  Dims dims = Dims::Scalar();
  int64_t stride = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    dims = dims.By(tensor.size(axis), stride);
    stride *= std::max<int64_t>(tensor.size(axis), 1);
  }
  Tensor copy = flat.View(dims);
  GRUVE_RETURN_IF_ERROR(Copy(tensor, copy));
  return copy;
}

absl::StatusOr<Tensor> Packed(const Tensor& tensor, DataType type) {
  if (tensor.type() == type && tensor.dims().IsFullyPacked()) return tensor;
  return CopyOf(tensor, type);
}

}  // namespace gruve
