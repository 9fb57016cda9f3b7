// The interface between fft.cc, which makes the tables, and the SIMD code that uses them.

#ifndef GRUVE_KERNELS_FFT_KERNEL_H_
#define GRUVE_KERNELS_FFT_KERNEL_H_

#include <cstdint>
#include <span>
#include <vector>

#include "gruve/kernels/fft.h"

namespace gruve {

// Each lane of a vector holds another signal, so the butterflies need no shuffles. With more lanes,
// the two buffers of a typical audio frame would outgrow the L1 cache.
inline constexpr int kMaxFftLanes = 8;

struct FftFactor {
  float re = 0;
  float im = 0;
};

// Every transform is computed by a forward complex one of `size`. That takes a Stockham pass for
// each radix or, if the size has a larger prime factor, is a convolution by Bluestein's algorithm.
struct FftTables {
  int64_t length = 0;
  Fft::Kind kind = Fft::Kind::kComplex;
  bool inverse = false;
  // A real signal of even length is treated as a complex one of half the length.
  int64_t size = 0;
  // The size that the passes transform: `size`, or that of the convolution.
  int64_t padded_size = 0;
  std::vector<int> radices;
  // The powers of exp(-2πi / padded_size).
  std::vector<FftFactor> roots;
  // If the size is half the length: the factors that relate the two spectra.
  std::vector<FftFactor> halving_factors;
  // For Bluestein's algorithm: exp(-πi k² / size), and the spectrum of the filter.
  std::vector<FftFactor> chirp;
  std::vector<FftFactor> filter;

  bool is_halved() const { return size != length; }
  // Returns the floats of working memory that one lane needs: two buffers, with a spare element.
  int64_t floats_per_lane() const { return 4 * (padded_size + 1); }
};

// The first elements of one signal, its window, which may be null, and its result.
struct FftSignal {
  const float* in = nullptr;
  const float* window = nullptr;
  float* out = nullptr;
};

// What the signals of a call share. An imaginary part lies `part_stride` after its real part.
struct FftLayout {
  struct Side {
    int64_t count = 0;
    int64_t stride = 0;
    int64_t part_stride = 0;
  };

  Side in;
  Side out;
  int64_t window_stride = 0;
};

// Transforms 1 to kMaxFftLanes signals. `memory` has room for one lane if there is one signal, and
// otherwise for kMaxFftLanes.
void TransformSignals(const FftTables& tables, const FftLayout& layout,
                      std::span<const FftSignal> signals, float* memory);

}  // namespace gruve

#endif  // GRUVE_KERNELS_FFT_KERNEL_H_
