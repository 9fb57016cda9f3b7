#ifndef GRUVE_RPC_MESSAGE_CENSUS_H_
#define GRUVE_RPC_MESSAGE_CENSUS_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/zero_copy_stream.h"

namespace gruve {

// Refuses a serialised message of very many small fields, which parsing would inflate forty times.
// It allocates nothing, and leaves it to the parser to refuse one that is malformed.
absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const google::protobuf::Descriptor& type);

// A serialised message without its long fields, which are not read. Nothing if it is malformed, or
// would still be long.
std::optional<std::string> WithoutLongFields(google::protobuf::io::ZeroCopyInputStream& bytes);

}  // namespace gruve

#endif  // GRUVE_RPC_MESSAGE_CENSUS_H_
