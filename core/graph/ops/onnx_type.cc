#include "gruve/graph/ops/onnx_type.h"

#include <utility>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::pair<int64_t, DataType> kOnnxTypes[] = {
    {1, DataType::kFloat32},   {2, DataType::kUint8},   {3, DataType::kInt8},
    {4, DataType::kUint16},    {5, DataType::kInt16},   {6, DataType::kInt32},
    {7, DataType::kInt64},     {9, DataType::kBool},    {10, DataType::kFloat16},
    {11, DataType::kFloat64},  {12, DataType::kUint32}, {13, DataType::kUint64},
    {16, DataType::kBFloat16},
};

constexpr std::pair<int64_t, const char*> kUnsupportedOnnxTypes[] = {
    {8, "string"},          {14, "complex64"},  {15, "complex128"},     {17, "float8e4m3fn"},
    {18, "float8e4m3fnuz"}, {19, "float8e5m2"}, {20, "float8e5m2fnuz"}, {21, "uint4"},
    {22, "int4"},           {23, "float4e2m1"}, {24, "float8e8m0"},     {25, "uint2"},
    {26, "int2"},
};

}  // namespace

absl::StatusOr<DataType> TypeFromOnnx(int64_t number) {
  for (const auto& [onnx, ours] : kOnnxTypes) {
    if (onnx == number) return ours;
  }
  for (const auto& [onnx, name] : kUnsupportedOnnxTypes) {
    if (onnx == number) return Unsupported("type ", name, " is unsupported");
  }
  return Unsupported("ONNX element type ", number, " is unsupported");
}

int64_t TypeToOnnx(DataType type) {
  for (const auto& [onnx, ours] : kOnnxTypes) {
    if (ours == type) return onnx;
  }
  return 0;
}

}  // namespace gruve
