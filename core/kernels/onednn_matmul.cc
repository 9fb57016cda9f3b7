#include "gruve/kernels/onednn_matmul.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gruve/kernels/onednn_call.h"
#include "gruve/kernels/quantize.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Rows are padded with zeros to the depth of an AMX tile, so that no instruction straddles two.
constexpr int64_t kMatmulDepthStep = 64;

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
  // `matrix` and `bias` are packed float32, and the matrix has rows of zeros past `depth`. Its
  // values are already rounded. In int8 they are whole numbers, which `scales` multiplies.
  struct Weights {
    Tensor matrix;
    Tensor bias;
    std::vector<float> scales;
    int64_t depth;
  };

  // Throws dnnl::error.
  MatmulPrimitives(const Weights& given, Precision precision, Operands operands)
      : precision_(precision),
        type_(operands == Operands::kFloat32 || precision == Precision::kFloat32 ? Type::f32
              : precision == Precision::kBFloat16                                ? Type::bf16
                                                                                 : Type::s8),
        depth_(given.depth),
        row_bytes_(given.matrix.size(0) *
                   static_cast<int64_t>(dnnl::memory::data_type_size(type_))),
        bias_values_(given.bias),
        scales_(given.scales) {
    const int64_t padded = given.matrix.size(0);
    if (precision != Precision::kInt8)
      bias_ = {{{1, width()}, Type::f32, Tag::ab}, engine_, bias_values_.data()};
    // The largest product chooses the layout of the weights, and the others share it.
    Layout weights({padded, width()}, type_, Tag::any);
    for (int64_t rows = kMaxRows; rows > 0; rows -= kRowStep) {
      Entry& entry = entries_[rows / kRowStep - 1];
      entry.in = Layout({rows, padded}, type_, Tag::ab);
      entry.out = Layout({rows, width()}, type_ == Type::s8 ? Type::s32 : Type::f32, Tag::ab);
      const dnnl::matmul::primitive_desc matmul = Describe(entry, weights);
      weights = matmul.weights_desc();
      entry.scratchpad = matmul.scratchpad_desc();
      entry.primitive = dnnl::matmul(matmul);
      scratchpad_bytes_ = std::max(scratchpad_bytes_, WholeCacheLines(entry.scratchpad.get_size()));
      is_optimised_ &= !std::string_view(matmul.impl_info_str()).starts_with("ref");
    }
    dnnl::memory plain({{padded, width()}, Type::f32, Tag::ab}, engine_, given.matrix.data());
    dnnl::memory narrowed({{padded, width()}, type_, Tag::ab}, engine_);
    weights_ = {weights, engine_};
    dnnl::stream stream(engine_);
    dnnl::reorder(plain, narrowed).execute(stream, plain, narrowed);
    dnnl::reorder(narrowed, weights_).execute(stream, narrowed, weights_);
    stream.wait();
  }

  bool is_optimised() const { return is_optimised_; }

  int64_t width() const override { return bias_values_.size(0); }
  int64_t scratch_bytes() const override { return scratchpad_bytes_ + kMaxRows * row_bytes_; }

  absl::Status Multiply(const float* const* in, int64_t count, float* out,
                        std::byte* scratch) const override {
    const int64_t index = (count - 1) / kRowStep;
    std::byte* rounded = scratch + scratchpad_bytes_;
    std::memset(rounded, 0, (index + 1) * kRowStep * row_bytes_);
    std::array<float, kMaxRows> row_scales{};
    for (int64_t row = 0; row < count; ++row)
      row_scales[row] = RoundRow(in[row], rounded + row * row_bytes_);
    GRUVE_RETURN_IF_ERROR(CallOneDnn([&] {
      const Entry& entry = entries_[index];
      std::unordered_map<int, dnnl::memory> arguments = {
          {DNNL_ARG_SRC, {entry.in, engine_, rounded}},
          {DNNL_ARG_WEIGHTS, weights_},
          {DNNL_ARG_DST, {entry.out, engine_, out}},
          {DNNL_ARG_SCRATCHPAD, {entry.scratchpad, engine_, scratch}}};
      if (bias_) arguments.emplace(DNNL_ARG_BIAS, bias_);
      dnnl::stream stream(engine_);
      entry.primitive.execute(stream, arguments);
      stream.wait();
    }));
    for (int64_t row = 0; precision_ == Precision::kInt8 && row < count; ++row) {
      const std::span sums(out + row * width(), width());
      if (type_ == Type::f32) {
        for (float& sum : sums) sum = std::bit_cast<float>(static_cast<int32_t>(sum));
      }
      ScaleSums(sums, row_scales[row], scales_.data(), bias_values_.data<float>());
    }
    return absl::OkStatus();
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
    const Layout bias = bias_ ? bias_.get_desc() : Layout();
#if DNNL_VERSION_MAJOR >= 3
    return {engine_, entry.in, weights, bias, entry.out, attributes};
#else
    return {dnnl::matmul::desc(entry.in, weights, bias, entry.out), attributes, engine_};
#endif
  }

  // Returns the scale of the rounded values.
  float RoundRow(const float* from, std::byte* to) const {
    if (type_ == Type::s8) return RoundToInt8(from, depth_, reinterpret_cast<int8_t*>(to));
    auto* const floats = reinterpret_cast<float*>(to);
    if (type_ == Type::bf16) {
      RoundToBFloat16(from, depth_, reinterpret_cast<BFloat16*>(to));
    } else if (precision_ == Precision::kFloat32) {
      std::copy_n(from, depth_, floats);
    } else if (precision_ == Precision::kBFloat16) {
      std::transform(from, from + depth_, floats,
                     [](float value) { return static_cast<float>(BFloat16(value)); });
    } else {
      std::vector<int8_t> bytes(depth_);
      const float scale = RoundToInt8(from, depth_, bytes.data());
      std::ranges::copy(bytes, floats);
      return scale;
    }
    return 1;
  }

  const Precision precision_;
  const Type type_;
  const int64_t depth_;
  const int64_t row_bytes_;
  const Tensor bias_values_;
  const std::vector<float> scales_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::memory bias_;
  dnnl::memory weights_;
  std::array<Entry, kMaxRows / kRowStep> entries_;
  int64_t scratchpad_bytes_ = 0;
  bool is_optimised_ = true;
};

