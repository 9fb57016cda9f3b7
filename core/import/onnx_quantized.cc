// The operators of quantised models, written as float operators between DequantizeLinear and
// QuantizeLinear. Constant folding then dequantises each weight once, and it is packed like any
// other. Activations are still rounded wherever the file rounds them.

#include <algorithm>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/import/onnx_lowering.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

ValueId Dequantized(Lowering& lowering, ValueId value, ValueId scale, ValueId zero_point,
                    int64_t axis = 1) {
  return lowering.Op("DequantizeLinear", {value, scale, zero_point}, {{"axis", axis}});
}

// Dequantises input `index` by the two inputs after it, as the QLinear operators list them.
ValueId DequantizedInput(Lowering& lowering, size_t index, int64_t axis = 1) {
  return Dequantized(lowering, lowering.input(index), lowering.input(index + 1),
                     lowering.input(index + 2), axis);
}

// Returns `value` minus its zero point, as floats.
ValueId CentredLevels(Lowering& lowering, ValueId value, ValueId zero_point, int64_t axis = 1) {
  return Dequantized(lowering, value, lowering.Scalar(1), zero_point, axis);
}

ValueId Quantized(Lowering& lowering, ValueId value, ValueId scale, ValueId zero_point) {
  const ValueId result = lowering.Op("QuantizeLinear", {value, scale, zero_point});
  lowering.zero_points[result] = zero_point;
  return result;
}

// Returns a zero of the type of the quantised `value`.
ValueId ZeroOfItsType(Lowering& lowering, ValueId value) {
  // A zero point is preferred, since it is usually a constant.
  const auto known = lowering.zero_points.find(value);
  if (known != lowering.zero_points.end()) value = known->second;
  return value == kNoValue ? kNoValue : lowering.Op("CastLike", {lowering.Scalar(0), value});
}

// Quantises by inputs `index` and `index + 1`. Without a zero point, the type is that of `like`.
Lowering::Outputs QuantizedOutput(Lowering& lowering, ValueId value, size_t index, ValueId like) {
  if (lowering.input(index) == kNoValue) return Malformed("its input ", index, " is missing");
  const ValueId given = lowering.input(index + 1);
  return std::vector{Quantized(lowering, value, lowering.input(index),
                               given != kNoValue ? given : ZeroOfItsType(lowering, like))};
}

ValueId CastToType(Lowering& lowering, ValueId value, DataType type) {
  return lowering.Op("Cast", {value}, {{"to", TypeToOnnx(type)}});
}

ValueId ReshapedTo(Lowering& lowering, ValueId value, const Shape& shape) {
  return lowering.Op("Reshape", {value, lowering.graph().AddInts(shape)});
}

Lowering::Outputs LowerQuantizeLinear(Lowering& lowering) {
  const ValueId y = lowering.Main("QuantizeLinear", lowering.node().inputs);
  if (lowering.input(2) != kNoValue || lowering.node().attributes.Int("output_dtype", 0) == 0) {
    lowering.zero_points[y] = lowering.input(2);
  }
  return std::vector{y};
}

Lowering::Outputs LowerDequantizeLinear(Lowering& lowering) {
  return std::vector{lowering.Main("DequantizeLinear", lowering.node().inputs)};
}

// Dynamic quantisation

// Sums of these products are exact in float32 up to 2^24, and then lose no more than the Cast to
// float32 that follows them.
ValueId ProductOfLevels(Lowering& lowering, ValueId a, ValueId a_zero_point, ValueId b,
                        ValueId b_zero_point) {
  return lowering.Main("MatMul", {CentredLevels(lowering, a, a_zero_point, -2),
                                  CentredLevels(lowering, b, b_zero_point, -1)});
}

Lowering::Outputs AsIntegerProduct(Lowering& lowering, ValueId product) {
  const ValueId integers = CastToType(lowering, product, DataType::kInt32);
  lowering.float_products[integers] = product;
  return std::vector{integers};
}

