// Helpers for element-wise operators.

#ifndef GRUVE_GRAPH_OPS_MAP_H_
#define GRUVE_GRAPH_OPS_MAP_H_

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "gruve/graph/op_context.h"
#include "gruve/tensor/strided.h"

namespace gruve {

// Returns `value` itself if it has `type`, and otherwise a converted copy.
absl::StatusOr<Value> AsType(OpContext& context, const Value& value, DataType type);

// Returns an error unless the input is float32, int64 or int32.
absl::Status ExpectNumbers(const OpContext& context, int index);

// Makes the node's first output, in the shape that all its inputs broadcast to, and declares that
// every axis passes frame by frame.
absl::StatusOr<Value> NewBroadcastOutput(OpContext& context, DataType type);

// The operations of gruve/tensor/elementwise.h.
using TensorArithmetic = absl::Status (*)(const Tensor&, const Tensor&, const Tensor&);

// Emits out = apply(a, b), in the order of `out` in memory. `a` and `b` may broadcast.
absl::Status EmitArithmetic(OpContext& context, TensorArithmetic apply, const Value& a,
                            const Value& b, const Value& out, double work = 0);

// Sets the node's output to function(in, out) of `x`, which is float32. The spans have one size,
// and are the same or do not overlap. The function must treat each element alike.
using SpanFunction = std::function<void(std::span<const float>, std::span<float>)>;
absl::Status PlanSpanFunction(OpContext& context, const Value& x, SpanFunction function);

// Returns the element of a float32 constant that has only one, and at most `rank` axes.
std::optional<float> ScalarFloat(const Value& value, int rank);

namespace map_internal {

template <typename Out, typename... In, typename Function, size_t... I>
absl::Status Emit(OpContext& context, const Value& out, std::array<Value, sizeof...(In)> in,
                  Function function, double work, std::index_sequence<I...> /*operands*/) {
  constexpr int kCount = sizeof...(In) + 1;
  for (Value& value : in) value = OpContext::WithRank(value, out.rank());
  return context.Emit(
      [out, in, function](const Rows& rows) {
        const std::array<Tensor, kCount> tensors = {rows[out], rows[in[I]]...};
        const bool fits =
            ForEachRun<kCount>({tensors.data(), &tensors[I + 1]...}, [&](const Run<kCount>& run) {
              for (int64_t i = 0; i < run.count; ++i) {
                run.template at<Out>(0, i) = function(run.template at<In>(I + 1, i)...);
              }
            });
        return fits ? absl::OkStatus() : Invalid("its operands do not broadcast");
      },
      work);
}

}  // namespace map_internal

// Emits out = function(in...), element by element. The template's arguments are the element types.
template <typename Out, typename... In, typename Function>
absl::Status EmitMap(OpContext& context, const Value& out,
                     const std::array<Value, sizeof...(In)>& in, Function function,
                     double work = 0) {
  return map_internal::Emit<Out, In...>(context, out, in, function, work,
                                        std::index_sequence_for<In...>());
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_MAP_H_
