#include "gruve/tensor/data_type.h"

namespace gruve {
namespace {

struct TypeInfo {
  const char* name;
  bool floating;
};

// In the order of DataType.
constexpr TypeInfo kTypeInfo[] = {
    {"float32", true}, {"int64", false},   {"int32", false},  {"bool", false},  {"float64", true},
    {"float16", true}, {"bfloat16", true}, {"int8", false},   {"int16", false}, {"uint8", false},
    {"uint16", false}, {"uint32", false},  {"uint64", false},
};

}  // namespace

const char* TypeName(DataType type) { return kTypeInfo[static_cast<int>(type)].name; }

bool IsFloating(DataType type) { return kTypeInfo[static_cast<int>(type)].floating; }

}  // namespace gruve
