// Strict parsing of JSON from files that are not trusted.

#ifndef GRUVE_IMPORT_JSON_H_
#define GRUVE_IMPORT_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace gruve {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// Accepts a byte order mark and comments. Fails on a repeated key, or nesting past kMaxJsonDepth.
absl::StatusOr<Json> ParseJson(std::string_view text);

// Like ParseJson, but also accepts the numbers Infinity, -Infinity and NaN, which Python's json
// module writes although JSON has none of them.
absl::StatusOr<Json> ParsePythonJson(std::string_view text);

}  // namespace gruve

#endif  // GRUVE_IMPORT_JSON_H_
