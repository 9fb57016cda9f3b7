// Changes one field of a parsed model, found by reflection.

#include <algorithm>
#include <cstring>
#include <vector>

#include "mutate.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// A field that is set, or one element of a repeated field.
struct ProtoSlot {
  Message* message;
  const FieldDescriptor* field;
  int index;
};

void ListSlots(Message& message, std::vector<ProtoSlot>& slots) {
  // Keeps long lists of weights from taking every turn.
  constexpr int kMaxNumbers = 8;
  const auto* reflection = message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->name() == "doc_string" || field->name() == "value_info") continue;
    const bool nests = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    const int count = field->is_repeated() ? reflection->FieldSize(message, field) : 1;
    for (int index = 0; index < (nests ? count : std::min(count, kMaxNumbers)); ++index) {
      slots.push_back({&message, field, index});
      if (!nests) continue;
      ListSlots(field->is_repeated() ? *reflection->MutableRepeatedMessage(&message, field, index)
                                     : *reflection->MutableMessage(&message, field),
                slots);
    }
  }
}

std::string StringIn(const ProtoSlot& slot) {
  const auto& [message, field, index] = slot;
  return field->is_repeated() ? message->GetReflection()->GetRepeatedString(*message, field, index)
                              : message->GetReflection()->GetString(*message, field);
}

// Taking the value of another field of its kind rewires a node, or changes its operator.
std::string MutatedString(const ProtoSlot& slot, std::vector<ProtoSlot> slots, FuzzRandom& random) {
  std::string text = StringIn(slot);
  int64_t number = 0;
  if (slot.field->name() == "raw_data" && text.size() >= sizeof number) {
    char* place = text.data() + random() % (text.size() / sizeof number) * sizeof number;
    std::memcpy(&number, place, sizeof number);
    number = MutateNumber(number, random);
    std::memcpy(place, &number, sizeof number);
  } else if (random() % 4 == 0) {
    MutateBytes(text, random);
  } else {
    std::erase_if(slots, [&](const ProtoSlot& other) { return other.field != slot.field; });
    text = StringIn(AnyOf(slots, random));
  }
  return text;
}

void MutateSlot(const std::vector<ProtoSlot>& slots, FuzzRandom& random) {
  const ProtoSlot& slot = AnyOf(slots, random);
  const auto& [message, field, index] = slot;
  const auto* reflection = message->GetReflection();
  const bool repeats = field->is_repeated();
  const auto type = field->cpp_type();
  if (type == FieldDescriptor::CPPTYPE_INT64 && repeats && random() % 4 != 0) {
    const int64_t old = reflection->GetRepeatedInt64(*message, field, index);
    reflection->SetRepeatedInt64(message, field, index, MutateNumber(old, random));
    if (random() % 8 == 0) reflection->AddInt64(message, field, old);
  } else if (type == FieldDescriptor::CPPTYPE_INT64 && !repeats) {
    const int64_t old = reflection->GetInt64(*message, field);
    reflection->SetInt64(message, field, MutateNumber(old, random));
  } else if (type == FieldDescriptor::CPPTYPE_INT32 && !repeats) {
    reflection->SetInt32(message, field, static_cast<int32_t>(random() % 18));
  } else if (type == FieldDescriptor::CPPTYPE_FLOAT && !repeats) {
    reflection->SetFloat(message, field, static_cast<float>(MutateNumber(0, random)));
  } else if (type == FieldDescriptor::CPPTYPE_STRING && !repeats) {
    reflection->SetString(message, field, MutatedString(slot, slots, random));
  } else if (type == FieldDescriptor::CPPTYPE_STRING && random() % 8 != 0) {
    reflection->SetRepeatedString(message, field, index, MutatedString(slot, slots, random));
    if (random() % 8 == 0) reflection->AddString(message, field, StringIn(slot));
  } else if (repeats) {
    const int count = reflection->FieldSize(*message, field);
    for (int i = index; i + 1 < count; ++i) reflection->SwapElements(message, field, i, i + 1);
    reflection->RemoveLast(message, field);
  } else {
    reflection->ClearField(message, field);
  }
}

}  // namespace

void MutateOnnx(std::string& bytes, FuzzRandom& random) {
  onnx::ModelProto model;
  std::vector<ProtoSlot> slots;
  if (model.ParseFromString(bytes)) ListSlots(model, slots);
  if (slots.empty()) return MutateBytes(bytes, random);
  MutateSlot(slots, random);
  bytes = model.SerializeAsString();
}

}  // namespace gruve
