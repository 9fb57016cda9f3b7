#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "gruve/graph/layout.h"
#include "gruve/graph/ops/float_kernels.h"
#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

enum class Reduction : uint8_t { kSum, kMean, kL1, kL2, kSumSquare, kProduct, kMax, kMin };

// Floats are totalled in float64. Integers are totalled in int64, and wrap.
template <typename Total, typename T, typename Step>
bool Accumulate(const Tensor& in, const Tensor& totals, Total start, const Step& step) {
  std::ranges::fill(totals.values<Total>(), start);
  return ForEachRun<2>({&in, &totals}, [&](const Run<2>& run) {
    if (run.strides[1] != 0) {
      for (int64_t i = 0; i < run.count; ++i) {
        run.at<Total>(1, i) = step(run.at<Total>(1, i), run.at<T>(0, i));
      }
      return;
    }
    Total total = *run.first<Total>(1);
    for (int64_t i = 0; i < run.count; ++i) total = step(total, run.at<T>(0, i));
    *run.first<Total>(1) = total;
  });
}

bool ReduceFloats(Reduction reduction, const Tensor& in, const Tensor& totals, int64_t count) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto run = [&](double start, auto step) {
    return Accumulate<double, float>(in, totals, start, step);
  };
  bool fits = false;
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kMean:
      std::ranges::fill(totals.values<double>(), 0);
      fits = AddToTotals(in, totals);
      break;
    case Reduction::kL1:
      return run(0, [](double total, double x) { return total + std::abs(x); });
    case Reduction::kL2:
    case Reduction::kSumSquare:
      fits = run(0, [](double total, double x) { return total + x * x; });
      break;
    case Reduction::kProduct:
      return run(1, [](double total, double x) { return total * x; });
    case Reduction::kMax:
      return run(-kInfinity,
                 [](double top, double x) { return x > top || std::isnan(x) ? x : top; });
    case Reduction::kMin:
      return run(kInfinity,
                 [](double low, double x) { return x < low || std::isnan(x) ? x : low; });
  }
  for (double& total : totals.values<double>()) {
    if (reduction == Reduction::kMean) total /= static_cast<double>(count);
    if (reduction == Reduction::kL2) total = std::sqrt(total);
  }
  return fits;
}

int64_t IntegerStart(Reduction reduction, DataType type) {
  if (reduction == Reduction::kProduct) return 1;
  if (reduction != Reduction::kMax && reduction != Reduction::kMin) return 0;
  if (type == DataType::kBool) return reduction == Reduction::kMin ? 1 : 0;
  const int64_t largest = type == DataType::kInt32 ? std::numeric_limits<int32_t>::max()
                                                   : std::numeric_limits<int64_t>::max();
  return reduction == Reduction::kMin ? largest : -largest - 1;
}

bool ReduceIntegers(Reduction reduction, const Tensor& in, const Tensor& totals, int64_t start,
                    int64_t count) {
  const bool fits = Accumulate<int64_t, int64_t>(in, totals, start, [&](int64_t total, int64_t x) {
    if (reduction == Reduction::kMax) return std::max(total, x);
    if (reduction == Reduction::kMin) return std::min(total, x);
    const auto a = static_cast<uint64_t>(total);
    const auto b = static_cast<uint64_t>(x);
    return static_cast<int64_t>(reduction == Reduction::kProduct ? a * b : a + b);
  });
  if (reduction == Reduction::kMean && count > 0) {
    for (int64_t& total : totals.values<int64_t>()) total /= count;
  }
  return fits;
}

// Sets the output to `result`, which has size 1 on each of `axes`.
absl::Status SetReducedOutput(OpContext& context, Value result, const Shape& axes) {
  const bool keep = context.attributes().Int("keepdims", 1) != 0;
  int dropped = 0;
  for (int axis = 0; axis < context.input(0).rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      context.KeepAxes(0, axis, axis + 1, -dropped);
    } else if (!keep) {
      result = result.At(0, axis - dropped++);
    }
  }
  return context.SetOutput(0, result);
}

