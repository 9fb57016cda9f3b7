#include <algorithm>
#include <cmath>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

// The length is a float64, so that it cannot overflow.
double RangeLength(float start, float limit, float delta) {
  return std::ceil((static_cast<double>(limit) - start) / delta);
}

double RangeLength(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b));
  };
  const uint64_t count = (distance(start, limit) - 1) / distance(delta, 0) + 1;
  return static_cast<double>(count);
}

// `Wide` is the type in which elements of type T are computed.
template <typename T, typename Wide>
absl::StatusOr<Value> MakeRange(OpContext& context, DataType type) {
  std::array<T, 3> given{};
  for (int index = 0; index < 3; ++index) {
    const Value& value = context.input(index);
    if (!value.is_constant()) return Unsupported("its input ", index, " is not known in advance");
    if (value.element_count() != 1) {
      return Invalid("its input ", index, " is ", value.Describe(), ", expected one element");
    }
    GRUVE_ASSIGN_OR_RETURN(const Value converted, AsType(context, value, type));
    given[index] = *converted.constant().data<T>();
  }
  const auto [start, limit, delta] = given;
  if (delta == 0) return Invalid("its step is 0");
  const double length = RangeLength(start, limit, delta);
  if (std::isnan(length) || length > static_cast<double>(Dims::kMaxElements)) {
    return TooLarge("it would have ", length, " elements");
  }
  GRUVE_ASSIGN_OR_RETURN(Value y,
                         context.NewTemporary(type, {static_cast<int64_t>(std::max(length, 0.0))}));
  // All the inputs are constants, so the output is one.
  Wide index = 0;
  const Tensor values = y.constant();
  for (T& value : values.values<T>()) {
    value = static_cast<T>(static_cast<Wide>(start) + index++ * static_cast<Wide>(delta));
  }
  return y;
}

absl::Status PlanRange(OpContext& context) {
  const DataType type = context.input(0).type;
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, type));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, type));
  GRUVE_ASSIGN_OR_RETURN(Value y, IsFloating(type)
                                      ? MakeRange<float, double>(context, type)
                                      : MakeRange<int64_t, uint64_t>(context, DataType::kInt64));
  GRUVE_ASSIGN_OR_RETURN(y, AsType(context, y, type));
  return context.SetOutput(0, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kRangeOperators = {
    {"Range", PlanRange, 3, 3, "stash_type:i", /*shape_inputs=*/{0, 1, 2}}};

}  // namespace gruve
