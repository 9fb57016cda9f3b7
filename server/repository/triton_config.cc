#include "gruve/repository/triton_config.h"

#include <array>
#include <set>
#include <string>

#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "gruve/log/log.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

struct UnappliedSetting {
  // A field's name, which occurs nowhere else in Triton's schema.
  const char* field;
  const char* warning;
};

constexpr std::array<UnappliedSetting, 6> kUnappliedSettings = {{
    {"specific", "version_policy is not applied: the highest version is served"},
    {"all", "version_policy is not applied: only the highest version is served"},
    {"default_model_filename", "default_model_filename is not applied: the file is model.EXT"},
    {"data_file", "initial_state is not applied: state starts at zero, unless a request gives it"},
    {"control_input", "control_input is not applied: the client must send such inputs"},
    {"reshape", "reshape is not applied: tensors have the shapes of the model's file"},
}};

// Leaves out comments and strings.
std::set<std::string> IdentifiersOf(const std::string& text) {
  namespace io = google::protobuf::io;
  class IgnoreErrors final : public io::ErrorCollector {
    void AddError(int /*line*/, io::ColumnNumber /*column*/, const std::string& /*why*/) override {}
  } errors;
  io::ArrayInputStream bytes(text.data(), static_cast<int>(text.size()));
  io::Tokenizer tokens(&bytes, &errors);
  tokens.set_comment_style(io::Tokenizer::SH_COMMENT_STYLE);
  std::set<std::string> found;
  while (tokens.Next()) {
    if (tokens.current().type == io::Tokenizer::TYPE_IDENTIFIER) {
      found.insert(tokens.current().text);
    }
  }
  return found;
}

}  // namespace

void WarnOfTritonConfig(const std::filesystem::path& folder, bool has_model) {
  constexpr int64_t kMostBytes = 1 << 20;
  const std::filesystem::path file = folder / "config.pbtxt";
  if (std::error_code error; !std::filesystem::is_regular_file(file, error)) return;
  const std::string name = folder.filename().string();
  const auto warn = [&](const char* warning) {
    LogWarning(absl::StrCat(Quoted(file.string()), ": ", warning), {{"model", name}});
  };
  if (!has_model) return warn("this model is not served, since it has no VERSION/model.onnx");
  const std::set<std::string> fields = IdentifiersOf(ReadFile(file, kMostBytes).value_or(""));
  for (const auto& [field, warning] : kUnappliedSettings) {
    if (fields.contains(field)) warn(warning);
  }
}

}  // namespace gruve
