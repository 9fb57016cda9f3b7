#include "gruve/kernels/fft.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "gruve/kernels/fft_kernel.h"
#include "gruve/tensor/status.h"
#include "gruve/tensor/strided.h"

namespace gruve {
namespace {

// Returns exp(-2πi power / order). Whole quarter turns are exact.
FftFactor RootOfUnity(int64_t power, int64_t order) {
  const int64_t quarters = 4 * (power % order);
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(quarters % order) / static_cast<double>(order);
  FftFactor root = {static_cast<float>(std::cos(angle)), static_cast<float>(-std::sin(angle))};
  for (int64_t turn = 0; turn < quarters / order; ++turn) root = {root.im, -root.re};
  return root;
}

// Lists the radices that divide `size`, and returns whether their product is `size`.
bool FactorIntoRadices(int64_t size, std::vector<int>& radices) {
  radices.clear();
  for (const int radix : {4, 2, 3, 5, 7}) {
    for (; size % radix == 0; size /= radix) radices.push_back(radix);
  }
  return size == 1;
}

// Fills in the radices and roots for the smallest size, from `size` up, that factors into radices.
void AddPasses(FftTables& tables, int64_t size) {
  while (!FactorIntoRadices(size, tables.radices)) ++size;
  tables.padded_size = size;
  tables.roots.resize(size);
  for (int64_t k = 0; k < size; ++k) tables.roots[k] = RootOfUnity(k, size);
}

// Fills in the tables for Bluestein's algorithm.
void AddConvolution(FftTables& tables) {
  const int64_t size = tables.size;
  FftTables passes;
  AddPasses(passes, 2 * size - 1);
  const int64_t padded = passes.length = passes.size = passes.padded_size;
  const float scale = 1 / static_cast<float>(padded);
  tables.chirp.resize(size);
  std::vector<float> taps(2 * padded);
  for (int64_t k = 0; k < size; ++k) {
    tables.chirp[k] = RootOfUnity(k * k, 2 * size);
    for (const int64_t place : {k, (padded - k) % padded}) {
      taps[2 * place] = tables.chirp[k].re;
      taps[2 * place + 1] = -tables.chirp[k].im;
    }
  }
  // The kernel reads all of a signal before it writes any, so this can be in place.
  const FftSignal signal = {.in = taps.data(), .out = taps.data()};
  std::vector<float> memory(passes.floats_per_lane());
  TransformSignals(passes, {{padded, 2, 1}, {padded, 2, 1}}, {&signal, 1}, memory.data());
  tables.filter.resize(padded);
  for (int64_t k = 0; k < padded; ++k) {
    tables.filter[k] = {taps[2 * k] * scale, taps[2 * k + 1] * scale};
  }
  tables.padded_size = padded;
  tables.radices = std::move(passes.radices);
  tables.roots = std::move(passes.roots);
}

bool IsFftOperand(const Tensor& tensor, bool is_real) {
  return tensor.IsDefined() && tensor.type() == DataType::kFloat32 && tensor.rank() >= 2 &&
         tensor.size(tensor.rank() - 1) == (is_real ? 1 : 2);
}

FftLayout::Side FftSideOf(const Tensor& tensor, int64_t max_count) {
  const int axis = tensor.rank() - 2;
  return {std::min(tensor.size(axis), max_count), tensor.dims().stride(axis),
          tensor.dims().stride(axis + 1)};
}

// Returns a view of the elements that have index 0 on the last `axes` axes.
Tensor FirstElements(const Tensor& tensor, int axes) {
  Dims dims = tensor.dims();
  for (int dropped = 0; dropped < axes; ++dropped) dims = dims.Without(dims.rank() - 1);
  return Tensor::Borrow(tensor.type(), dims, tensor.data());
}

}  // namespace

absl::StatusOr<Fft> Fft::Make(int64_t length, Kind kind, bool inverse) {
  if (length < 1) return Invalid("the length of a transform is ", length, ", expected at least 1");
  if (length > kMaxLength) {
    return TooLarge("a transform of length ", length, " is above the limit of ", kMaxLength);
  }
  FftTables tables = {.length = length, .kind = kind, .inverse = inverse};
  tables.size = kind != Kind::kComplex && length % 2 == 0 ? length / 2 : length;
  if (FactorIntoRadices(tables.size, tables.radices)) {
    AddPasses(tables, tables.size);
  } else {
    AddConvolution(tables);
  }
  for (int64_t k = 0; tables.is_halved() && k <= tables.size; ++k) {
    // This is the root times -i for a real input, and times i for a real output.
    const FftFactor root = RootOfUnity(k, length);
    tables.halving_factors.push_back(kind == Kind::kRealInput ? FftFactor{root.im, -root.re}
                                                              : FftFactor{-root.im, root.re});
  }
  return Fft(std::make_shared<const FftTables>(std::move(tables)));
}

int64_t Fft::byte_count() const {
  return static_cast<int64_t>(sizeof(FftFactor) *
                              (tables_->roots.size() + tables_->halving_factors.size() +
                               tables_->chirp.size() + tables_->filter.size()));
}

absl::Status Fft::Run(const Tensor& in, const Tensor& window, const Tensor& out,
                      Scratch& scratch) const {
  // Longer signals are transformed one at a time, which bounds the working memory.
  constexpr int64_t kMaxSizeInLanes = 1 << 14;
  const FftTables& tables = *tables_;
  const bool real_output = tables.kind == Kind::kRealOutput;
  const bool has_window = window.IsDefined();
  if (!IsFftOperand(in, tables.kind == Kind::kRealInput) || !IsFftOperand(out, real_output) ||
      in.size(in.rank() - 2) == 0 || out.size(out.rank() - 2) > tables.length ||
      (has_window && (window.type() != DataType::kFloat32 || window.rank() < 1 ||
                      window.size(window.rank() - 1) != in.size(in.rank() - 2)))) {
    return Invalid("cannot transform ", in.Describe(), " into ", out.Describe());
  }
  if (out.element_count() == 0) return absl::OkStatus();
  const FftLayout layout = {FftSideOf(in, real_output ? tables.length / 2 + 1 : tables.length),
                            FftSideOf(out, tables.length),
                            has_window ? window.dims().stride(window.rank() - 1) : 0};
  const size_t lanes = tables.padded_size <= kMaxSizeInLanes ? kMaxFftLanes : 1;
  GRUVE_ASSIGN_OR_RETURN(
      const std::span<std::byte> bytes,
      scratch.Reserve(tables.floats_per_lane() * static_cast<int64_t>(lanes * sizeof(float))));

  std::array<FftSignal, kMaxFftLanes> group;
  size_t count = 0;
  const auto flush = [&] {
    TransformSignals(tables, layout, std::span(group).first(std::exchange(count, 0)),
                     reinterpret_cast<float*>(bytes.data()));
  };
  const Tensor outs = FirstElements(out, 2);
  const Tensor ins = FirstElements(in, 2);
  const Tensor windows = has_window ? FirstElements(window, 1) : ins;
  const bool fits = ForEachRun<3>({&outs, &ins, &windows}, [&](const gruve::Run<3>& run) {
    for (int64_t i = 0; i < run.count; ++i) {
      group[count++] = {&run.at<float>(1, i), has_window ? &run.at<float>(2, i) : nullptr,
                        &run.at<float>(0, i)};
      if (count == lanes) flush();
    }
  });
  if (!fits) return Invalid("cannot transform ", in.Describe(), " into ", out.Describe());
  if (count > 0) flush();
  return absl::OkStatus();
}

}  // namespace gruve
