#include <algorithm>
#include <cmath>

#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/float_kernels.h"
#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Combines any number of inputs, from the left.
absl::Status PlanArithmetic(OpContext& context, TensorArithmetic apply) {
  const DataType type = context.input(0).type;
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  Shape shape;
  for (int index = 0; index < context.input_count(); ++index) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, type));
    GRUVE_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, context.input(index).shape()));
  }
  const int rank = static_cast<int>(shape.size());
  for (int index = 0; index < context.input_count(); ++index) {
    context.KeepBroadcastAxes(index, rank);
  }
  if (context.input_count() == 1) return context.SetOutput(0, context.input(0));

  GRUVE_ASSIGN_OR_RETURN(const Value out, context.NewTemporaryLikeInputs(type, shape));
  for (int index = 1; index < context.input_count(); ++index) {
    GRUVE_RETURN_IF_ERROR(EmitArithmetic(context, apply, index == 1 ? context.input(0) : out,
                                         context.input(index), out,
                                         index > 1 ? static_cast<double>(out.element_count()) : 0));
  }
  return context.SetOutput(0, out);
}

// Overflow wraps, as in other integer arithmetic. A negative exponent truncates the fraction.
int64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

// Computes in `wide`, with `emit(y, a, b)`, and gives the result the type of the first input.
template <typename Emit>
absl::Status PlanWidened(OpContext& context, DataType wide, const Emit& emit) {
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  GRUVE_ASSIGN_OR_RETURN(const Value a, AsType(context, context.input(0), wide));
  GRUVE_ASSIGN_OR_RETURN(const Value b, AsType(context, context.input(1), wide));
  GRUVE_ASSIGN_OR_RETURN(Value y, NewBroadcastOutput(context, wide));
  GRUVE_RETURN_IF_ERROR(emit(y, a, b));
  GRUVE_ASSIGN_OR_RETURN(y, AsType(context, y, context.input(0).type));
  return context.SetOutput(0, y);
}

absl::Status PlanSquare(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewTemporaryLikeInputs(x.type, x.shape()));
  GRUVE_RETURN_IF_ERROR(EmitArithmetic(context, Multiply, x, x, y));
  return context.SetOutput(0, y);
}

absl::Status PlanPow(OpContext& context) {
  const Value& base = context.input(0);
  const Value& exponent = context.input(1);
  if (context.will_run() && base.type == DataType::kFloat32 && exponent.type == base.type) {
    if (ScalarFloat(exponent, base.rank()) == 2.0F) return PlanSquare(context);
    const float known = ScalarFloat(base, exponent.rank()).value_or(0);
    if (known > 0 && known != 1 && std::isfinite(known)) {
      return PlanSpanFunction(
          context, exponent,
          [known](std::span<const float> in, std::span<float> out) { PowersOf(known, in, out); });
    }
  }
  DataType wide = IsFloating(context.input(1).type) ? DataType::kFloat64 : DataType::kInt64;
  if (context.input(0).type == DataType::kFloat32) wide = DataType::kFloat32;
  return PlanWidened(context, wide, [&](const Value& y, const Value& a, const Value& b) {
    if (wide == DataType::kInt64) {
      return EmitMap<int64_t, int64_t, int64_t>(context, y, {a, b}, IntegerPower);
    }
    const auto power = [](auto x, auto n) { return n == 2 ? x * x : std::pow(x, n); };
    return wide == DataType::kFloat32 ? EmitMap<float, float, float>(context, y, {a, b}, power)
                                      : EmitMap<double, double, double>(context, y, {a, b}, power);
  });
}

// With `floored`, a remainder takes the sign of the divisor.
template <typename T>
T AdjustRemainder(T rest, T divisor, bool floored) {
  return floored && rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

absl::Status EmitIntegerMod(OpContext& context, const Value& y, const Value& a, const Value& b,
                            bool floored) {
  GRUVE_ASSIGN_OR_RETURN(const Value divisors, context.Packed(b));
  GRUVE_RETURN_IF_ERROR(context.Emit([divisors](const Rows& rows) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      const std::span values(rows.Data<const int64_t>(divisors, row), divisors.element_count());
      if (std::ranges::count(values, 0) > 0) return Invalid("integer division by zero");
    }
    return absl::OkStatus();
  }));
  return EmitMap<int64_t, int64_t, int64_t>(context, y, {a, b}, [floored](int64_t x, int64_t n) {
    return n == -1 ? 0 : AdjustRemainder(x % n, n, floored);
  });
}

