// Bounds the cost of parsing a request, by reading its wire format first.

#ifndef GRUVE_TRANSPORT_GRPC_FIELD_LIMITS_H_
#define GRUVE_TRANSPORT_GRPC_FIELD_LIMITS_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/zero_copy_stream.h"

namespace gruve {

// Refuses a message of very many small fields, which parsing would inflate forty times. It
// allocates nothing, and leaves a malformed message for the parser to refuse.
absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const google::protobuf::Descriptor& type);

// Returns the message without its long fields, which are skipped. Returns nothing if it is
// malformed, or would still be long.
std::optional<std::string> WithoutLongFields(google::protobuf::io::ZeroCopyInputStream& bytes);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_FIELD_LIMITS_H_
