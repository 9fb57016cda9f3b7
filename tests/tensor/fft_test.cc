#include "gruve/kernels/fft.h"

#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/instruction_sets.h"

namespace gruve {
namespace {

// The definition of the transform in float64, for packed signals [batch,count,parts].
Tensor ExactDft(const Tensor& in, int64_t length, Fft::Kind kind, bool inverse) {
  const bool real_output = kind == Fft::Kind::kRealOutput;
  Tensor out = Must(Zeros({in.size(0), length, real_output ? 1 : 2}));
  std::vector<std::complex<double>> roots(length);
  for (int64_t k = 0; k < length; ++k) {
    roots[k] = std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(k) /
                                   static_cast<double>(length));
  }
  float* result = out.data<float>();
  for (int64_t signal = 0; signal < in.size(0); ++signal) {
    std::vector<std::complex<double>> x(length);
    for (int64_t j = 0; j < std::min(in.size(1), real_output ? length / 2 + 1 : length); ++j) {
      const float* parts = in.At(signal).At(j).data<float>();
      x[j] = {parts[0], in.size(2) == 2 ? parts[1] : 0};
      if (real_output && j > 0) x[length - j] = std::conj(x[j]);
    }
    for (int64_t k = 0; k < length; ++k) {
      std::complex<double> sum;
      for (int64_t j = 0; j < length; ++j) sum += x[j] * roots[j * k % length];
      if (inverse) sum /= static_cast<double>(length);
      *result++ = static_cast<float>(sum.real());
      if (!real_output) *result++ = static_cast<float>(sum.imag());
    }
  }
  return out;
}

Tensor RunFft(const Fft& fft, const Tensor& in, const Shape& shape) {
  Tensor out = Must(Ones(shape));
  Scratch scratch;
  EXPECT_OK(fft.Run(in, {}, out, scratch));
  return out;
}

TEST(FftTest, MatchesTheDefinitionForEveryKindAndLength) {
  std::vector<int64_t> lengths = {97, 128, 194, 210, 243};
  for (int64_t length = 1; length <= 36; ++length) lengths.push_back(length);
  for (const int64_t length : lengths) {
    for (int form = 0; form < 6; ++form) {
      SCOPED_TRACE(absl::StrCat("length ", length, ", form ", form));
      const auto kind = static_cast<Fft::Kind>(form / 2);
      const bool inverse = form % 2 == 1;
      // The signals are shorter than the length, as long, or longer.
      const int64_t count = std::max<int64_t>(length + (length + form) % 3 * 2 - 2, 1);
      const Tensor in =
          Must(Random({2, count, kind == Fft::Kind::kRealInput ? 1 : 2}, length, -1, 1));
      const Tensor expected = ExactDft(in, length, kind, inverse);
      const double size = std::pow(static_cast<double>(length), inverse ? -0.5 : 0.5);
      OnEachInstructionSet([&] {
        const Fft fft = Must(Fft::Make(length, kind, inverse));
        EXPECT_TRUE(IsClose(RunFft(fft, in, expected.shape()), expected, 2e-6 * size));
      });
    }
  }
}

TEST(FftTest, GivesASignalTheSameBitsAloneAndBesideANaN) {
  OnEachInstructionSet([] {
    for (const int64_t length : {60, 101}) {
      const Fft fft = Must(Fft::Make(length, Fft::Kind::kRealInput, false));
      const Tensor in = Must(Random({11, length, 1}, 1, -1, 1));
      *in.data<float>() = std::numeric_limits<float>::quiet_NaN();
      const Tensor together = RunFft(fft, in, {11, length, 2});
      for (int64_t signal = 1; signal < 11; ++signal) {
        EXPECT_EQ(RunFft(fft, in.At(signal), {length, 2}).bytes(), together.At(signal).bytes());
      }
    }
  });
}

// By the definition, this would take 10^10 operations.
TEST(FftTest, FindsAToneInALongSignalOfPrimeLength) {
  constexpr int64_t kLength = 100'003;
  constexpr int64_t kBin = 12'345;
  const Tensor tone = Must(Zeros({kLength, 1}));
  for (int64_t i = 0; i < kLength; ++i) {
    const double turns = static_cast<double>(i * kBin % kLength) / kLength;
    tone.data<float>()[i] = static_cast<float>(std::cos(2 * std::numbers::pi * turns));
  }
  const Tensor expected = Must(Zeros({kLength / 2 + 1, 2}));
  expected.data<float>()[2 * kBin] = kLength / 2.0F;
  const Fft fft = Must(Fft::Make(kLength, Fft::Kind::kRealInput, false));
  EXPECT_TRUE(IsClose(RunFft(fft, tone, expected.shape()), expected, 0.03));
}

TEST(FftTest, RefusesBadLengthsAndShapes) {
  EXPECT_ERROR(Fft::Make(0, Fft::Kind::kComplex, false), kInvalidArgument, "at least 1");
  EXPECT_ERROR(Fft::Make(Fft::kMaxLength + 1, Fft::Kind::kComplex, false), kResourceExhausted,
               "above the limit");
  const Fft fft = Must(Fft::Make(4, Fft::Kind::kComplex, false));
  Scratch scratch;
  for (const Shape& shape : {Shape{3, 4, 1}, Shape{3, 5, 2}, Shape{2, 4, 2}}) {
    EXPECT_ERROR(fft.Run(Must(Zeros({3, 4, 2})), {}, Must(Zeros(shape)), scratch), kInvalidArgument,
                 "cannot transform");
  }
}

}  // namespace
}  // namespace gruve
