#include <algorithm>
#include <utility>

#include "gruve/kernels/fft_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/kernels/fft_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// Transforms one signal in each lane of D. Element i of a buffer is a vector of real parts and then
// one of imaginary parts. The arithmetic of a lane does not depend on D.
template <typename D>
class LaneFft {
 public:
  static constexpr int64_t kWidth = hn::MaxLanes(D());

  LaneFft(const FftTables& tables, float* memory)
      : tables_(tables), data_(memory), spare_(memory + tables.floats_per_lane() / 2 * kWidth) {}

  void Run(const FftLayout& layout, std::span<const FftSignal> signals) {
    const int64_t size = tables_.size;
    const bool real_output = tables_.kind == Fft::Kind::kRealOutput;
    std::fill_n(data_, tables_.floats_per_lane() / 2 * kWidth, 0.0F);
    for (int64_t lane = 0; lane < std::ssize(signals); ++lane) Read(layout, signals[lane], lane);
    if (real_output) PrepareRealOutput();
    if (tables_.chirp.empty()) {
      RunPasses();
    } else {
      Convolve();
    }
    if (tables_.is_halved() && !real_output) {
      Store(Load(data_, 0), data_, size);
      CombineHalves(size + 1);
    }
    for (int64_t lane = 0; lane < std::ssize(signals); ++lane) Write(layout, signals[lane], lane);
  }

 private:
  using V = hn::Vec<D>;
  struct Complex {
    // GCC would compile an implicit constructor for the baseline CPU, where it cannot make vectors.
    HWY_INLINE Complex() {}  // NOLINT(modernize-use-equals-default)
    HWY_INLINE Complex(V real, V imaginary) : re(real), im(imaginary) {}

    V re;
    V im;
  };

  static HWY_INLINE Complex Load(const float* buffer, int64_t index) {
    const float* first = buffer + 2 * kWidth * index;
    return {hn::LoadU(D(), first), hn::LoadU(D(), first + kWidth)};
  }
  static HWY_INLINE void Store(const Complex& z, float* buffer, int64_t index) {
    float* first = buffer + 2 * kWidth * index;
    hn::StoreU(z.re, D(), first);
    hn::StoreU(z.im, D(), first + kWidth);
  }
  static HWY_INLINE Complex Plus(const Complex& a, const Complex& b) {
    return {a.re + b.re, a.im + b.im};
  }
  static HWY_INLINE Complex Minus(const Complex& a, const Complex& b) {
    return {a.re - b.re, a.im - b.im};
  }
  // These two return a + ib and a - ib.
  static HWY_INLINE Complex PlusI(const Complex& a, const Complex& b) {
    return {a.re - b.im, a.im + b.re};
  }
  static HWY_INLINE Complex MinusI(const Complex& a, const Complex& b) {
    return {a.re + b.im, a.im - b.re};
  }
  static HWY_INLINE Complex Conjugate(const Complex& z) { return {z.re, hn::Neg(z.im)}; }
  static HWY_INLINE Complex Times(const Complex& z, FftFactor factor) {
    const V re = hn::Set(D(), factor.re);
    const V im = hn::Set(D(), factor.im);
    return {hn::NegMulAdd(z.im, im, z.re * re), hn::MulAdd(z.re, im, z.im * re)};
  }
  static HWY_INLINE Complex AddScaled(const Complex& sum, const Complex& z, float scale) {
    const V factor = hn::Set(D(), scale);
    return {hn::MulAdd(z.re, factor, sum.re), hn::MulAdd(z.im, factor, sum.im)};
  }