Lowering::Outputs LowerMatMulInteger(Lowering& lowering) {
  return AsIntegerProduct(lowering, ProductOfLevels(lowering, lowering.input(0), lowering.input(2),
                                                    lowering.input(1), lowering.input(3)));
}

// The input is padded with its zero point, which is 0 once it is centred.
Lowering::Outputs LowerConvInteger(Lowering& lowering) {
  const ValueId x = CentredLevels(lowering, lowering.input(0), lowering.input(2));
  const ValueId filter = CentredLevels(lowering, lowering.input(1), lowering.input(3), 0);
  return AsIntegerProduct(lowering, lowering.Main("Conv", {x, filter}));
}

Lowering::Outputs ScaledProduct(Lowering& lowering, ValueId product, ValueId a_scale,
                                ValueId b_scale, ValueId bias) {
  const ValueId scale = lowering.Op("Mul", {a_scale, b_scale});
  return std::vector{lowering.Plus(lowering.Op("Mul", {product, scale}), bias)};
}

Lowering::Outputs LowerMatMulIntegerToFloat(Lowering& lowering) {
  const ValueId product = ProductOfLevels(lowering, lowering.input(0), lowering.input(4),
                                          lowering.input(1), lowering.input(5));
  return ScaledProduct(lowering, product, lowering.input(2), lowering.input(3), lowering.input(6));
}

// Returns the levels, the scale and the zero point of the first input.
std::vector<ValueId> DynamicallyQuantizedInput(Lowering& lowering) {
  return lowering.OpNode("DynamicQuantizeLinear", {lowering.input(0)}, 3).outputs;
}

Lowering::Outputs LowerDynamicQuantizeMatMul(Lowering& lowering) {
  const std::vector<ValueId> a = DynamicallyQuantizedInput(lowering);
  const ValueId product =
      ProductOfLevels(lowering, a[0], a[2], lowering.input(1), lowering.input(3));
  return ScaledProduct(lowering, product, a[1], lowering.input(2), lowering.input(4));
}

// ONNX Runtime also rounds the hidden state to 8 bits before each recurrent product, with a scale
// that depends on how it has split the batch among threads. Here the state stays in float32.
Lowering::Outputs LowerDynamicQuantizeLstm(Lowering& lowering) {
  constexpr size_t kFirstScale = 8;
  std::vector<ValueId> inputs = lowering.node().inputs;
  inputs.resize(kFirstScale, kNoValue);
  const std::vector<ValueId> x = DynamicallyQuantizedInput(lowering);
  inputs[0] = Dequantized(lowering, x[0], x[1], x[2]);
  for (const size_t index : {1, 2}) {
    // A matrix is stored transposed. It has a scale for each direction, or for each of its rows.
    const auto parameter = [&](size_t offset) {
      return ReshapedTo(lowering, lowering.input(kFirstScale + 2 * (index - 1) + offset),
                        {0, -1, 1});
    };
    const ValueId scale = parameter(0);
    const ValueId zero_point = parameter(1);
    inputs[index] =
        Dequantized(lowering, lowering.MoveAxis(inputs[index], -2, -1), scale, zero_point);
  }
  return lowering.MainNode("LSTM", inputs, 3).outputs;
}

// The QOperator form of static quantisation

// Returns whether the node's channels are its last axis, and not its second.
bool TakeChannelsLast(Lowering& lowering) {
  return lowering.Take<int64_t>("channels_last", 0) != 0;
}

// Adds the main node, whose first input and output have their channels on the second axis.
ValueId MainOnImage(Lowering& lowering, const char* op, std::vector<ValueId> inputs,
                    bool channels_last) {
  if (channels_last) inputs[0] = lowering.MoveAxis(inputs[0], -1, 1);
  const ValueId y = lowering.Main(op, std::move(inputs));
  return channels_last ? lowering.MoveAxis(y, 1, -1) : y;
}

