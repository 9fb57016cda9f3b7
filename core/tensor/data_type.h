// The types of a tensor's elements.

#ifndef GRUVE_TENSOR_DATA_TYPE_H_
#define GRUVE_TENSOR_DATA_TYPE_H_

#include <bit>
#include <cstdint>

namespace gruve {

// Models compute in the first four types. The others occur in files, and are converted when read.
enum class DataType : uint8_t {
  kFloat32,
  kInt64,
  kInt32,
  kBool,  // One byte, 0 or 1.
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt16,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
};

// In the order of DataType.
inline constexpr uint8_t kElementBytes[] = {4, 8, 4, 1, 8, 2, 2, 1, 2, 1, 2, 4, 8};

constexpr int ElementBytes(DataType type) { return kElementBytes[static_cast<int>(type)]; }
// Returns the name that NumPy uses, such as "float32".
const char* TypeName(DataType type);
bool IsFloating(DataType type);

// A bfloat16 value, which is the upper 16 bits of a float.
struct BFloat16 {
  BFloat16() = default;
  // Rounds to nearest, ties to even.
  explicit constexpr BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool nan = (wide & 0x7fffffff) > 0x7f800000;
    bits =
        static_cast<uint16_t>(nan ? wide >> 16 | 0x40 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }
  explicit constexpr operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_DATA_TYPE_H_
