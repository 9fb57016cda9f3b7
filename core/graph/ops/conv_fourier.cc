// Exporters that lack an STFT write one as a convolution, which takes N² products a frame.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/conv.h"
#include "gruve/graph/ops/map.h"
#include "gruve/kernels/fft.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// The transform that a filter computes, and the window that comes before it.
struct FourierBasis {
  Fft fft;
  Tensor window;
};

// Returns whether the columns of `filter`, which is packed [taps,2 × bins], are its first column
// times the cosine of each bin, and then times `sign` and its sine.
bool IsWindowedBasis(const Tensor& filter, double sign) {
  // This allows for float32's rounding of the basis and of the window, but not for any training.
  constexpr double kTolerance = 3e-7;
  const int64_t taps = filter.size(0);
  const int64_t bins = filter.size(1) / 2;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const float* weights = filter.At(tap).data<float>();
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double angle =
          2 * std::numbers::pi * static_cast<double>(tap * bin % taps) / static_cast<double>(taps);
      const double error = std::hypot(weights[bin] - weights[0] * std::cos(angle),
                                      weights[bins + bin] - weights[0] * sign * std::sin(angle));
      if (!(error <= kTolerance * std::abs(weights[0]))) return false;
    }
  }
  return true;
}

absl::StatusOr<std::optional<FourierBasis>> FindFourierBasis(const Convolution& conv) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor filter, CopyOf(conv.filter.constant().At(0).At(0).At(0, 1)));
  const bool inverse = !IsWindowedBasis(filter, -1);
  if (inverse && !IsWindowedBasis(filter, 1)) return std::nullopt;
  const int64_t taps = filter.size(0);
  GRUVE_ASSIGN_OR_RETURN(Tensor window, CopyOf(filter.At(0, 1)));
  // An inverse transform has the other sign, but divides by its length.
  if (inverse) GRUVE_RETURN_IF_ERROR(Multiply(window, static_cast<float>(taps), window));
  GRUVE_ASSIGN_OR_RETURN(Fft fft, Fft::Make(taps, Fft::Kind::kRealInput, inverse));
  return FourierBasis{std::move(fft), std::move(window)};
}

// Returns the input as [N,samples], with its padding.
absl::StatusOr<Value> PaddedSignals(OpContext& context, const Convolution& conv) {
  const WindowAxis& axis = conv.window[1];
  Value x = conv.input.At(0, 3).At(0, 1);
  if (axis.before == 0 && axis.after == 0) return x;
  GRUVE_ASSIGN_OR_RETURN(const Tensor zero, Zeros({}));
  GRUVE_ASSIGN_OR_RETURN(
      Value padded, context.NewTemporary(x.type, {x.size(0), axis.before + axis.in + axis.after}));
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(Value::Constant(zero), padded));
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(x, padded.Slice(1, axis.before, axis.in)));
  return padded;
}

}  // namespace

absl::StatusOr<bool> EmitAsFourierTransform(OpContext& context, const Convolution& conv) {
  // A shorter transform is faster as a product.
  constexpr int64_t kMinTaps = 64;
  const WindowAxis& axis = conv.window[1];
  const int64_t bins = conv.output.size(3) / 2;
  // Nothing here depends on the input's length, so a session's steps have the bits of a whole run.
  if (context.input(0).rank() != 3 || context.input(0).size(1) != 1 || axis.transposed ||
      axis.dilation != 1 || axis.taps < kMinTaps || axis.taps > Fft::kMaxLength ||
      conv.output.size(3) % 2 != 0 || bins < axis.taps / 4 || bins > axis.taps) {
    return false;
  }
  GRUVE_ASSIGN_OR_RETURN(const auto basis, context.PackOnce<std::optional<FourierBasis>>(
                                               [&] { return FindFourierBasis(conv); }));
  if (!*basis) return false;

  GRUVE_ASSIGN_OR_RETURN(const Value x, PaddedSignals(context, conv));
  const int64_t step = x.dims.stride(1);
  const Value frames = x.View(
      x.dims.With(1, axis.taps, step).Inserted(1, axis.out, axis.stride * step).Inserted(3, 1, 1));
  const Value lines = conv.output.At(0, 1);
  const Value spectra = lines.View(lines.dims.With(2, bins, 1).Inserted(3, 2, bins));
  const auto taps = static_cast<double>(axis.taps);
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [basis = **basis, frames, spectra](const Rows& rows) {
        return basis.fft.Run(rows[frames], basis.window, rows[spectra], rows.scratch());
      },
      static_cast<double>(x.size(0) * axis.out) * 4 * taps * std::log2(taps)));
  if (conv.bias.is_present())
    GRUVE_RETURN_IF_ERROR(EmitArithmetic(context, Add, conv.output, conv.bias, conv.output));
  GRUVE_RETURN_IF_ERROR(EmitFusedActivation(context, conv.output));
  return true;
}

}  // namespace gruve
