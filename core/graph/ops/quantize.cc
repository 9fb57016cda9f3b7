// The operators that convert between floats and quantised integers. The ONNX reader writes every
// other quantised operator as float arithmetic between these.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

bool IsQuantizedByte(DataType type) { return type == DataType::kUint8 || type == DataType::kInt8; }

bool IsQuantizedType(DataType type) {
  return IsQuantizedByte(type) || type == DataType::kUint16 || type == DataType::kInt16;
}

// The compiler vectorises a loop of known length whose output cannot overlap its input.
template <typename In, typename Out, typename Function>
void MapInFixedBlocks(const In* in, int64_t count, Out* out, Function function) {
  constexpr int kBlock = 16;
  int64_t done = 0;
  for (; done + kBlock <= count; done += kBlock) {
    std::array<Out, kBlock> block;
    for (int index = 0; index < kBlock; ++index) block[index] = function(in[done + index]);
    std::ranges::copy(block, out + done);
  }
  for (; done < count; ++done) out[done] = function(in[done]);
}

template <typename Byte>
void QuantizeToBytes(const float* in, int64_t count, float scale, float zero_point, Byte* out) {
  // Floats this large are whole numbers, so adding it rounds to nearest, with ties to even.
  constexpr float kRounder = 0x1.8p23F;
  const float low = std::numeric_limits<Byte>::min() - zero_point;
  const float high = std::numeric_limits<Byte>::max() - zero_point;
  MapInFixedBlocks(in, count, out, [=](float value) {
    // In this order of arguments, a NaN becomes `low`.
    const float level = std::min(high, std::max(low, value / scale));
    return static_cast<Byte>(static_cast<int32_t>(level + kRounder - kRounder + zero_point));
  });
}

template <typename Byte>
void DequantizeBytes(const Byte* in, int64_t count, float scale, float zero_point, float* out) {
  MapInFixedBlocks(in, count, out,
                   [=](Byte level) { return (static_cast<float>(level) - zero_point) * scale; });
}

// Emits `convert` for each row of the first input, which has one scale and one zero point.
template <typename In, typename Out>
absl::Status EmitPerTensor(OpContext& context, const Value& scale, const Value& zero_point,
                           const Value& y,
                           void (*convert)(const In*, int64_t, float, float, Out*)) {
  GRUVE_ASSIGN_OR_RETURN(const Value x, context.Packed(context.input(0)));
  return context.Emit([=, count = y.element_count()](const Rows& rows) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      convert(rows.Data<const In>(x, row), count, *rows.Data<const float>(scale, row),
              *rows.Data<const float>(zero_point, row), rows.Data<Out>(y, row));
    }
    return absl::OkStatus();
  });
}

// Repeats each element of `given` for a block of the first input along `axis`.
absl::StatusOr<Value> RepeatedInBlocks(OpContext& context, const Value& given, int axis,
                                       int64_t block_size) {
  const Value& x = context.input(0);
  const int64_t whole_blocks = x.size(axis) / block_size;
  const int64_t rest = x.size(axis) % block_size;
  Shape expected = x.shape();
  expected[axis] = whole_blocks + (rest > 0 ? 1 : 0);
  if (given.shape() != expected) {
    return Invalid("a scale or zero point has shape ", ShapeToString(given.shape()), ", expected ",
                   ShapeToString(expected));
  }
  if (x.rank() == Dims::kMaxRank) return Unsupported("its input has too many axes for blocks");
  GRUVE_ASSIGN_OR_RETURN(Value repeated, context.NewTemporary(given.type, x.shape()));
  if (whole_blocks > 0) {
    const int64_t stride = repeated.dims.stride(axis);
    const Value from = given.Slice(axis, 0, whole_blocks);
    const Dims blocks = repeated.dims.With(axis, whole_blocks, stride * block_size);
    GRUVE_RETURN_IF_ERROR(
        context.EmitCopy(from.View(from.dims.Inserted(axis + 1, block_size, 0)),
                         repeated.View(blocks.Inserted(axis + 1, block_size, stride))));
  }
  if (rest > 0) {
    const Value from = given.Slice(axis, whole_blocks, 1);
    GRUVE_RETURN_IF_ERROR(context.EmitCopy(from.View(from.dims.With(axis, rest, 0)),
                                           repeated.Slice(axis, x.size(axis) - rest, rest)));
  }
  return repeated;
}

