#include "gruve/api/open_inference/parameters.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "gruve/tensor/status.h"

namespace gruve::open_inference {
namespace {

using inference::InferParameter;

// These are ignored: scheduling hints, and HTTP parameters that some clients also send by gRPC.
constexpr std::array<std::string_view, 6> kIgnoredParameters = {
    "priority",    "timeout",          "triton_enable_empty_final_response",
    "binary_data", "binary_data_size", "binary_data_output"};

absl::Status CheckIgnorable(const std::string& name, const InferParameter& value) {
  if (std::ranges::count(kIgnoredParameters, name) > 0) return absl::OkStatus();
  const std::string parameter = "parameter " + Quoted(name) + " is not supported";
  if (name.starts_with("shared_memory_")) {
    return Unsupported(parameter, ": gruve uses no shared memory, so send tensors in the messages");
  }
  if (name == "classification") {
    if (value.has_int64_param() && value.int64_param() == 0) return absl::OkStatus();
    return Unsupported(parameter, ": ask for the output itself, and rank it in the client");
  }
  return Unsupported(parameter,
                     "; a request takes sequence_id, sequence_start, sequence_end, "
                     "sequence_position, priority and timeout");
}

template <typename Tensors>
absl::Status CheckTensorParameters(const char* kind, const Tensors& tensors) {
  for (const auto& tensor : tensors) {
    for (const auto& [name, value] : tensor.parameters()) {
      const absl::Status status = CheckIgnorable(name, value);
      if (!status.ok()) return Within(kind + Quoted(tensor.name()), status);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadSequenceId(const InferParameter& value) {
  if (value.has_string_param()) return value.string_param();
  if (!value.has_int64_param() && !value.has_uint64_param()) {
    return Invalid(
        "parameter \"sequence_id\" has the wrong type, expected int64, uint64 or string");
  }
  // Triton's ids are unsigned, and its C++ client sends the upper half as negative numbers.
  const uint64_t number =
      value.has_int64_param() ? static_cast<uint64_t>(value.int64_param()) : value.uint64_param();
  return number == 0 ? std::string() : absl::StrCat(number);
}

absl::StatusOr<uint64_t> ReadPosition(const InferParameter& value) {
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return Invalid("parameter \"sequence_position\" must be an integer of 0 or more");
}

absl::StatusOr<bool> ReadFlag(const std::string& name, const InferParameter& value) {
  if (value.has_bool_param()) return value.bool_param();
  return Invalid("parameter ", Quoted(name), " has the wrong type, expected bool");
}

}  // namespace

absl::StatusOr<SequenceParameters> ReadParameters(const inference::ModelInferRequest& request) {
  SequenceParameters sequence;
  for (const auto& [name, value] : request.parameters()) {
    if (name == "sequence_id") {
      GRUVE_ASSIGN_OR_RETURN(sequence.id, ReadSequenceId(value));
    } else if (name == "sequence_start") {
      GRUVE_ASSIGN_OR_RETURN(sequence.start, ReadFlag(name, value));
    } else if (name == "sequence_end") {
      GRUVE_ASSIGN_OR_RETURN(sequence.end, ReadFlag(name, value));
    } else if (name == "sequence_position") {
      GRUVE_ASSIGN_OR_RETURN(sequence.position, ReadPosition(value));
    } else {
      GRUVE_RETURN_IF_ERROR(CheckIgnorable(name, value));
    }
  }
  if (sequence.id.empty() && (sequence.start || sequence.end || sequence.position)) {
    const char* name = sequence.start ? "start" : sequence.end ? "end" : "position";
    return Invalid("the request has sequence_", name,
                   ", but its sequence_id is missing, 0 or empty");
  }
  GRUVE_RETURN_IF_ERROR(CheckTensorParameters("input ", request.inputs()));
  GRUVE_RETURN_IF_ERROR(CheckTensorParameters("output ", request.outputs()));
  return sequence;
}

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
