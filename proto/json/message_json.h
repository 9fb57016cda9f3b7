// Writes messages as JSON, for the REST API and the command's --json.

#ifndef GRUVE_JSON_MESSAGE_JSON_H_
#define GRUVE_JSON_MESSAGE_JSON_H_

#include <string>
#include <string_view>

#include "google/protobuf/message.h"

namespace gruve {

// Unlike protobuf's own mapping, this writes 64-bit integers as numbers, as KServe's protocol
// needs. Fields keep their names, and are left out only if they can be unset and are. With `field`,
// it writes just that field's value.
std::string MessageToJson(const google::protobuf::Message& message, const std::string& field = "");

// Returns a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string TextToJson(std::string_view text);

}  // namespace gruve

#endif  // GRUVE_JSON_MESSAGE_JSON_H_
