#include "gruve/rpc/message_census.h"

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// The fullest step has three fields for each of 65,536 rows.
constexpr int64_t kMaxFields = 1 << 19;
// A packed number takes 8 bytes once parsed, and a message over a hundred.
constexpr int kPackedBytesAField = 8;

// False once the message is malformed, or `fields` is past the limit.
bool CountFields(google::protobuf::io::CodedInputStream& input,
                 const google::protobuf::Descriptor& type, int64_t& fields) {
  while (const uint32_t tag = input.ReadTag()) {
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    // No message here has a group, and one could hide any number of fields.
    fields += wire_type == WireFormatLite::WIRETYPE_START_GROUP ? kMaxFields + 1 : 1;
    if (fields > kMaxFields) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    int size = 0;
    if (wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED || field == nullptr) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
    } else if (!input.ReadVarintSizeAsInt(&size)) {
      return false;
    } else if (field->message_type() != nullptr) {
      const auto outer = input.PushLimit(size);
      if (!CountFields(input, *field->message_type(), fields)) return false;
      input.PopLimit(outer);
    } else {
      if (field->is_packable()) fields += size / kPackedBytesAField;
      if (!input.Skip(size)) return false;
    }
  }
  return true;
}

}  // namespace

absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const google::protobuf::Descriptor& type) {
  google::protobuf::io::CodedInputStream input(&bytes);
  int64_t fields = 0;
  CountFields(input, type, fields);
  if (fields <= kMaxFields) return absl::OkStatus();
  return TooLarge("the request has more than the limit of ", kMaxFields, " fields");
}

std::optional<std::string> WithoutLongFields(google::protobuf::io::ZeroCopyInputStream& bytes) {
  constexpr int kMaxField = 1024;
  constexpr int kMaxKeptFields = 64;
  std::string kept;
  google::protobuf::io::StringOutputStream sink(&kept);
  google::protobuf::io::CodedOutputStream output(&sink);
  google::protobuf::io::CodedInputStream input(&bytes);
  for (int fields = 0; const uint32_t tag = input.ReadTag(); ++fields) {
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    if (fields == kMaxKeptFields || wire_type == WireFormatLite::WIRETYPE_START_GROUP)
      return std::nullopt;
    int size = 0;
    std::string field;
    if (wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&input, tag, &output)) return std::nullopt;
    } else if (!input.ReadVarintSizeAsInt(&size) ||
               !(size > kMaxField ? input.Skip(size) : input.ReadString(&field, size))) {
      return std::nullopt;
    } else if (size <= kMaxField) {
      WireFormatLite::WriteBytes(WireFormatLite::GetTagFieldNumber(tag), field, &output);
    }
  }
  output.Trim();
  return kept;
}

}  // namespace gruve
