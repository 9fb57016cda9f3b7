// Matrix products in bfloat16 by oneDNN, which the fused engine uses on CPUs such as those with
// AMX.

#ifndef GRUVE_RECURRENT_ONEDNN_MATMUL_H_
#define GRUVE_RECURRENT_ONEDNN_MATMUL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Whether the CPU has AMX or other instructions that multiply bfloat16, and oneDNN may use them.
bool HasNativeBFloat16();

// Computes the same product as Panels, with both the weights and the inputs rounded to bfloat16.
// Sums are float32. Create makes all its primitives, so any number of threads may use it at once.
class OneDnnMatmul {
 public:
  // Rows are padded to a multiple of kRowStep, which is the height of an AMX tile.
  static constexpr int64_t kRowStep = 16;
  static constexpr int64_t kMaxRows = 64;

  // The type in which oneDNN gets the rounded values. float32 is for tests: it runs on any CPU.
  enum class Operands : uint8_t { kBFloat16, kFloat32 };

  // Takes the matrices and biases of Panels::Pack, and orders their columns as it does.
  static absl::StatusOr<std::unique_ptr<const OneDnnMatmul>> Create(
      std::span<const Tensor> matrices, std::span<const Tensor> biases, int64_t lanes,
      Operands operands);
  virtual ~OneDnnMatmul() = default;

  // Returns how much scratch Multiply needs, which is a multiple of 64 bytes.
  virtual int64_t scratch_bytes() const = 0;
  // `count` is from 1 to kMaxRows. `out` is packed, with room for the rows of padding. `scratch`
  // is aligned to 64.
  virtual absl::Status Multiply(const float* const* in, int64_t count, float* out,
                                std::byte* scratch) const = 0;
};

// Checks on a random sample that each of the matmul's primitives gives the results of `panels`.
absl::Status CheckAgreement(const OneDnnMatmul& matmul, const Panels& panels);

// Converts `count` values with SIMD, rounding as the constructor of BFloat16 does.
void RoundToBFloat16(const float* from, int64_t count, BFloat16* to);

}  // namespace gruve

#endif  // GRUVE_RECURRENT_ONEDNN_MATMUL_H_
