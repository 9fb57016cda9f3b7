#ifndef GRUVE_GRU_ONEDNN_MATMUL_H_
#define GRUVE_GRU_ONEDNN_MATMUL_H_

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

// The product of Panels by oneDNN, with both the weights and the inputs rounded to bfloat16. Sums
// are float32. Every primitive is made by Create. Any number of threads may use it at once.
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

  // A multiple of 64.
  virtual int64_t scratch_bytes() const = 0;
  // `count` is from 1 to kMaxRows. `out` is packed, with room for the rows of padding. `scratch`
  // is aligned to 64.
  virtual absl::Status Multiply(const float* const* in, int64_t count, float* out,
                                std::byte* scratch) const = 0;
};

// An error unless each of the matmul's primitives gives what `panels` give, on a sample.
absl::Status CheckAgreement(const OneDnnMatmul& matmul, const Panels& panels);

// Rounds as BFloat16 does.
void RoundToBFloat16(const float* from, int64_t count, BFloat16* to);

}  // namespace gruve

#endif  // GRUVE_GRU_ONEDNN_MATMUL_H_