absl::Status PlanReduction(OpContext& context, Reduction reduction, const Shape& axes) {
  const DataType type = context.input(0).type;
  if (reduction == Reduction::kL1 || reduction == Reduction::kL2 ||
      reduction == Reduction::kSumSquare) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  } else if (type != DataType::kBool) {
    GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  }
  const bool floats = type == DataType::kFloat32;
  GRUVE_ASSIGN_OR_RETURN(const Value x,
                         AsType(context, context.input(0), floats ? type : DataType::kInt64));
  Shape shape = x.shape();
  int64_t count = 1;
  for (const int64_t axis : axes) count *= std::exchange(shape[axis], 1);
  GRUVE_ASSIGN_OR_RETURN(
      const Value totals,
      context.NewTemporaryLikeInputs(floats ? DataType::kFloat64 : DataType::kInt64, shape));
  // The totals have no gaps, so the kernels can treat them as one span in any order of their axes.
  const Shape order = MemoryOrder(x.dims);
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [=, x = x.Transposed(order), totals = totals.Transposed(order),
       start = IntegerStart(reduction, type)](const Rows& rows) {
        const bool fits = floats ? ReduceFloats(reduction, rows[x], rows[totals], count)
                                 : ReduceIntegers(reduction, rows[x], rows[totals], start, count);
        return fits ? absl::OkStatus() : Invalid("its axes do not fit its input");
      },
      static_cast<double>(x.element_count())));
  GRUVE_ASSIGN_OR_RETURN(const Value y, AsType(context, totals, type));
  return SetReducedOutput(context, y, axes);
}

Shape AxesFrom(int first, int rank) {
  Shape axes(std::max(rank - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <Reduction kReduction>
absl::Status PlanReduce(OpContext& context) {
  const int rank = context.input(0).rank();
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> given, context.IntsOf("axes", 1));
  GRUVE_ASSIGN_OR_RETURN(Shape axes, ResolveAxes(given.value_or(Shape()), rank));
  if (axes.empty() && context.attributes().Int("noop_with_empty_axes", 0) == 0) {
    axes = AxesFrom(0, rank);
  }
  return PlanReduction(context, kReduction, axes);
}

template <Reduction kReduction>
absl::Status PlanGlobalPool(OpContext& context) {
  return PlanReduction(context, kReduction, AxesFrom(2, context.input(0).rank()));
}

// NaN counts as the most extreme value, as in NumPy.
template <typename T>
int64_t FindExtreme(const T* values, int64_t count, int64_t stride, bool largest, bool last) {
  const auto beats = [largest](T a, T b) {
    return (largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
  };
  int64_t best = 0;
  for (int64_t index = 1; index < count; ++index) {
    const T value = values[index * stride];
    const T held = values[best * stride];
    if (last ? !beats(held, value) : beats(value, held)) best = index;
  }
  return best;
}

absl::Status PlanArgExtreme(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  const bool floats = context.input(0).type == DataType::kFloat32;
  GRUVE_ASSIGN_OR_RETURN(const Value x, floats
                                            ? context.input(0)
                                            : AsType(context, context.input(0), DataType::kInt64));
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         ResolveAxis(context.attributes().Int("axis", 0), x.rank()));
  const int64_t count = x.size(axis);
  if (count == 0) return Invalid("axis ", axis, " of its input is empty");
  const int64_t stride = x.dims.stride(axis);
  const bool largest = context.node().op == "ArgMax";
  const bool last = context.attributes().Int("select_last_index", 0) != 0;
  const Value firsts = x.Slice(axis, 0, 1);
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewTemporary(DataType::kInt64, firsts.shape()));
  const auto find = [=](const auto& first) {
    return FindExtreme(&first, count, stride, largest, last);
  };
  const auto work = static_cast<double>(x.element_count());
  GRUVE_RETURN_IF_ERROR((floats ? EmitMap<int64_t, float>(context, y, {firsts}, find, work)
                                : EmitMap<int64_t, int64_t>(context, y, {firsts}, find, work)));
  return SetReducedOutput(context, y, {axis});
}

constexpr char kReduceAttributes[] = "axes:I keepdims:i noop_with_empty_axes:i";

}  // namespace

constexpr std::initializer_list<Operator> kReduceOperators = {
    {"ReduceSum", PlanReduce<Reduction::kSum>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"ReduceMean", PlanReduce<Reduction::kMean>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"ReduceL1", PlanReduce<Reduction::kL1>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"ReduceL2", PlanReduce<Reduction::kL2>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"ReduceSumSquare", PlanReduce<Reduction::kSumSquare>, 1, 2, kReduceAttributes,
     /*shape_inputs=*/{1}},
    {"ReduceProd", PlanReduce<Reduction::kProduct>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"ReduceMax", PlanReduce<Reduction::kMax>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"ReduceMin", PlanReduce<Reduction::kMin>, 1, 2, kReduceAttributes, /*shape_inputs=*/{1}},
    {"GlobalAveragePool", PlanGlobalPool<Reduction::kMean>},
    {"GlobalMaxPool", PlanGlobalPool<Reduction::kMax>},
    {"ArgMax", PlanArgExtreme, 1, 1, "axis:i keepdims:i select_last_index:i"},
    {"ArgMin", PlanArgExtreme, 1, 1, "axis:i keepdims:i select_last_index:i"},
};

}  // namespace gruve