// Returns the scale or the zero point as floats that broadcast to the first input, with its rank.
// Beyond what ONNX allows, one that has that rank already may broadcast in any way.
absl::StatusOr<Value> QuantizationParameter(OpContext& context, int index) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Tensor zero, Zeros({}));
  GRUVE_ASSIGN_OR_RETURN(Value given, context.input(index).is_present()
                                          ? AsType(context, context.input(index), zero.type())
                                          : Value::Constant(zero));
  if (given.element_count() == 1) return OpContext::WithRank(given.View(Dims::Scalar()), x.rank());
  const int64_t block_size = context.attributes().Int("block_size", 0);
  if (block_size < 0) return Malformed("its block_size is ", block_size, ", expected at least 0");
  if (block_size == 0 && given.rank() == x.rank() && given.dims.BroadcastTo(x.shape())) {
    return given;
  }
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         ResolveAxis(context.attributes().Int("axis", 1), x.rank()));
  if (block_size > 0) return RepeatedInBlocks(context, given, axis, block_size);
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(index, {x.size(axis)}, "a scale or zero point"));
  while (given.rank() < x.rank() - axis) given.dims = given.dims.Inserted(given.rank(), 1, 1);
  return OpContext::WithRank(given, x.rank());
}

// Fails unless the attribute is absent or 0, or names a type that float32 holds exactly.
absl::Status ExpectFloatTypeIn(const OpContext& context, const char* attribute) {
  const int64_t number = context.attributes().Int(attribute, 0);
  if (number == 0) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromOnnx(number));
  if (IsFloating(type) && type != DataType::kFloat64) return absl::OkStatus();
  return Unsupported(attribute, "=", TypeName(type), " is unsupported");
}

absl::StatusOr<DataType> QuantizedOutputType(const OpContext& context) {
  DataType type = context.input(2).is_present() ? context.input(2).type : DataType::kUint8;
  if (const int64_t number = context.attributes().Int("output_dtype", 0); number != 0) {
    GRUVE_ASSIGN_OR_RETURN(type, TypeFromOnnx(number));
  }
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, type));
  if (!IsQuantizedType(type)) return Unsupported("it does not quantise to ", TypeName(type));
  return type;
}

absl::Status PlanQuantizeLinear(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(ExpectFloatTypeIn(context, "precision"));
  GRUVE_ASSIGN_OR_RETURN(const DataType type, QuantizedOutputType(context));
  GRUVE_ASSIGN_OR_RETURN(const Value scale, QuantizationParameter(context, 1));
  GRUVE_ASSIGN_OR_RETURN(const Value zero_point, QuantizationParameter(context, 2));
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(0, type, x.shape()));
  context.KeepAxes(0, 0, x.rank());
  if (IsQuantizedByte(type) && scale.element_count() == 1 && zero_point.element_count() == 1) {
    return type == DataType::kUint8
               ? EmitPerTensor(context, scale, zero_point, y, QuantizeToBytes<uint8_t>)
               : EmitPerTensor(context, scale, zero_point, y, QuantizeToBytes<int8_t>);
  }
  GRUVE_ASSIGN_OR_RETURN(const Value levels, context.NewTemporary(x.type, x.shape()));
  return context.Emit([=](const Rows& rows) {
    const Tensor all = rows[levels];
    GRUVE_RETURN_IF_ERROR(Div(rows[x], rows[scale], all));
    for (float& level : all.values<float>()) level = std::nearbyint(level);
    GRUVE_RETURN_IF_ERROR(Add(all, rows[zero_point], all));
    // The copy saturates.
    return Copy(all, rows[y]);
  });
}