  // Sets `b` to the transform of `a`. `roots` has the powers of exp(-2πi / kRadix).
  template <int kRadix>
  static HWY_INLINE void Butterfly(const Complex* a, const FftFactor* roots, Complex* b) {
    if constexpr (kRadix == 2) {
      b[0] = Plus(a[0], a[1]);
      b[1] = Minus(a[0], a[1]);
    } else if constexpr (kRadix == 4) {
      b[0] = Plus(Plus(a[0], a[2]), Plus(a[1], a[3]));
      b[1] = MinusI(Minus(a[0], a[2]), Minus(a[1], a[3]));
      b[2] = Minus(Plus(a[0], a[2]), Plus(a[1], a[3]));
      b[3] = PlusI(Minus(a[0], a[2]), Minus(a[1], a[3]));
    } else {
      // Results k and kRadix - k share their products, since their roots are conjugates.
      b[0] = a[0];
      GRUVE_UNROLLED
      for (int k = 1; k <= kRadix / 2; ++k) {
        Complex even = a[0];
        Complex odd = {hn::Zero(D()), hn::Zero(D())};
        GRUVE_UNROLLED
        for (int j = 1; j <= kRadix / 2; ++j) {
          even = AddScaled(even, Plus(a[j], a[kRadix - j]), roots[j * k % kRadix].re);
          odd = AddScaled(odd, Minus(a[j], a[kRadix - j]), roots[j * k % kRadix].im);
        }
        b[0] = Plus(b[0], Plus(a[k], a[kRadix - k]));
        b[k] = PlusI(even, odd);
        b[kRadix - k] = MinusI(even, odd);
      }
    }
  }

  // One pass of Stockham's algorithm. `stride` is the product of the earlier radices.
  template <int kRadix>
  void Pass(int64_t stride) {
    const int64_t span = tables_.padded_size / kRadix;
    const FftFactor* all_roots = tables_.roots.data();
    const float* from = data_;
    float* to = spare_;
    FftFactor roots[kRadix];
    for (int k = 0; k < kRadix; ++k) roots[k] = all_roots[k * span];
    for (int64_t first = 0; first < span; first += stride) {
      FftFactor twiddles[kRadix];
      GRUVE_UNROLLED
      for (int k = 0; k < kRadix; ++k) twiddles[k] = all_roots[k * first];
      for (int64_t i = 0; i < stride; ++i) {
        Complex a[kRadix];
        Complex b[kRadix];
        GRUVE_UNROLLED
        for (int j = 0; j < kRadix; ++j) a[j] = Load(from, first + i + j * span);
        Butterfly<kRadix>(a, roots, b);
        GRUVE_UNROLLED
        for (int k = 0; k < kRadix; ++k) {
          Store(k == 0 || first == 0 ? b[k] : Times(b[k], twiddles[k]), to,
                kRadix * first + k * stride + i);
        }
      }
    }
    std::swap(data_, spare_);
  }

  void RunPasses() {
    int64_t stride = 1;
    for (const int radix : tables_.radices) {
      if (radix == 2) Pass<2>(stride);
      if (radix == 3) Pass<3>(stride);
      if (radix == 4) Pass<4>(stride);
      if (radix == 5) Pass<5>(stride);
      if (radix == 7) Pass<7>(stride);
      stride *= radix;
    }
  }

  // Bluestein's algorithm. The second transform is an inverse one, by conjugation.
  void Convolve() {
    const int64_t size = tables_.size;
    const int64_t padded = tables_.padded_size;
    for (int64_t k = 0; k < size; ++k) Store(Times(Load(data_, k), tables_.chirp[k]), data_, k);
    std::fill(data_ + 2 * kWidth * size, data_ + 2 * kWidth * padded, 0.0F);
    RunPasses();
    for (int64_t k = 0; k < padded; ++k) {
      Store(Conjugate(Times(Load(data_, k), tables_.filter[k])), data_, k);
    }
    RunPasses();
    for (int64_t k = 0; k < size; ++k) {
      Store(Times(Conjugate(Load(data_, k)), tables_.chirp[k]), data_, k);
    }
  }

  // Converts between the spectrum of a real signal and that of its pairs of samples, taken as
  // complex numbers. It reads elements 0 to size.
  void CombineHalves(int64_t count) {
    const int64_t size = tables_.size;
    const FftFactor* factors = tables_.halving_factors.data();
    const float* from = data_;
    float* to = spare_;
    for (int64_t k = 0; k < count; ++k) {
      const Complex a = Load(from, k);
      const Complex b = Conjugate(Load(from, size - k));
      Store(Plus(Plus(a, b), Times(Minus(a, b), factors[k])), to, k);
    }
    std::swap(data_, spare_);
  }

