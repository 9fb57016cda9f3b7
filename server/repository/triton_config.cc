#include "gruve/repository/triton_config.h"

#include <algorithm>
#include <utility>

#include "absl/strings/strip.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "gruve/repository/model_files.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class FirstTextError final : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, google::protobuf::io::ColumnNumber /*column*/,
                const std::string& message) override {
    status.Update(Invalid("line ", line + 1, ": ", Quoted(message)));
  }

  absl::Status status;
};

absl::Status CheckOnnxBackend(const triton::Config& config) {
  const auto check = [](const char* field, const std::string& value, const char* onnx) {
    // The server itself reports "gruve", and a client may have saved that.
    if (value.empty() || value == onnx || value == "gruve") return absl::OkStatus();
    return Unsupported(field, " ", Quoted(value), " is not supported; export the model to ONNX, ",
                       "and name ", Quoted(onnx));
  };
  GRUVE_RETURN_IF_ERROR(check("platform", config.platform(), "onnxruntime_onnx"));
  return check("backend", config.backend(), "onnxruntime");
}

absl::Status CheckNoUnappliedField(const triton::Config& config) {
  const auto any_tensor = [&](auto of_input, auto of_output) {
    return std::ranges::any_of(config.input(), of_input) ||
           std::ranges::any_of(config.output(), of_output);
  };
  const std::pair<const char*, bool> fields[] = {
      {"ensemble_scheduling", config.has_ensemble_scheduling()},
      {"runtime", !config.runtime().empty()},
      {"batch_input", !config.batch_input().empty()},
      {"batch_output", !config.batch_output().empty()},
      {"model_operations", !config.model_operations().op_library_filename().empty()},
      {"model_repository_agents", !config.model_repository_agents().agents().empty()},
      {"decoupled", config.model_transaction_policy().decoupled()},
      {"iterative_sequence", config.sequence_batching().iterative_sequence()},
      {"allow_ragged_batch",
       std::ranges::any_of(config.input(), &triton::Input::allow_ragged_batch)},
      {"is_shape_tensor",
       any_tensor(&triton::Input::is_shape_tensor, &triton::Output::is_shape_tensor)},
      {"is_non_linear_format_io", any_tensor(&triton::Input::is_non_linear_format_io,
                                             &triton::Output::is_non_linear_format_io)},
  };
  for (const auto& [field, is_set] : fields) {
    if (is_set) return Unsupported(field, " is not supported, and would change the answers");
  }
  return absl::OkStatus();
}

absl::StatusOr<triton::Config> ParseTritonConfig(const std::string& text) {
  triton::Config config;
  FirstTextError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  // Editors on Windows start a file with a byte order mark.
  if (!parser.ParseFromString(std::string(absl::StripPrefix(text, "\xEF\xBB\xBF")), &config)) {
    error.status.Update(Invalid("it is not in protobuf's text format"));
    return error.status;
  }
  GRUVE_RETURN_IF_ERROR(CheckNoUnappliedField(config));
  GRUVE_RETURN_IF_ERROR(CheckOnnxBackend(config));
  GRUVE_RETURN_IF_ERROR(
      CheckStaysInFolder("default_model_filename", config.default_model_filename()));
  if (config.max_batch_size() < 0) {
    return Invalid("max_batch_size is ", config.max_batch_size(), ", expected 0 or more");
  }
  const triton::VersionPolicy& policy = config.version_policy();
  if ((policy.has_latest() && policy.latest().num_versions() == 0) ||
      (policy.has_specific() && policy.specific().versions().empty())) {
    return Invalid("version_policy selects no version");
  }
  return config;
}

}  // namespace

absl::StatusOr<triton::Config> ReadTritonConfig(const std::filesystem::path& file) {
  constexpr int64_t kMaxConfigBytes = 1 << 20;
  // A pipe would block.
  if (std::error_code error; !std::filesystem::is_regular_file(file, error)) {
    return Invalid(kTritonConfigName, " is not a file, or is a broken link");
  }
  GRUVE_ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxConfigBytes));
  absl::StatusOr<triton::Config> config = ParseTritonConfig(text);
  if (!config.ok()) return Within(kTritonConfigName, config.status());
  return config;
}

absl::Status CheckStaysInFolder(const char* field, const std::string& name) {
  const std::filesystem::path path = name;
  if (path.is_relative() && std::ranges::count(path, "..") == 0) return absl::OkStatus();
  return Invalid(field, " ", Quoted(name), " is outside the model's folder");
}

}  // namespace gruve
