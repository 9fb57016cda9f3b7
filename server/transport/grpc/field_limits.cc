#include "gruve/transport/grpc/field_limits.h"

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using google::protobuf::io::CodedInputStream;

// The largest step has three fields for each of 65,536 rows.
constexpr int64_t kMaxFields = 1 << 19;
// Once parsed, a packed number takes 8 bytes and a message over 100, so packed data counts less.
constexpr int kPackedBytesPerField = 8;

// A field's tag is its number, followed by three bits for one of these.
enum WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kStartGroup = 3, kFixed32 = 5 };

// What follows a tag: a varint, some bytes, or a varint that gives their count and then the bytes.
struct FieldLayout {
  std::optional<uint64_t> varint;
  int bytes = 0;
};

// Reads a field up to its bytes. Returns nothing if it is malformed, or is a group.
std::optional<FieldLayout> ReadFieldLayout(uint32_t tag, CodedInputStream& input) {
  const uint32_t type = tag & 7;
  uint64_t value = 0;
  int size = 0;
  if (type == kVarint && input.ReadVarint64(&value)) return FieldLayout{value};
  if (type == kLengthDelimited && input.ReadVarintSizeAsInt(&size)) return FieldLayout{size, size};
  if (type == kFixed32 || type == kFixed64) return FieldLayout{.bytes = type == kFixed32 ? 4 : 8};
  return std::nullopt;
}

// Returns false once the message turns out to be malformed, or `fields` is past the limit.
bool CountFields(CodedInputStream& input, const google::protobuf::Descriptor& type,
                 int64_t& fields) {
  while (const uint32_t tag = input.ReadTag()) {
    // No message here has a group, and one could hide any number of fields.
    fields += (tag & 7) == kStartGroup ? kMaxFields + 1 : 1;
    const std::optional<FieldLayout> layout = ReadFieldLayout(tag, input);
    if (!layout || fields > kMaxFields) return false;
    const auto* field = (tag & 7) == kLengthDelimited ? type.FindFieldByNumber(tag >> 3) : nullptr;
    if (field != nullptr && field->message_type() != nullptr) {
      const auto outer = input.PushLimit(layout->bytes);
      if (!CountFields(input, *field->message_type(), fields)) return false;
      input.PopLimit(outer);
    } else {
      if (field != nullptr && field->is_packable()) fields += layout->bytes / kPackedBytesPerField;
      if (!input.Skip(layout->bytes)) return false;
    }
  }
  return true;
}

}  // namespace

absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const google::protobuf::Descriptor& type) {
  CodedInputStream input(&bytes);
  int64_t fields = 0;
  CountFields(input, type, fields);
  if (fields <= kMaxFields) return absl::OkStatus();
  return TooLarge("the request has more than the limit of ", kMaxFields, " fields");
}

std::optional<std::string> WithoutLongFields(google::protobuf::io::ZeroCopyInputStream& bytes) {
  constexpr int kMaxFieldBytes = 1024;
  constexpr int kMaxKeptFields = 64;
  std::string kept;
  google::protobuf::io::StringOutputStream sink(&kept);
  google::protobuf::io::CodedOutputStream output(&sink);
  CodedInputStream input(&bytes);
  for (int fields = 0; const uint32_t tag = input.ReadTag(); ++fields) {
    const std::optional<FieldLayout> layout = ReadFieldLayout(tag, input);
    if (!layout || fields == kMaxKeptFields) return std::nullopt;
    const bool is_long = layout->bytes > kMaxFieldBytes;
    std::string data;
    if (!(is_long ? input.Skip(layout->bytes) : input.ReadString(&data, layout->bytes)))
      return std::nullopt;
    if (is_long) continue;
    output.WriteTag(tag);
    if (layout->varint) output.WriteVarint64(*layout->varint);
    output.WriteString(data);
  }
  output.Trim();
  return kept;
}

}  // namespace gruve