  // A real signal's first bin is real, and so is the middle one if the length is even.
  void PrepareRealOutput() {
    const int64_t size = tables_.size;
    std::fill_n(data_ + kWidth, kWidth, 0.0F);
    if (tables_.is_halved()) {
      std::fill_n(data_ + (2 * size + 1) * kWidth, kWidth, 0.0F);
      return CombineHalves(size);
    }
    for (int64_t k = 1; k <= size / 2; ++k) Store(Conjugate(Load(data_, k)), data_, size - k);
  }

  static HWY_INLINE void CopyScaled(const float* from, int64_t from_stride, float* to,
                                    int64_t to_stride, int64_t count, float scale) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride] * scale;
  }

  // Returns the distance in a buffer from one sample of a real signal to the next.
  int64_t SampleStride() const { return tables_.is_halved() ? kWidth : 2 * kWidth; }

  // An inverse transform is the forward one with its input and its output conjugated.
  float ImaginarySign() const { return tables_.inverse ? -1 : 1; }

  void Read(const FftLayout& layout, const FftSignal& signal, int64_t lane) const {
    const auto [count, stride, part_stride] = layout.in;
    const bool is_real = tables_.kind == Fft::Kind::kRealInput;
    const int64_t step = is_real ? SampleStride() : 2 * kWidth;
    for (int part = 0; part < (is_real ? 1 : 2); ++part) {
      const float* from = signal.in + part * part_stride;
      float* to = data_ + part * kWidth + lane;
      const float sign = part == 0 ? 1 : ImaginarySign();
      if (signal.window == nullptr) {
        CopyScaled(from, stride, to, step, count, sign);
        continue;
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        to[i * step] = from[i * stride] * signal.window[i * layout.window_stride] * sign;
      }
    }
  }

  void Write(const FftLayout& layout, const FftSignal& signal, int64_t lane) const {
    const auto [count, stride, part_stride] = layout.out;
    const int64_t length = tables_.length;
    float scale = tables_.inverse ? 1 / static_cast<float>(length) : 1;
    if (tables_.kind == Fft::Kind::kRealOutput) {
      return CopyScaled(data_ + lane, SampleStride(), signal.out, stride, count, scale);
    }
    // CombineHalves leaves out a factor of one half.
    if (tables_.is_halved()) scale /= 2;
    // The upper bins of a real signal are the conjugates of the lower ones.
    const int64_t direct =
        tables_.kind == Fft::Kind::kRealInput ? std::min(count, length / 2 + 1) : count;
    for (int part = 0; part < 2; ++part) {
      const float* from = data_ + part * kWidth + lane;
      float* to = signal.out + part * part_stride;
      const float factor = part == 0 ? scale : scale * ImaginarySign();
      CopyScaled(from, 2 * kWidth, to, stride, direct, factor);
      if (direct == count) continue;
      CopyScaled(from + (length - direct) * 2 * kWidth, -2 * kWidth, to + direct * stride, stride,
                 count - direct, part == 0 ? factor : -factor);
    }
  }

  const FftTables& tables_;
  float* data_;
  float* spare_;
};

void TransformInLanes(const FftTables& tables, const FftLayout& layout,
                      std::span<const FftSignal> signals, float* memory) {
  using WideFft = LaneFft<hn::CappedTag<float, kMaxFftLanes>>;
  if (signals.size() == 1) {
    return LaneFft<hn::CappedTag<float, 1>>(tables, memory).Run(layout, signals);
  }
  while (!signals.empty()) {
    const size_t count = std::min<size_t>(signals.size(), WideFft::kWidth);
    WideFft(tables, memory).Run(layout, signals.first(count));
    signals = signals.subspan(count);
  }
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TransformInLanes);

void TransformSignals(const FftTables& tables, const FftLayout& layout,
                      std::span<const FftSignal> signals, float* memory) {
  HWY_DYNAMIC_DISPATCH(TransformInLanes)(tables, layout, signals, memory);
}

}  // namespace gruve
#endif
