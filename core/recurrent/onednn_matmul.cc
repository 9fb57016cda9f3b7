#include "gruve/recurrent/onednn_matmul.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <string_view>
#include <vector>

#include "gruve/kernels/quantize.h"
#include "gruve/recurrent/onednn_common.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Rows are padded with zeros to the depth of an AMX tile, so that no instruction straddles two.
constexpr int64_t kMatmulDepthStep = 32;

constexpr int64_t WholeCacheLines(int64_t bytes) { return (bytes + 63) / 64 * 64; }

// Copies each of `parts` [...,N] into `to`, interleaved one vector of columns at a time.
absl::Status Interleave(std::span<const Tensor> parts, int64_t lanes, const Tensor& to) {
  const int last = to.rank() - 1;
  for (int64_t turn = 0; turn < std::ssize(parts); ++turn) {
    const Tensor& part = parts[turn];
    for (int64_t column = 0; part.IsDefined() && column < part.size(last); column += lanes) {
      const int64_t count = std::min(lanes, part.size(last) - column);
      GRUVE_RETURN_IF_ERROR(Copy(part.Slice(last, column, count),
                                 to.Slice(last, column * std::ssize(parts) + turn * lanes, count)));
    }
  }
  return absl::OkStatus();
}

class MatmulPrimitives final : public OneDnnMatmul {
 public:
  // `matrix` and `bias` are packed float32. The matrix is already rounded to bfloat16, and has rows
  // of zeros past `depth`. Throws dnnl::error.
  MatmulPrimitives(const Tensor& matrix, Tensor bias, int64_t depth, Operands operands)
      : is_bfloat16_(operands == Operands::kBFloat16),
        depth_(depth),
        row_bytes_(matrix.size(0) * (is_bfloat16_ ? sizeof(BFloat16) : sizeof(float))),
        bias_values_(std::move(bias)) {
    const int64_t padded = matrix.size(0);
    const int64_t columns = matrix.size(1);
    const Type type = is_bfloat16_ ? Type::bf16 : Type::f32;
    bias_ = {{{1, columns}, Type::f32, Tag::ab}, engine_, bias_values_.data()};
    // The largest product chooses the layout of the weights, and the others share it.
    Layout weights({padded, columns}, type, Tag::any);
    for (int64_t rows = kMaxRows; rows > 0; rows -= kRowStep) {
      Entry& entry = entries_[rows / kRowStep - 1];
      entry.in = Layout({rows, padded}, type, Tag::ab);
      entry.out = Layout({rows, columns}, Type::f32, Tag::ab);
      const dnnl::matmul::primitive_desc matmul = Describe(entry, weights);
      weights = matmul.weights_desc();
      entry.scratchpad = matmul.scratchpad_desc();
      entry.primitive = dnnl::matmul(matmul);
      scratchpad_bytes_ = std::max(scratchpad_bytes_, WholeCacheLines(entry.scratchpad.get_size()));
      is_optimised_ &= !std::string_view(matmul.impl_info_str()).starts_with("ref");
    }
    std::vector<BFloat16> halves(is_bfloat16_ ? matrix.element_count() : 0);
    RoundToBFloat16(matrix.data<float>(), std::ssize(halves), halves.data());
    dnnl::memory plain({{padded, columns}, type, Tag::ab}, engine_,
                       is_bfloat16_ ? static_cast<void*>(halves.data()) : matrix.data());
    weights_ = {weights, engine_};
    dnnl::stream stream(engine_);
    dnnl::reorder(plain, weights_).execute(stream, plain, weights_);
    stream.wait();
  }

  bool is_optimised() const { return is_optimised_; }

  int64_t scratch_bytes() const override {
    return scratchpad_bytes_ + WholeCacheLines(kMaxRows * row_bytes_);
  }

  absl::Status Multiply(const float* const* in, int64_t count, float* out,
                        std::byte* scratch) const override {
    const int64_t index = (count - 1) / kRowStep;
    std::byte* rounded = scratch + scratchpad_bytes_;
    std::memset(rounded, 0, (index + 1) * kRowStep * row_bytes_);
    for (int64_t row = 0; row < count; ++row) RoundRow(in[row], rounded + row * row_bytes_);
    return CallOneDnn([&] {
      const Entry& entry = entries_[index];
      dnnl::stream stream(engine_);
      entry.primitive.execute(stream,
                              {{DNNL_ARG_SRC, {entry.in, engine_, rounded}},
                               {DNNL_ARG_WEIGHTS, weights_},
                               {DNNL_ARG_BIAS, bias_},
                               {DNNL_ARG_DST, {entry.out, engine_, out}},
                               {DNNL_ARG_SCRATCHPAD, {entry.scratchpad, engine_, scratch}}});
      stream.wait();
    });
  }

 private:
  using Layout = dnnl::memory::desc;
  using Tag = dnnl::memory::format_tag;
  using Type = dnnl::memory::data_type;

