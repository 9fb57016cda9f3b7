#include "gruve/graph/ops/matmul.h"

#include <algorithm>

#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/table.h"
#include "gruve/kernels/dot.h"
#include "gruve/kernels/onednn_matmul.h"
#include "gruve/kernels/quantize.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// The operands have one rank, and the same sizes outside their last two axes.
absl::Status DotEach(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (out.rank() == 2) return Dot(a, b, out);
  for (int64_t index = 0; index < out.size(0); ++index) {
    GRUVE_RETURN_IF_ERROR(DotEach(a.At(index), b.At(index), out.At(index)));
  }
  return absl::OkStatus();
}

// Runs DotBuffered. A large product is split along its longest outer axis among idle threads.
absl::Status DotInParallel(const Tensor& x, const PackedMatrix& matrix, const Tensor& y,
                           const Activation& activation, Scratch& scratch) {
  // Each thread reads all the weights, so it needs this many input vectors to gain.
  constexpr int64_t kMinVectors = 8;
  if (scratch.team() == nullptr) return DotBuffered(x, matrix, y, activation);
  int axis = 0;
  for (int other = 1; other < y.rank() - 1; ++other) {
    if (y.size(other) > y.size(axis)) axis = other;
  }
  const int64_t size = y.size(axis);
  BorrowedThreads threads(
      scratch,
      std::max<int64_t>(
          1, std::min({size, y.dims().CountBetween(0, y.rank() - 1) / kMinVectors,
                       y.element_count() * matrix.input_size() / BorrowedThreads::kMinPartWork})));
  return threads.ForEach(threads.size(), [&](int64_t part, int /*thread*/, Scratch& /*own*/) {
    const int64_t first = size * part / threads.size();
    const int64_t count = size * (part + 1) / threads.size() - first;
    return DotBuffered(x.Slice(axis, first, count), matrix, y.Slice(axis, first, count),
                       activation);
  });
}

// Returns the precision to pack `matrix` in, when the model asks for `wanted`.
absl::StatusOr<Precision> DensePrecision(const Tensor& matrix, Precision wanted) {
  // A smaller matrix stays in cache, so rounding it would gain no speed.
  constexpr int64_t kMinRoundedElements = 1 << 14;
  // Normally distributed weights lose about 1% in int8. Outliers leave the rest too few levels.
  constexpr double kMaxLoss = 0.02;
  if (matrix.element_count() < kMinRoundedElements) return Precision::kFloat32;
  if (wanted != Precision::kInt8) return wanted;
  GRUVE_ASSIGN_OR_RETURN(const Tensor rounded, RoundedTo(wanted, matrix));
  const float* next = rounded.data<float>();
  double lost = 0;
  double total = 0;
  for (int64_t row = 0; row < matrix.size(0); ++row) {
    const float* weights = matrix.data<float>() + row * matrix.dims().stride(0);
    for (int64_t column = 0; column < matrix.size(1); ++column) {
      const double weight = weights[column * matrix.dims().stride(1)];
      const double loss = weight - *next++;
      lost += loss * loss;
      total += weight * weight;
    }
  }
  return lost <= kMaxLoss * kMaxLoss * total ? wanted : Precision::kBFloat16;
}

// A dense layer's weights, for oneDNN if that is asked for and can run it, and otherwise for
// gruve's own kernel.
struct DenseWeights {
  static absl::StatusOr<DenseWeights> Pack(const Tensor& matrix, const Tensor& bias,
                                           const EngineOptions& options) {
    GRUVE_ASSIGN_OR_RETURN(const Precision precision, DensePrecision(matrix, options.precision));
    if (options.engine == Engine::kOneDnn && matrix.element_count() > 0 &&
        MultipliesNatively(precision)) {
      auto matmul = OneDnnMatmul::Create({&matrix, 1}, {&bias, 1}, precision);
      if (matmul.ok()) return DenseWeights{.onednn = *std::move(matmul)};
    }
    GRUVE_ASSIGN_OR_RETURN(PackedMatrix fused, PackedMatrix::Pack(matrix, bias, precision));
    return DenseWeights{.fused = std::move(fused)};
  }

  PackedMatrix fused;
  std::unique_ptr<const OneDnnMatmul> onednn;
};

