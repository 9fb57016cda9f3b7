#include "gruve/open_inference/model_name.h"

#include "absl/strings/numbers.h"
#include "gruve/tensor/status.h"

namespace gruve::open_inference {

absl::StatusOr<ModelName> ModelName::Parse(std::string_view name, std::string_view version) {
  constexpr std::string_view kSuffix = "/sequence";
  ModelName parsed{name, name.ends_with(kSuffix)};
  if (parsed.as_sequence) parsed.model.remove_suffix(kSuffix.size());
  // Some of Triton's clients send -1 for the latest.
  if (version.empty() || version == "-1") return parsed;
  if (!absl::SimpleAtoi(Piece(version), &parsed.version.emplace()) || *parsed.version < 0) {
    return Invalid("the version of model ", Quoted(parsed.model), " is ", Quoted(version),
                   ", expected a whole number or nothing");
  }
  return parsed;
}

}  // namespace gruve::open_inference
