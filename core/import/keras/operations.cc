// The operations that Keras records in a functional model: those that compute masks, and plain
// arithmetic and indexing. None passes a mask on.

#include <algorithm>
#include <limits>

#include "gruve/import/keras/layers.h"
#include "gruve/import/keras/topology.h"

namespace gruve::keras {
namespace {

// Applies `op` to the call's two arguments, either of which may be a plain number.
absl::StatusOr<KerasTensor> ApplyToPair(Call& call, const char* op, DataType operand_type) {
  std::vector<ValueId> operands;
  int rank = 0;
  auto input = call.inputs.begin();
  for (const Json& argument : call.arguments) {
    if (argument.is_number()) {
      operands.push_back(call.Scalar(argument.get<double>(), operand_type));
    } else if (argument.is_object() && input != call.inputs.end()) {
      operands.push_back(call.Cast(input->value, operand_type));
      rank = std::max(rank, input++->rank);
    }
  }
  if (operands.size() != 2 || call.arguments.size() != 2) {
    return Unsupported("its operands are not two tensors or numbers");
  }
  return KerasTensor{call.Op(op, operands), rank, operand_type};
}

absl::StatusOr<int64_t> SliceBound(const Json& slice, const char* key, int64_t fallback) {
  const Json& bound = Member(Member(slice, "config"), key);
  if (bound.is_null()) return fallback;
  if (bound.is_number_integer()) return bound.get<int64_t>();
  return Unsupported("the ", key, " of a slice is not a number");
}

absl::StatusOr<ValueId> SliceAxis(Call& call, ValueId value, int64_t axis, const Json& slice) {
  using Limits = std::numeric_limits<int64_t>;
  GRUVE_ASSIGN_OR_RETURN(const int64_t step, SliceBound(slice, "step", 1));
  GRUVE_ASSIGN_OR_RETURN(const int64_t start, SliceBound(slice, "start", step > 0 ? 0 : -1));
  GRUVE_ASSIGN_OR_RETURN(const int64_t stop,
                         SliceBound(slice, "stop", step > 0 ? Limits::max() : Limits::min()));
  return call.Op("Slice", {value, call.Ints({start}), call.Ints({stop}), call.Ints({axis}),
                           call.Ints({step})});
}

}  // namespace

absl::Status BuildArithmetic(Call& call) {
  const std::string& type = call.layer.type;
  const std::string op = type.ends_with("Divide") ? "Div" : type.substr(0, 3);
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor y, ApplyToPair(call, op.c_str(), DataType::kFloat32));
  return call.Return(y);
}

absl::Status BuildComparison(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor y, ApplyToPair(call, "Equal", DataType::kFloat32));
  return call.Return(
      {call.layer.type == "Equal" ? y.value : call.Op("Not", {y.value}), y.rank, DataType::kBool});
}

absl::Status BuildLogic(Call& call) {
  const char* op = call.layer.type == "LogicalOr" ? "Or" : "And";
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor y, ApplyToPair(call, op, DataType::kBool));
  return call.Return(y);
}

absl::Status BuildConversion(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  if (!call.layer.Setting("dtype").is_null())
    return Unsupported("a change of dtype is unsupported");
  return call.Return(x.WithoutMask());
}

absl::Status BuildFunction(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  Attributes attributes;
  if (call.layer.type == "Softmax") {
    // Keras 3 takes a null axis to mean all axes.
    GRUVE_ASSIGN_OR_RETURN(const Shape axes, SortedAxes(call.layer.Ints("axis"), x.rank));
    attributes.Set("axis", axes[0]);
  }
  return call.Return({call.Op(call.layer.type.c_str(), {x.value}, std::move(attributes)), x.rank});
}

absl::Status BuildMatmul(Call& call) {
  if (call.inputs.size() != 2 || std::min(call.inputs[0].rank, call.inputs[1].rank) < 2) {
    return Unsupported("its operands are not two tensors of at least 2 axes");
  }
  std::vector<ValueId> sides;
  for (const char* key : {"transpose_a", "transpose_b"}) {
    const KerasTensor& x = call.inputs[sides.size()];
    sides.push_back(call.layer.Bool(key, false) ? call.SwapLastAxes(x) : x.value);
  }
  call.build.needs_declared_length = true;
  return call.Return(
      {call.Op("MatMul", sides), std::max(call.inputs[0].rank, call.inputs[1].rank)});
}