  struct Entry {
    Layout in, out, scratchpad;
    dnnl::matmul primitive;
  };

  dnnl::matmul::primitive_desc Describe(const Entry& entry, const Layout& weights) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    return {engine_, entry.in, weights, bias_.get_desc(), entry.out, attributes};
#else
    return {dnnl::matmul::desc(entry.in, weights, bias_.get_desc(), entry.out), attributes,
            engine_};
#endif
  }

  void RoundRow(const float* from, std::byte* to) const {
    if (is_bfloat16_) return RoundToBFloat16(from, depth_, reinterpret_cast<BFloat16*>(to));
    std::transform(from, from + depth_, reinterpret_cast<float*>(to),
                   [](float value) { return static_cast<float>(BFloat16(value)); });
  }

  const bool is_bfloat16_;
  const int64_t depth_;
  const int64_t row_bytes_;
  const Tensor bias_values_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::memory bias_;
  dnnl::memory weights_;
  std::array<Entry, kMaxRows / kRowStep> entries_;
  int64_t scratchpad_bytes_ = 0;
  bool is_optimised_ = true;
};

}  // namespace

bool HasNativeBFloat16() {
  // The bits of an instruction set include those of every set that it builds on.
  constexpr auto kWanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kWanted) == kWanted;
}

absl::StatusOr<std::unique_ptr<const OneDnnMatmul>> OneDnnMatmul::Create(
    std::span<const Tensor> matrices, std::span<const Tensor> biases, int64_t lanes,
    Operands operands) {
  const int64_t columns = (matrices[0].size(1) + lanes - 1) / lanes * lanes * std::ssize(matrices);
  const int64_t depth = matrices[0].size(0);
  GRUVE_ASSIGN_OR_RETURN(Tensor matrix,
                         Zeros({(depth + kMatmulDepthStep - 1) & -kMatmulDepthStep, columns}));
  GRUVE_ASSIGN_OR_RETURN(const Tensor bias, Zeros({columns}));
  GRUVE_RETURN_IF_ERROR(Interleave(matrices, lanes, matrix.Slice(0, 0, depth)));
  GRUVE_RETURN_IF_ERROR(Interleave(biases, lanes, bias));
  GRUVE_ASSIGN_OR_RETURN(matrix, RoundedTo(Precision::kBFloat16, matrix));
  std::unique_ptr<MatmulPrimitives> matmul;
  GRUVE_RETURN_IF_ERROR(CallOneDnn(
      [&] { matmul = std::make_unique<MatmulPrimitives>(matrix, bias, depth, operands); }));
  if (!matmul->is_optimised()) {
    return absl::UnimplementedError("oneDNN has only its reference code for this product");
  }
  return matmul;
}

absl::Status CheckAgreement(const OneDnnMatmul& matmul, const Panels& panels) {
  constexpr int64_t kRows = OneDnnMatmul::kMaxRows;
  const int64_t width = panels.width();
  GRUVE_ASSIGN_OR_RETURN(const Tensor sample, Random({kRows, panels.depth()}, 1, -1, 1));
  GRUVE_ASSIGN_OR_RETURN(const Tensor rounded, RoundedTo(Precision::kBFloat16, sample));
  GRUVE_ASSIGN_OR_RETURN(const Tensor expected, Zeros({kRows, width}));
  GRUVE_ASSIGN_OR_RETURN(const Tensor got, Zeros({kRows, width}));
  Scratch scratch;
  GRUVE_ASSIGN_OR_RETURN(const std::span memory, scratch.Reserve(matmul.scratch_bytes()));
  std::array<const float*, kRows> rows;
  for (int64_t i = 0; i < kRows; ++i) rows[i] = rounded.At(i).data<float>();
  panels.Multiply({rows.data(), 1, kRows, expected.data<float>(), width});
  for (int64_t i = 0; i < kRows; ++i) rows[i] = sample.At(i).data<float>();

  // The terms are the same, so only the order of their sum may differ.
  float tolerance = 0;
  for (const float value : expected.values<float>()) {
    tolerance = std::max(tolerance, 1e-4F * std::abs(value));
  }
  const auto close = [=](float a, float b) { return std::abs(a - b) <= tolerance; };
  for (int64_t count = kRows; count > 0; count -= OneDnnMatmul::kRowStep) {
    const std::span results = got.values<float>().first(count * width);
    std::ranges::fill(results, std::numeric_limits<float>::quiet_NaN());
    GRUVE_RETURN_IF_ERROR(matmul.Multiply(rows.data(), count, results.data(), memory.data()));
    if (!std::equal(results.begin(), results.end(), expected.data<float>(), close)) {
      return absl::InternalError(
          absl::StrCat("oneDNN's product of ", count, " rows differs from the fused kernel's"));
    }
  }
  return absl::OkStatus();
}

}  // namespace gruve