Lowering::Outputs LowerQLinearMatMul(Lowering& lowering) {
  const ValueId y = lowering.Main(
      "MatMul", {DequantizedInput(lowering, 0, -2), DequantizedInput(lowering, 3, -1)});
  return QuantizedOutput(lowering, y, 6, lowering.input(0));
}

// A bias is int32, in units of the product of the two factors' scales.
ValueId DequantizedBias(Lowering& lowering, ValueId bias) {
  if (bias == kNoValue) return kNoValue;
  const ValueId scale = lowering.Op("Mul", {lowering.input(1), lowering.input(4)});
  return lowering.Op("Mul", {CastToType(lowering, bias, DataType::kFloat32), scale});
}

Lowering::Outputs LowerQLinearConv(Lowering& lowering) {
  const std::vector<ValueId> inputs = {DequantizedInput(lowering, 0),
                                       DequantizedInput(lowering, 3, 0),
                                       DequantizedBias(lowering, lowering.input(8))};
  const ValueId y = MainOnImage(lowering, "Conv", inputs, TakeChannelsLast(lowering));
  return QuantizedOutput(lowering, y, 6, lowering.input(0));
}

Lowering::Outputs LowerQGemm(Lowering& lowering) {
  const Attributes& given = lowering.node().attributes;
  if (given.Has("beta")) return Unsupported("attribute \"beta\" is unsupported");
  const int64_t column_axis = given.Int("transB", 0) != 0 ? 0 : 1;
  Node& gemm =
      lowering.MainNode("Gemm",
                        {DequantizedInput(lowering, 0), DequantizedInput(lowering, 3, column_axis),
                         DequantizedBias(lowering, lowering.input(6))},
                        1);
  // The units of the bias include alpha.
  gemm.attributes.Set("beta", given.Float("alpha", 1));
  if (lowering.input(7) == kNoValue) return gemm.outputs;
  return QuantizedOutput(lowering, gemm.outputs[0], 7, lowering.input(0));
}

// The rule of an operator whose name is "QLinear" and that of the float operator.
Lowering::Outputs LowerQLinear(Lowering& lowering, size_t operand_count) {
  const std::string op = lowering.node().op.substr(std::size("com.microsoft.QLinear") - 1);
  std::vector<ValueId> inputs(operand_count);
  for (size_t index = 0; index < operand_count; ++index) {
    inputs[index] = DequantizedInput(lowering, 3 * index);
  }
  const bool channels_last = op.ends_with("Pool") && TakeChannelsLast(lowering);
  const ValueId y = MainOnImage(lowering, op.c_str(), inputs, channels_last);
  return QuantizedOutput(lowering, y, 3 * operand_count, lowering.input(0));
}

Lowering::Outputs LowerQLinearUnary(Lowering& lowering) { return LowerQLinear(lowering, 1); }
Lowering::Outputs LowerQLinearBinary(Lowering& lowering) { return LowerQLinear(lowering, 2); }

Lowering::Outputs LowerQLinearSoftmax(Lowering& lowering) {
  const auto opset = lowering.Take<int64_t>("opset", kLatestOpset);
  Node& softmax = lowering.MainNode("Softmax", {DequantizedInput(lowering, 0)}, 1);
  softmax.opset = static_cast<int>(std::clamp<int64_t>(opset, 1, kLatestOpset));
  if (!softmax.attributes.Has("axis")) softmax.attributes.Set("axis", int64_t{-1});
  return QuantizedOutput(lowering, softmax.outputs[0], 3, lowering.input(0));
}

Lowering::Outputs LowerQLinearWhere(Lowering& lowering) {
  const ValueId y = lowering.Main(
      "Where", {lowering.input(0), DequantizedInput(lowering, 1), DequantizedInput(lowering, 4)});
  return QuantizedOutput(lowering, y, 7, lowering.input(1));
}