absl::Status PlanDequantizeLinear(OpContext& context) {
  const Value& x = context.input(0);
  if (!IsQuantizedType(x.type) && x.type != DataType::kInt32) {
    return Unsupported("it does not take ", TypeName(x.type));
  }
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, x.type));
  GRUVE_RETURN_IF_ERROR(ExpectFloatTypeIn(context, "output_dtype"));
  GRUVE_ASSIGN_OR_RETURN(const Value scale, QuantizationParameter(context, 1));
  GRUVE_ASSIGN_OR_RETURN(const Value zero_point, QuantizationParameter(context, 2));
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(0, DataType::kFloat32, x.shape()));
  context.KeepAxes(0, 0, x.rank());
  if (IsQuantizedByte(x.type) && scale.element_count() == 1 && zero_point.element_count() == 1) {
    return x.type == DataType::kUint8
               ? EmitPerTensor(context, scale, zero_point, y, DequantizeBytes<uint8_t>)
               : EmitPerTensor(context, scale, zero_point, y, DequantizeBytes<int8_t>);
  }
  return context.Emit([=](const Rows& rows) {
    const Tensor out = rows[y];
    GRUVE_RETURN_IF_ERROR(Copy(rows[x], out));
    GRUVE_RETURN_IF_ERROR(Sub(out, rows[zero_point], out));
    return Multiply(out, rows[scale], out);
  });
}

// Each row has its own scale, so a request's answer does not depend on the rest of its batch.
absl::Status PlanDynamicQuantizeLinear(OpContext& context) {
  constexpr float kTopLevel = 255;
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  GRUVE_ASSIGN_OR_RETURN(const Value x, context.Packed(context.input(0)));
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(0, DataType::kUint8, x.shape()));
  GRUVE_ASSIGN_OR_RETURN(const Value scales, context.NewOutput(1, DataType::kFloat32, {}));
  GRUVE_ASSIGN_OR_RETURN(const Value zero_points, context.NewOutput(2, DataType::kUint8, {}));
  for (int axis = 0; axis < x.rank(); ++axis) {
    context.DeclareAxis({.axis = axis,
                         .kind = AxisUse::Kind::kMixed,
                         .output_axis = axis,
                         .output = 0,
                         .reason = "takes its scale from all the frames; to stream, quantise the "
                                   "model statically, or serve the float model with --precision "
                                   "int8"});
  }
  return context.Emit([=, count = x.element_count()](const Rows& rows) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      const auto* in = rows.Data<const float>(x, row);
      float least = 0;
      float greatest = 0;
      for (int64_t index = 0; index < count; ++index) {
        least = std::min(least, in[index]);
        greatest = std::max(greatest, in[index]);
      }
      const float scale = greatest == least ? 1 : (greatest - least) / kTopLevel;
      const float zero_point = std::nearbyint(std::min(kTopLevel, std::max(0.0F, -least / scale)));
      *rows.Data<float>(scales, row) = scale;
      *rows.Data<uint8_t>(zero_points, row) = static_cast<uint8_t>(zero_point);
      QuantizeToBytes(in, count, scale, zero_point, rows.Data<uint8_t>(y, row));
    }
    return absl::OkStatus();
  });
}

}  // namespace

// saturate matters only to 8-bit floats, which are refused by type.
constexpr std::initializer_list<Operator> kQuantizeOperators = {
    {"QuantizeLinear", PlanQuantizeLinear, 2, 3,
     "axis:i block_size:i output_dtype:i precision:i saturate:i"},
    {"DequantizeLinear", PlanDequantizeLinear, 2, 3, "axis:i block_size:i output_dtype:i"},
    {.name = "DynamicQuantizeLinear", .plan = PlanDynamicQuantizeLinear, .max_outputs = 3},
};

}  // namespace gruve
