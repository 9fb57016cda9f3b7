// Random tensors in random layouts, for property tests of kernels.

#ifndef GRUVE_TESTING_RANDOM_VIEWS_H_
#define GRUVE_TESTING_RANDOM_VIEWS_H_

#include <cstdint>
#include <random>
#include <vector>

#include "gruve/tensor/tensor.h"

namespace gruve {

// Makes random choices and float32 tensors from a seed.
class RandomViews {
 public:
  explicit RandomViews(uint64_t seed) : generator_(seed) {}

  // Returns an integer in [low, high].
  int64_t Int(int64_t low, int64_t high);
  bool OneIn(int64_t count) { return Int(1, count) == 1; }

  // Values in [-scale, scale], with axes permuted, padded and reversed at random. The memory around
  // them holds NaN, so a stray read shows in the result.
  Tensor Any(const Shape& sizes, float scale = 1) { return Make(sizes, scale, false); }
  // The same, with an innermost stride of 1.
  Tensor Rows(const Shape& sizes, float scale = 1) { return Make(sizes, scale, true); }

  // Whether the memory around every tensor made so far still holds NaN.
  bool PaddingIsIntact() const;

 private:
  struct Made {
    Tensor memory;
    int64_t padding;
  };

  Tensor Make(const Shape& sizes, float scale, bool unit_stride);

  std::mt19937_64 generator_;
  std::vector<Made> made_;
};

}  // namespace gruve

#endif  // GRUVE_TESTING_RANDOM_VIEWS_H_
