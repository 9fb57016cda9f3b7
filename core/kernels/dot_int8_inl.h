// Products of pairs of 16-bit integers, summed in 32 bits, for dot_int8_simd.cc.

// Highway includes this once for each instruction set.
#if defined(GRUVE_KERNELS_DOT_INT8_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_KERNELS_DOT_INT8_INL_H_
#undef GRUVE_KERNELS_DOT_INT8_INL_H_
#else
#define GRUVE_KERNELS_DOT_INT8_INL_H_
#endif

#include <array>
#include <cstdint>
#include <cstring>

#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

using Ints = hn::Vec<decltype(kInts)>;

// A lane of Pairs holds two 16-bit integers. Sums adds up the products of both.
#if HWY_TARGET == HWY_SCALAR
using Pairs = std::array<int16_t, 2>;

HWY_INLINE Pairs WidenPairs(const float* weights, int half) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(weights);
  return {static_cast<int8_t>(bytes[2 * half]), static_cast<int8_t>(bytes[2 * half + 1])};
}
HWY_INLINE Pairs SplatPair(const int16_t* pair) { return {pair[0], pair[1]}; }

template <bool kVnni>
struct Sums {
  HWY_INLINE void Clear() { sum = 0; }
  HWY_INLINE void Add(Pairs a, Pairs b) { sum += a[0] * b[0] + a[1] * b[1]; }
  HWY_INLINE Ints Total() const { return hn::Set(kInts, sum); }

  int32_t sum;
};
#else
using Shorts = hn::Repartition<int16_t, Floats>;
using Pairs = hn::Vec<Shorts>;
inline constexpr Shorts kShorts;

HWY_INLINE Pairs WidenPairs(const float* weights, int half) {
  const hn::Rebind<int8_t, Shorts> bytes;
  return hn::PromoteTo(
      kShorts, hn::Load(bytes, reinterpret_cast<const int8_t*>(weights) + 2 * half * kLanes));
}
HWY_INLINE Pairs SplatPair(const int16_t* pair) {
  int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(kShorts, hn::Set(kInts, both));
}

template <bool kVnni>
struct Sums {
  // GCC would compile an implicit constructor for the baseline CPU, where it cannot make vectors.
  HWY_INLINE Sums() {}  // NOLINT(modernize-use-equals-default)

  HWY_INLINE void Clear() { sum = more = hn::Zero(kInts); }

  // x86's instructions are written out. Highway 1.0 has no target for VNNI alone, and without it
  // GCC puts off the additions until it runs out of registers.
  HWY_INLINE void Add(Pairs a, Pairs b) {
#if HWY_TARGET <= HWY_AVX2
    if constexpr (!kVnni) {
      decltype(sum.raw) products;
      asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
          : "+v"(sum.raw), "=&v"(products)
          : "v"(a.raw), "v"(b.raw));
    } else {
#if HWY_TARGET <= HWY_AVX3
      asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    }
#else
    sum = hn::ReorderWidenMulAccumulate(kInts, a, b, sum, more);
#endif
  }
  HWY_INLINE Ints Total() const { return hn::RearrangeToOddPlusEven(sum, more); }

  Ints sum;
  Ints more;
};
#endif

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_KERNELS_DOT_INT8_INL_H_