Lowering::Outputs LowerQLinearConcat(Lowering& lowering) {
  std::vector<ValueId> parts;
  for (size_t index = 2; index < lowering.node().inputs.size(); index += 3) {
    parts.push_back(DequantizedInput(lowering, index));
  }
  return QuantizedOutput(lowering, lowering.Main("Concat", parts), 0, lowering.input(2));
}

// Converts floats that are whole numbers to the type of the quantised value `like`.
Lowering::Outputs AsLevelsLike(Lowering& lowering, ValueId value, ValueId like) {
  const ValueId zero = ZeroOfItsType(lowering, like);
  return std::vector{Quantized(lowering, value, lowering.Scalar(1), zero)};
}

// The quantiser leaves a MaxPool as it is, and feeds it integers.
Lowering::Outputs LowerMaxPool(Lowering& lowering) {
  const Node& node = lowering.node();
  const ValueId x = lowering.input(0);
  const bool channels_last = node.op != "MaxPool";
  if (!channels_last && !lowering.zero_points.contains(x)) {
    return lowering.MainNode("MaxPool", {x}, node.outputs.size()).outputs;
  }
  const ValueId y =
      MainOnImage(lowering, "MaxPool", {CentredLevels(lowering, x, kNoValue)}, channels_last);
  return AsLevelsLike(lowering, y, x);
}

// Integers are padded as floats, since a session remembers earlier frames only in float32.
Lowering::Outputs LowerPad(Lowering& lowering) {
  std::vector<ValueId> inputs = lowering.node().inputs;
  const ValueId x = inputs[0];
  if (!lowering.zero_points.contains(x)) return std::vector{lowering.Main("Pad", inputs)};
  inputs[0] = CentredLevels(lowering, x, kNoValue);
  if (lowering.input(2) != kNoValue) inputs[2] = CentredLevels(lowering, inputs[2], kNoValue);
  return AsLevelsLike(lowering, lowering.Main("Pad", inputs), x);
}

// Weights of a few bits

// Returns the numbers of `bits` bits that the bytes of `packed` hold, low bits first, as floats in
// `rows` rows.
absl::StatusOr<ValueId> UnpackedBits(Lowering& lowering, ValueId packed, int64_t bits,
                                     int64_t rows) {
  const int64_t per_byte = 8 / bits;
  std::vector<float> numbers;
  for (int byte = 0; byte < 256; ++byte) {
    for (int64_t shift = 0; shift < 8; shift += bits) {
      numbers.push_back(static_cast<float>(byte >> shift & ((1 << bits) - 1)));
    }
  }
  GRUVE_ASSIGN_OR_RETURN(Tensor table, Create({256, per_byte}, numbers));
  const ValueId bytes = CastToType(lowering, packed, DataType::kInt64);
  return ReshapedTo(lowering,
                    lowering.Op("Gather", {lowering.graph().AddConstant(std::move(table)), bytes}),
                    {rows, -1});
}

ValueId FirstColumns(Lowering& lowering, ValueId matrix, int64_t count) {
  Graph& graph = lowering.graph();
  return lowering.Op("Slice",
                     {matrix, graph.AddInts({0}), graph.AddInts({count}), graph.AddInts({1})});
}

