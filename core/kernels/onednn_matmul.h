// Matrix products by oneDNN, which reaches AMX and the other instructions for narrow types.

#ifndef GRUVE_KERNELS_ONEDNN_MATMUL_H_
#define GRUVE_KERNELS_ONEDNN_MATMUL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Returns whether the CPU has instructions that multiply in `precision`, and oneDNN may use them.
bool MultipliesNatively(Precision precision);

// Computes the same product as Panels, but with the inputs rounded to the precision of the weights.
// In int8, each row of inputs has its own scale. Create makes all its primitives, so any number of
// threads may use it at once.
class OneDnnMatmul {
 public:
  // Rows are padded to a multiple of kRowStep, which is the height of an AMX tile.
  static constexpr int64_t kRowStep = 16;
  static constexpr int64_t kMaxRows = 64;

  // The type in which oneDNN gets the rounded values. float32 is for tests: it runs on any CPU.
  enum class Operands : uint8_t { kNative, kFloat32 };

  // Takes the matrices and biases of Panels::Pack, and orders their columns as it does. Fails if
  // oneDNN has no fast code for the product, or if its results on a sample differ from the panels'.
  static absl::StatusOr<std::unique_ptr<const OneDnnMatmul>> Create(
      std::span<const Tensor> matrices, std::span<const Tensor> biases, Precision precision,
      Operands operands = Operands::kNative);
  virtual ~OneDnnMatmul() = default;

  // Returns the number of columns in a result, including padding.
  virtual int64_t width() const = 0;
  // Returns how much scratch Multiply needs, which is a multiple of 64 bytes.
  virtual int64_t scratch_bytes() const = 0;
  // `count` is from 1 to kMaxRows. `out` is packed, with room for the rows of padding. `scratch`
  // is aligned to 64.
  virtual absl::Status Multiply(const float* const* in, int64_t count, float* out,
                                std::byte* scratch) const = 0;
};

// Checks on a random sample that each of the matmul's primitives gives the results of `panels`.
absl::Status CheckAgreement(const OneDnnMatmul& matmul, const Panels& panels);

// Converts `count` values, rounding as the constructor of BFloat16 does.
void RoundToBFloat16(const float* from, int64_t count, BFloat16* to);
// Converts `count` values to -127 to 127. Returns their scale, which is NaN if one is not finite.
float RoundToInt8(const float* from, int64_t count, int8_t* to);
// Replaces each int32 sum with the float32 sum × row_scale × scale + bias. The spans have one size,
// which is whole vectors.
void ScaleSums(std::span<float> sums, float row_scale, const float* scales, const float* bias);

}  // namespace gruve

#endif  // GRUVE_KERNELS_ONEDNN_MATMUL_H_
