// Strict parsing of JSON from files that are not trusted.

#ifndef GRUVE_IMPORT_JSON_H_
#define GRUVE_IMPORT_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/status.h"
#include "nlohmann/json.hpp"

namespace gruve {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// Accepts a byte order mark and comments. Fails on a repeated key, or nesting past kMaxJsonDepth.
absl::StatusOr<Json> ParseJson(std::string_view text);

// Like ParseJson, but also accepts the numbers Infinity, -Infinity and NaN, which Python's json
// module writes although JSON has none of them.
absl::StatusOr<Json> ParsePythonJson(std::string_view text);

// Fails if the object `json` has a "version" other than `version`.
absl::Status CheckFormatVersion(const Json& json, int version);

// Reads a whole number from `least` to `most`.
absl::Status ReadCount(const Json& value, int64_t least, int64_t most, int64_t& count);

template <typename Value>
struct Choice {
  const char* name;
  Value value;
};

// Reads a string that must be the name of one of `choices`.
template <typename Value, size_t kCount>
absl::Status ReadChoice(const Json& json, const Choice<Value> (&choices)[kCount], Value& value) {
  std::string names;
  for (size_t index = 0; index < kCount; ++index) {
    value = choices[index].value;
    if (json == choices[index].name) return absl::OkStatus();
    absl::StrAppend(&names,
                    index == 0           ? ""
                    : index + 1 < kCount ? ", "
                                         : " or ",
                    Quoted(choices[index].name));
  }
  return Invalid("it is ", Quoted(json.is_string() ? json.get<std::string>() : json.dump()),
                 ", expected ", names);
}

}  // namespace gruve

#endif  // GRUVE_IMPORT_JSON_H_