// Each of the N columns of the matrix is stored as blocks of its K values, and each block has a
// scale and a zero point.
Lowering::Outputs LowerMatMulNBits(Lowering& lowering) {
  const auto depth = lowering.Take<int64_t>("K", 0);
  const auto columns = lowering.Take<int64_t>("N", 0);
  const auto bits = lowering.Take<int64_t>("bits", 4);
  const auto block_size = lowering.Take<int64_t>("block_size", 0);
  // This is the least accuracy that the product may have, which float32 always meets.
  lowering.Take<int64_t>("accuracy_level");
  if (depth < 1 || columns < 1 || block_size < 1) {
    return Malformed("its K, N and block_size must be at least 1");
  }
  if (bits != 2 && bits != 4 && bits != 8) return Unsupported("bits=", bits, " is unsupported");
  if (lowering.Take<int64_t>("weight_prepacked", 0) != 0 || lowering.input(4) != kNoValue) {
    return Unsupported("weight_prepacked and g_idx are unsupported");
  }
  const int64_t blocks = (depth - 1) / block_size + 1;
  ValueId zero_points = lowering.input(3);
  if (zero_points == kNoValue) {
    zero_points = lowering.Scalar(static_cast<float>(1 << (bits - 1)));
  } else {
    const Tensor* given = lowering.graph().ConstantOf(zero_points);
    if (given == nullptr) return Unsupported("its zero points are not a weight of its own graph");
    if (!IsFloating(given->type())) {
      GRUVE_ASSIGN_OR_RETURN(zero_points, UnpackedBits(lowering, zero_points, bits, columns));
      zero_points = FirstColumns(lowering, zero_points, blocks);
    }
    zero_points = ReshapedTo(lowering, zero_points, {columns, blocks, 1});
  }
  GRUVE_ASSIGN_OR_RETURN(ValueId matrix, UnpackedBits(lowering, lowering.input(1), bits, columns));
  matrix = lowering.Op("Sub",
                       {ReshapedTo(lowering, matrix, {columns, blocks, block_size}), zero_points});
  matrix =
      lowering.Op("Mul", {matrix, ReshapedTo(lowering, lowering.input(2), {columns, blocks, 1})});
  matrix = FirstColumns(lowering, ReshapedTo(lowering, matrix, {columns, -1}), depth);
  const ValueId y = lowering.Main("MatMul", {lowering.input(0), lowering.MoveAxis(matrix, 0, 1)});
  return std::vector{lowering.Plus(y, lowering.input(5))};
}

}  // namespace

constexpr std::initializer_list<Lowering::Rule> kQuantizedOperatorRules = {
    {"QuantizeLinear", LowerQuantizeLinear, 2, 3},
    {"com.microsoft.QuantizeLinear", LowerQuantizeLinear, 2, 3},
    {"com.microsoft.DequantizeLinear", LowerDequantizeLinear, 2, 3},
    {"MatMulInteger", LowerMatMulInteger, 2, 4},
    {"ConvInteger", LowerConvInteger, 2, 4},
    {"com.microsoft.MatMulIntegerToFloat", LowerMatMulIntegerToFloat, 4, 7},
    {"com.microsoft.DynamicQuantizeMatMul", LowerDynamicQuantizeMatMul, 3, 5},
    {"com.microsoft.DynamicQuantizeLSTM", LowerDynamicQuantizeLstm, 3, 12},
    {"QLinearMatMul", LowerQLinearMatMul, 8, 8},
    {"QLinearConv", LowerQLinearConv, 8, 9},
    {"com.microsoft.QLinearConv", LowerQLinearConv, 8, 9},
    {"com.microsoft.QGemm", LowerQGemm, 6, 9},
    {"com.microsoft.QLinearAdd", LowerQLinearBinary, 2, 8},
    {"com.microsoft.QLinearMul", LowerQLinearBinary, 2, 8},
    {"com.microsoft.QLinearLeakyRelu", LowerQLinearUnary, 2, 5},
    {"com.microsoft.QLinearSigmoid", LowerQLinearUnary, 2, 5},
    {"com.microsoft.QLinearAveragePool", LowerQLinearUnary, 2, 5},
    {"com.microsoft.QLinearGlobalAveragePool", LowerQLinearUnary, 2, 5},
    {"com.microsoft.QLinearSoftmax", LowerQLinearSoftmax, 2, 5},
    {"com.microsoft.QLinearWhere", LowerQLinearWhere, 9, 9},
    {"com.microsoft.QLinearConcat", LowerQLinearConcat, 5, 1 << 16},
    {"Pad", LowerPad, 1, 4},
    {"MaxPool", LowerMaxPool},
    {"com.microsoft.NhwcMaxPool", LowerMaxPool},
    {"com.microsoft.MatMulNBits", LowerMatMulNBits, 3, 6},
};

}  // namespace gruve
