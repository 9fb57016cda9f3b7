// Fast Fourier transforms of any length, in O(n log n).

#ifndef GRUVE_KERNELS_FFT_H_
#define GRUVE_KERNELS_FFT_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

struct FftTables;

// A transform of one length, with its tables. It is cheap to copy, and threads may run it at once.
// A signal's result has the same bits whichever signals are transformed with it.
class Fft {
 public:
  static constexpr int64_t kMaxLength = 1 << 22;

  enum class Kind : uint8_t {
    kComplex,
    kRealInput,
    // It reads bins 0 to length/2 of a spectrum that has conjugate symmetry.
    kRealOutput,
  };

  // An inverse transform divides by the length.
  static absl::StatusOr<Fft> Make(int64_t length, Kind kind, bool inverse);

  // Transforms each signal of `in`, which is [...,count,parts], into `out`, whose leading axes are
  // the same. `parts` is 1 on a real side, and otherwise 2. The input is cut or padded with zeros
  // to the length, and `out` takes as many leading results as it has room for, up to the length.
  //
  // `window` is undefined, or is [...,count] and multiplies the input; its leading axes broadcast.
  // All the tensors are float32, with any strides, and `out` must not overlap the others.
  absl::Status Run(const Tensor& in, const Tensor& window, const Tensor& out,
                   Scratch& scratch) const;

  // Returns the size of the tables.
  int64_t byte_count() const;

 private:
  explicit Fft(std::shared_ptr<const FftTables> tables) : tables_(std::move(tables)) {}

  std::shared_ptr<const FftTables> tables_;
};

}  // namespace gruve

#endif  // GRUVE_KERNELS_FFT_H_