absl::Status PlanMod(OpContext& context) {
  const DataType type = context.input(0).type;
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, type));
  const bool floored = context.attributes().Int("fmod", 0) == 0;
  const DataType wide = IsFloating(type) ? type : DataType::kInt64;
  return PlanWidened(context, wide, [&](const Value& y, const Value& a, const Value& b) {
    if (wide == DataType::kInt64) return EmitIntegerMod(context, y, a, b, floored);
    return EmitMap<float, float, float>(context, y, {a, b}, [floored](float x, float n) {
      return AdjustRemainder(std::fmod(x, n), n, floored);
    });
  });
}

absl::Status PlanPRelu(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kFloat32));
  const std::optional<float> slope_value = ScalarFloat(context.input(1), context.input(0).rank());
  if (slope_value && context.will_run()) {
    return PlanActivationOfInput(context, {Activation::Kind::kLeakyRelu, *slope_value});
  }
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewBroadcastOutput(context, DataType::kFloat32));
  GRUVE_ASSIGN_OR_RETURN(const Value below, context.NewTemporary(y.type, y.shape()));
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(context.input(0), y));
  // Compute max(x, 0) + slope * min(x, 0), which vectorises without branches.
  return context.Emit(
      [y, below, slope = OpContext::WithRank(context.input(1), y.rank())](const Rows& rows) {
        static constexpr float kZero = 0;
        const Tensor zero = Tensor::Borrow(DataType::kFloat32, Dims::Scalar(), &kZero);
        const Tensor out = rows[y];
        const Tensor negative = rows[below];
        GRUVE_RETURN_IF_ERROR(Min(out, zero, negative));
        GRUVE_RETURN_IF_ERROR(Max(out, zero, out));
        GRUVE_RETURN_IF_ERROR(Multiply(negative, rows[slope], negative));
        return Add(out, negative, out);
      });
}

absl::Status PlanClip(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  Value from = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewTemporary(from.type, from.shape()));
  context.KeepAxes(0, 0, from.rank());
  for (const int index : {1, 2}) {
    Value bound = context.input(index);
    if (const auto* given = context.attributes().Get<float>(index == 1 ? "min" : "max")) {
      GRUVE_ASSIGN_OR_RETURN(const Tensor scalar, Create({}, {*given}));
      bound = Value::Constant(scalar);
    }
    if (!bound.is_present()) continue;
    if (bound.type != y.type || bound.element_count() != 1) {
      return Invalid("a bound is ", bound.Describe(), ", expected one ", TypeName(y.type));
    }
    bound = OpContext::WithRank(bound.View(Dims::Scalar()), y.rank());
    GRUVE_RETURN_IF_ERROR(context.Emit([=](const Rows& rows) {
      return index == 1 ? Max(rows[from], rows[bound], rows[y])
                        : Min(rows[from], rows[bound], rows[y]);
    }));
    from = y;
  }
  return context.SetOutput(0, from);
}

}  // namespace

constexpr std::initializer_list<Operator> kArithmeticOperators = {
    {"Add", [](OpContext& context) { return PlanArithmetic(context, Add); }, 2, 2},
    {"Sub", [](OpContext& context) { return PlanArithmetic(context, Sub); }, 2, 2},
    {"Mul", [](OpContext& context) { return PlanArithmetic(context, Multiply); }, 2, 2},
    {"Div", [](OpContext& context) { return PlanArithmetic(context, Div); }, 2, 2},
    {"Sum", [](OpContext& context) { return PlanArithmetic(context, Add); }, 1, Operator::kAny},
    {"Min", [](OpContext& context) { return PlanArithmetic(context, Min); }, 1, Operator::kAny},
    {"Max", [](OpContext& context) { return PlanArithmetic(context, Max); }, 1, Operator::kAny},
    {"Pow", PlanPow, 2, 2},
    {"Mod", PlanMod, 2, 2, "fmod:i"},
    {"PRelu", PlanPRelu, 2, 2},
    {"Clip", PlanClip, 1, 3, "min:f max:f"},
};

}  // namespace gruve