absl::Status BuildReduction(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, SortedAxes(call.layer.Ints("axis"), x.rank));
  const bool keep = call.layer.Bool("keepdims", false);
  const int rank = keep ? x.rank : x.rank - static_cast<int>(axes.size());
  const std::string& type = call.layer.type;
  if (type == "Any" || type == "All") {
    const ValueId bools = call.Cast(x.value, DataType::kBool);
    return call.Return({call.ReduceBools(type == "Any", bools, axes, keep), rank, DataType::kBool});
  }
  ValueId floats = x.value;
  if (x.type != DataType::kFloat32) {
    if (!call.build.version.IsAtLeast(3)) {
      return Unsupported("the mean of integers, which TensorFlow truncates, is unsupported");
    }
    floats = call.Cast(x.value, DataType::kFloat32);
  }
  return call.Return({call.Reduce(("Reduce" + type).c_str(), floats, axes, keep), rank});
}

absl::Status BuildFilledLike(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  // Every consumer casts the result, so its Keras dtype does not matter.
  const ValueId fill = call.Scalar(call.layer.type == "OnesLike" ? 1 : 0);
  return call.Return({call.Op("Expand", {fill, call.Op("Shape", {x.value})}), x.rank});
}

absl::Status BuildBroadcastTo(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  Shape shape;
  for (const Json& size : call.layer.Setting("shape")) {
    shape.push_back(size.is_number_integer() && !shape.empty() ? size.get<int64_t>() : 1);
  }
  const int rank = std::max(x.rank, static_cast<int>(shape.size()));
  call.build.needs_declared_length = true;
  return call.Return({call.Op("Expand", {x.value, call.Ints(shape)}), rank, x.type});
}

absl::Status BuildExpandDims(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  return call.Return({call.Unsqueeze(x.value, call.layer.Int("axis", 0)), x.rank + 1, x.type});
}

absl::Status BuildSqueeze(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, SortedAxes(call.layer.Ints("axis"), x.rank));
  return call.Return({call.Op("Squeeze", {x.value, call.Ints(axes)}),
                      x.rank - static_cast<int>(axes.size()), x.type});
}

absl::Status BuildJoin(Call& call) {
  if (call.inputs.empty()) return Invalid("it has no inputs");
  GRUVE_RETURN_IF_ERROR(RefuseConstants(call.arguments));
  std::vector<ValueId> parts;
  for (const KerasTensor& input : call.inputs)
    parts.push_back(call.Cast(input.value, DataType::kFloat32));
  return call.Return(
      {call.Op("Concat", parts, {{"axis", call.layer.Int("axis", 0)}}), call.inputs[0].rank});
}

absl::Status BuildGetItem(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  if (call.arguments.size() != 2) return Invalid("it has no index");
  const Json key =
      call.arguments[1].is_array() ? call.arguments[1] : Json::array({call.arguments[1]});
  const auto is_class = [](const Json& item, const char* name) {
    return Member(item, "class_name") == name;
  };
  KerasTensor y = {x.value, x.rank, x.type};
  int64_t axis = 0;
  for (auto item = key.begin(); item != key.end() && y.rank <= Dims::kMaxRank; ++item) {
    if (item->is_null()) {
      y = {call.Unsqueeze(y.value, axis++), y.rank + 1, y.type};
    } else if (item->is_number_integer() && y.rank > 0) {
      const ValueId index = call.Scalar(item->get<double>(), DataType::kInt64);
      y = {call.Op("Gather", {y.value, index}, {{"axis", axis}}), y.rank - 1, y.type};
    } else if (is_class(*item, "__slice__")) {
      GRUVE_ASSIGN_OR_RETURN(y.value, SliceAxis(call, y.value, axis++, *item));
    } else if (is_class(*item, "__ellipsis__")) {
      axis =
          y.rank - std::count_if(item + 1, key.end(), [](const Json& i) { return !i.is_null(); });
    } else {
      return Unsupported("index ", Quoted(item->dump()), " is unsupported");
    }
  }
  call.build.needs_declared_length = true;
  return call.Return(y);
}

}  // namespace gruve::keras