absl::StatusOr<MatmulPrimitives::Weights> ArrangeWeights(std::span<const Tensor> matrices,
                                                         std::span<const Tensor> biases,
                                                         const Panels& panels,
                                                         Precision precision) {
  const int64_t depth = panels.depth();
  MatmulPrimitives::Weights weights = {.depth = depth};
  Tensor& matrix = weights.matrix;
  GRUVE_ASSIGN_OR_RETURN(
      matrix, Zeros({(depth + kMatmulDepthStep - 1) & -kMatmulDepthStep, panels.width()}));
  GRUVE_ASSIGN_OR_RETURN(weights.bias, Zeros({panels.width()}));
  GRUVE_RETURN_IF_ERROR(Interleave(matrices, panels.lanes(), matrix.Slice(0, 0, depth)));
  GRUVE_RETURN_IF_ERROR(Interleave(biases, panels.lanes(), weights.bias));
  if (precision != Precision::kInt8) {
    GRUVE_ASSIGN_OR_RETURN(matrix, RoundedTo(precision, matrix));
    return weights;
  }
  weights.scales.assign(panels.view().scales, panels.view().scales + panels.width());
  size_t place = 0;
  for (float& value : matrix.values<float>())
    value = ToInt8(value, weights.scales[place++ % weights.scales.size()]);
  return weights;
}

}  // namespace

bool MultipliesNatively(Precision precision) {
  // The bits of an instruction set include those of every set that it builds on.
  const auto has = [](dnnl::cpu_isa wanted) {
    const auto bits = static_cast<unsigned>(wanted);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  if (precision == Precision::kBFloat16) return has(dnnl::cpu_isa::avx512_core_bf16);
  return precision == Precision::kFloat32 || has(dnnl::cpu_isa::avx512_core_vnni) ||
         has(dnnl::cpu_isa::avx2_vnni);
}

absl::StatusOr<std::unique_ptr<const OneDnnMatmul>> OneDnnMatmul::Create(
    std::span<const Tensor> matrices, std::span<const Tensor> biases, Precision precision,
    Operands operands) {
  GRUVE_ASSIGN_OR_RETURN(const Panels panels, Panels::Pack(matrices, biases, precision));
  GRUVE_ASSIGN_OR_RETURN(const auto weights, ArrangeWeights(matrices, biases, panels, precision));
  std::unique_ptr<MatmulPrimitives> matmul;
  GRUVE_RETURN_IF_ERROR(CallOneDnn(
      [&] { matmul = std::make_unique<MatmulPrimitives>(weights, precision, operands); }));
  if (!matmul->is_optimised()) {
    return absl::UnimplementedError("oneDNN has only its reference code for this product");
  }
  GRUVE_RETURN_IF_ERROR(CheckAgreement(*matmul, panels));
  return matmul;
}

absl::Status CheckAgreement(const OneDnnMatmul& matmul, const Panels& panels) {
  constexpr int64_t kRows = OneDnnMatmul::kMaxRows;
  const int64_t width = panels.width();
  GRUVE_ASSIGN_OR_RETURN(const Tensor sample, Random({kRows, panels.depth()}, 1, -127, 127));
  // Every precision holds these values exactly, given that each row has the largest.
  for (float& value : sample.values<float>()) value = std::round(value) / 128;
  for (int64_t i = 0; i < kRows; ++i) sample.At(i).data<float>()[i % panels.depth()] = 127.0F / 128;
  GRUVE_ASSIGN_OR_RETURN(const Tensor expected, Zeros({kRows, width}));
  GRUVE_ASSIGN_OR_RETURN(const Tensor got, Zeros({kRows, width}));
  Scratch scratch;
  GRUVE_ASSIGN_OR_RETURN(const std::span memory, scratch.Reserve(matmul.scratch_bytes()));
  std::array<const float*, kRows> rows;
  for (int64_t i = 0; i < kRows; ++i) rows[i] = sample.At(i).data<float>();
  panels.Multiply({rows.data(), 1, kRows, expected.data<float>(), width});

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