// `x` is packed [...,K], and `y` is a whole buffer of [...,N].
absl::Status MultiplyOnOneDnn(const OneDnnMatmul& matmul, const Value& x, const Value& y,
                              const Activation& activation, const Rows& rows) {
  constexpr int64_t kMaxRows = OneDnnMatmul::kMaxRows;
  const int64_t depth = x.size(x.rank() - 1);
  const int64_t columns = y.size(y.rank() - 1);
  const int64_t in_row = x.element_count() / depth;
  GRUVE_ASSIGN_OR_RETURN(
      const std::span memory,
      rows.scratch().Reserve(matmul.scratch_bytes() +
                             kMaxRows * matmul.width() * int64_t{sizeof(float)}));
  auto* const sums = reinterpret_cast<float*>(memory.data() + matmul.scratch_bytes());
  std::array<const float*, kMaxRows> in{};
  for (int64_t first = 0; first < in_row * rows.count(); first += kMaxRows) {
    const int64_t count = std::min(kMaxRows, in_row * rows.count() - first);
    for (int64_t i = 0; i < count; ++i)
      in[i] = rows.Data<const float>(x, (first + i) / in_row) + (first + i) % in_row * depth;
    GRUVE_RETURN_IF_ERROR(matmul.Multiply(in.data(), count, sums, memory.data()));
    for (int64_t i = 0; i < count; ++i) {
      Activate(activation, std::span(sums + i * matmul.width(), columns),
               std::span(rows.Data<float>(y, 0) + (first + i) * columns, columns));
    }
  }
  return absl::OkStatus();
}

absl::Status PlanDense(OpContext& context, const Value& a, const Value& matrix, const Value& bias) {
  GRUVE_ASSIGN_OR_RETURN(const Value y, EmitDense(context, a, matrix, bias));
  return context.SetOutput(0, y);
}

absl::Status CheckFactors(OpContext& context, const Value& a, const Value& b) {
  for (int index = 0; index < 3; ++index) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, DataType::kFloat32));
  }
  if (a.rank() == 0 || b.rank() == 0 || a.size(a.rank() - 1) != b.size(std::max(b.rank() - 2, 0))) {
    return Invalid("cannot multiply ", ShapeToString(a.shape()), " by ", ShapeToString(b.shape()));
  }
  return absl::OkStatus();
}

// Fusion adds a third input, a bias, where the second is a weight matrix.
absl::Status PlanMatMul(OpContext& context) {
  const Value& a = context.input(0);
  const Value& b = context.input(1);
  GRUVE_RETURN_IF_ERROR(CheckFactors(context, a, b));
  if (b.rank() == 2 && context.AreWeights({1, 2})) {
    context.KeepAxes(0, 0, a.rank() - 1);
    return PlanDense(context, a, b, context.input(2));
  }
  if (context.input(2).is_present()) return Malformed("it has 3 inputs, expected 2");

  const Value left = OpContext::WithRank(a, 2);
  const Value right = b.rank() == 1 ? b.View(b.dims.Inserted(1, 1, 1)) : b;
  GRUVE_ASSIGN_OR_RETURN(Value out, EmitProducts(context, left, right));
  GRUVE_RETURN_IF_ERROR(EmitFusedActivation(context, out));
  const int rank = out.rank();
  if (b.rank() == 1) out = out.At(0, rank - 1);
  if (a.rank() == 1) out = out.At(0, rank - 2);
  context.KeepAxes(0, 0, a.rank() - 1, rank - a.rank());
  context.KeepAxes(1, 0, b.rank() - 2, rank - b.rank());
  if (b.rank() > 1)
    context.DeclareAxis({.input = 1, .axis = b.rank() - 1, .output_axis = out.rank() - 1});
  return context.SetOutput(0, out);
}

// Emits y = alpha * y + beta * addend, where `addend` may be absent.
absl::Status EmitGemmTerms(OpContext& context, const Value& y, const Value& addend, float alpha,
                           float beta) {
  const Value c = OpContext::WithRank(addend, y.rank());
  if (c.is_present() && !c.dims.BroadcastTo(y.shape())) {
    return Invalid("cannot add ", ShapeToString(c.shape()), " to ", ShapeToString(y.shape()));
  }
  GRUVE_ASSIGN_OR_RETURN(const Value term,
                         c.is_present() ? context.NewTemporary(c.type, c.shape()) : c);
  return context.Emit([=](const Rows& rows) {
    if (alpha != 1) GRUVE_RETURN_IF_ERROR(Multiply(rows[y], alpha, rows[y]));
    if (!c.is_present()) return absl::OkStatus();
    GRUVE_RETURN_IF_ERROR(Multiply(rows[c], beta, rows[term]));
    return Add(rows[y], rows[term], rows[y]);
  });
}

