#include "mutate_message.h"

#include <cstring>
#include <limits>
#include <vector>

#include "google/protobuf/descriptor.h"

namespace gruve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Reflection;

// One value of a field. `index` is -1 if the field is not repeated.
struct FieldPlace {
  google::protobuf::Message& message;
  const FieldDescriptor* field;
  int index;
};

template <typename Get, typename GetAt, typename Set, typename Add, typename SetAt, typename Change>
void ChangeValue(const FieldPlace& place, Get get, GetAt get_at, Set set, Add add, SetAt set_at,
                 const Change& change) {
  const auto& [message, field, index] = place;
  const Reflection& access = *message.GetReflection();
  if (index < 0) return (access.*set)(&message, field, change((access.*get)(message, field)));
  if (index == access.FieldSize(message, field)) (access.*add)(&message, field, {});
  (access.*set_at)(&message, field, index, change((access.*get_at)(message, field, index)));
}

#define GRUVE_CHANGE_VALUE(Type, change)                                                      \
  ChangeValue(place, &Reflection::Get##Type, &Reflection::GetRepeated##Type,                  \
              &Reflection::Set##Type, &Reflection::Add##Type, &Reflection::SetRepeated##Type, \
              change)

float EdgeFloat(FuzzRandom& random) {
  using Limits = std::numeric_limits<float>;
  constexpr float kEdges[] = {0,
                              -1,
                              1e-9F,
                              500,
                              Limits::max(),
                              Limits::denorm_min(),
                              Limits::infinity(),
                              Limits::quiet_NaN()};
  return AnyOf(kEdges, random);
}

std::string MutatedText(std::string text, FuzzRandom& random) {
  constexpr const char* kWords[] = {"",
                                    "1",
                                    "2",
                                    "3",
                                    "-1",
                                    "digits",
                                    "six",
                                    "text",
                                    "signal",
                                    "broken",
                                    "six/sequence",
                                    "x",
                                    "h0",
                                    "lengths",
                                    "pixels",
                                    "y",
                                    "hn",
                                    "FP32",
                                    "INT64",
                                    "INT32",
                                    "BOOL",
                                    "sequence_id",
                                    "sequence_start",
                                    "sequence_end",
                                    "classification",
                                    "shared_memory_region"};
  if (random() % 16 == 0) return std::string(random() % 300, 'a');
  if (random() % 4 != 0) return AnyOf(kWords, random);
  MutateBytes(text, random);
  return text;
}

// Mostly in ways that a matching change of shape, or none, leaves valid.
std::string MutatedData(std::string data, FuzzRandom& random) {
  const float edge = EdgeFloat(random);
  switch (random() % 6) {
    case 0:
      return "";
    case 1:
      return data + data;
    case 2:
      return data.substr(0, data.size() / 2);
    case 3:
      MutateBytes(data, random);
      return data;
    default:
      if (data.size() >= 4) std::memcpy(&data[random() % (data.size() / 4) * 4], &edge, 4);
      return data;
  }
}

void MutateValue(const FieldPlace& place, FuzzRandom& random) {
  const auto number = [&](auto value) {
    return static_cast<decltype(value)>(MutateNumber(static_cast<int64_t>(value), random));
  };
  const auto real = [&](auto /*value*/) { return EdgeFloat(random); };
  const auto text = [&](std::string value) {
    const bool is_data = place.field->type() == FieldDescriptor::TYPE_BYTES;
    return (is_data ? MutatedData : MutatedText)(std::move(value), random);
  };
  switch (place.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return GRUVE_CHANGE_VALUE(Int32, number);
    case FieldDescriptor::CPPTYPE_INT64:
      return GRUVE_CHANGE_VALUE(Int64, number);
    case FieldDescriptor::CPPTYPE_UINT32:
      return GRUVE_CHANGE_VALUE(UInt32, number);
    case FieldDescriptor::CPPTYPE_UINT64:
      return GRUVE_CHANGE_VALUE(UInt64, number);
    case FieldDescriptor::CPPTYPE_ENUM:
      return GRUVE_CHANGE_VALUE(EnumValue, number);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return GRUVE_CHANGE_VALUE(Float, real);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return GRUVE_CHANGE_VALUE(Double, real);
    case FieldDescriptor::CPPTYPE_BOOL:
      return GRUVE_CHANGE_VALUE(Bool, [](bool value) { return !value; });
    case FieldDescriptor::CPPTYPE_STRING:
      return GRUVE_CHANGE_VALUE(String, text);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
  const auto& [message, field, index] = place;
  const Reflection& access = *message.GetReflection();
  if (index < 0) return MutateMessage(*access.MutableMessage(&message, field), random);
  if (index == access.FieldSize(message, field)) {
    google::protobuf::Message& added = *access.AddMessage(&message, field);
    if (index > 0) added.CopyFrom(access.GetRepeatedMessage(message, field, random() % index));
  }
  MutateMessage(*access.MutableRepeatedMessage(&message, field, index), random);
}

#undef GRUVE_CHANGE_VALUE

}  // namespace

void MutateMessage(google::protobuf::Message& message, FuzzRandom& random) {
  const Reflection& access = *message.GetReflection();
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  // Those that are set are twice as likely.
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (int index = 0; index < type.field_count(); ++index) fields.push_back(type.field(index));
  if (fields.empty()) return;

  const FieldDescriptor* field = AnyOf(fields, random);
  if (random() % 12 == 0) return access.ClearField(&message, field);
  if (!field->is_repeated()) return MutateValue({message, field, -1}, random);
  const int size = access.FieldSize(message, field);
  const int index = size == 0 || random() % 6 == 0 ? size : static_cast<int>(random() % size);
  if (index == size || random() % 6 != 0) return MutateValue({message, field, index}, random);
  access.SwapElements(&message, field, index, size - 1);
  access.RemoveLast(&message, field);
}

}  // namespace gruve