absl::Status PlanGemm(OpContext& context) {
  const Attributes& attributes = context.attributes();
  const int rank = context.input(0).rank();
  std::array<Value, 2> factors;
  for (int index = 0; index < 2; ++index) {
    const bool transposed = attributes.Int(index == 0 ? "transA" : "transB", 0) != 0;
    if (index == 0 && !transposed && context.node().opset >= 29) {
      factors[0] = context.input(0);
      context.KeepAxes(0, 0, rank - 1);
      continue;
    }
    if (index == 0 && rank > 2 && context.node().opset >= 29) {
      return Unsupported("transA with more than two axes is unsupported");
    }
    GRUVE_RETURN_IF_ERROR(context.ExpectRank(index, 2));
    factors[index] = transposed ? context.input(index).Transposed({1, 0}) : context.input(index);
    context.DeclareAxis({.input = index,
                         .axis = transposed ? 1 - index : index,
                         .output_axis = index * (rank - 1)});
  }
  context.KeepBroadcastAxes(2, rank);
  const auto& [a, b] = factors;
  GRUVE_RETURN_IF_ERROR(CheckFactors(context, a, b));

  const float alpha = attributes.Float("alpha", 1);
  const float beta = attributes.Float("beta", 1);
  // With beta = 0, C is not read, so a NaN or an infinity in it does not reach the result. The
  // product is computed even with alpha = 0. ONNX Runtime does both.
  const Value c = beta != 0 ? context.input(2) : Value();
  const std::optional<Dims> bias = c.dims.BroadcastTo({1, b.size(1)});
  if (context.AreWeights({1, 2}) && alpha == 1 && (!c.is_present() || (bias && beta == 1))) {
    return PlanDense(context, a, b, bias ? c.View(bias->Next()) : c);
  }
  GRUVE_ASSIGN_OR_RETURN(Value y, EmitProducts(context, OpContext::WithRank(a, 2), b));
  if (rank == 1) y = y.At(0);
  GRUVE_RETURN_IF_ERROR(EmitGemmTerms(context, y, c, alpha, beta));
  GRUVE_RETURN_IF_ERROR(EmitFusedActivation(context, y));
  return context.SetOutput(0, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kMatMulOperators = {
    {.name = "MatMul",
     .plan = PlanMatMul,
     .min_inputs = 2,
     .max_inputs = 3,
     .packed_inputs = {1},
     .fuses_activation = true},
    {.name = "Gemm",
     .plan = PlanGemm,
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "alpha:f beta:f transA:i transB:i",
     .packed_inputs = {1},
     .fuses_activation = true},
};

absl::StatusOr<Value> EmitDense(OpContext& context, const Value& a, const Value& matrix,
                                const Value& bias) {
  GRUVE_ASSIGN_OR_RETURN(const auto packed, context.PackOnce<DenseWeights>([&] {
    return DenseWeights::Pack(matrix.constant(), bias.is_present() ? bias.constant() : Tensor(),
                              context.engine_options());
  }));
  Shape shape = a.shape();
  shape.back() = matrix.size(1);
  GRUVE_ASSIGN_OR_RETURN(const Value x,
                         packed->onednn ? context.Packed(a) : context.WithUnitStride(a));
  GRUVE_ASSIGN_OR_RETURN(Value y, context.NewTemporary(DataType::kFloat32, shape));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [x, packed, y, activation = context.node().activation](const Rows& rows) {
        if (packed->onednn) return MultiplyOnOneDnn(*packed->onednn, x, y, activation, rows);
        return DotInParallel(rows[x], packed->fused, rows[y], activation, rows.scratch());
      },
      static_cast<double>(y.element_count()) * static_cast<double>(matrix.size(0))));
  return y;
}

absl::StatusOr<Value> EmitProducts(OpContext& context, const Value& a, const Value& b) {
  const auto stack_of = [](const Value& value) {
    return value.dims.Without(value.rank() - 1).Without(value.rank() - 2).Sizes();
  };
  GRUVE_ASSIGN_OR_RETURN(const Shape stack, BroadcastShapes(stack_of(a), stack_of(b)));
  const auto stacked = [&](int64_t height, int64_t width) {
    Shape shape = stack;
    shape.insert(shape.end(), {height, width});
    return shape;
  };
  const int64_t m = a.size(a.rank() - 2);
  const int64_t k = a.size(a.rank() - 1);
  const int64_t n = b.size(b.rank() - 1);
  GRUVE_ASSIGN_OR_RETURN(Value out, context.NewTemporary(DataType::kFloat32, stacked(m, n)));
  if (out.element_count() == 0) return out;
  const Value left = a.View(a.dims.BroadcastTo(stacked(m, k)).value_or(Dims()));
  const Value right = b.View(b.dims.BroadcastTo(stacked(k, n)).value_or(Dims()));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [left, right, out](const Rows& rows) { return DotEach(rows[left], rows[right], rows[out]); },
      static_cast<double>(out.element_count()) * static_cast<double>(k)));
  return out;
}

}  // namespace gruve
