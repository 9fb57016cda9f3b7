#include "gruve/import/fingerprint.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <memory>

#include "absl/strings/str_join.h"
#include "gruve/import/json.h"
#include "gruve/import/model_config.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"
#include "xxhash.h"

namespace gruve {
namespace {

std::string HexDigits(uint64_t hash) { return absl::StrCat(absl::Hex(hash, absl::kZeroPad16)); }

std::string HashOfBytes(std::string_view bytes) {
  return HexDigits(XXH3_64bits(bytes.data(), bytes.size()));
}

// Returns model.json in canonical form: with sorted keys, and without spaces, comments or the
// format's version.
absl::StatusOr<std::string> SettingsOf(const std::filesystem::path& file) {
  const std::filesystem::path config = ModelConfigPathFor(file);
  if (config.empty()) return "{}";
  GRUVE_ASSIGN_OR_RETURN(const std::string text, ReadFile(config));
  GRUVE_ASSIGN_OR_RETURN(Json json, ParseJson(text));
  if (json.is_object() && json.contains("version") && json["version"] == 1) json.erase("version");
  // Adding these keys changes no state, so it must not strand stored sessions.
  if (json.is_object()) json.erase("columns");
  if (json.is_object()) json.erase("allow_zeros");
  if (json.contains("audio") && json["audio"] == false) json.erase("audio");
  if (json.contains("reset_gate") && json["reset_gate"] == "before") json.erase("reset_gate");
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace

absl::StatusOr<std::string> HashOfFile(const std::filesystem::path& path,
                                       std::span<const ByteRange> as_zeros) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  std::ifstream file;
  // A pipe would block.
  if (std::error_code error; std::filesystem::is_regular_file(path, error)) {
    file.open(path, std::ios::binary);
  }
  std::string block(1 << 16, '\0');
  for (int64_t begin = 0; file.is_open() && file.good(); begin += file.gcount()) {
    file.read(block.data(), std::ssize(block));
    const int64_t end = begin + file.gcount();
    for (; !as_zeros.empty() && as_zeros[0].begin < end; as_zeros = as_zeros.subspan(1)) {
      std::fill(block.begin() + (std::max(as_zeros[0].begin, begin) - begin),
                block.begin() + (std::min(as_zeros[0].end, end) - begin), '\0');
      if (as_zeros[0].end > end) break;
    }
    XXH3_64bits_update(state.get(), block.data(), file.gcount());
  }
  if (!file.eof()) return absl::UnavailableError("cannot read " + Quoted(path.native()));
  return HexDigits(XXH3_64bits_digest(state.get()));
}

absl::StatusOr<std::string> FingerprintOfFiles(const std::filesystem::path& file,
                                               Paths data_files) {
  std::ranges::sort(data_files);
  data_files.insert(data_files.begin(), file);
  std::string parts;
  for (const std::filesystem::path& part : data_files) {
    GRUVE_ASSIGN_OR_RETURN(const std::string hash, HashOfFile(part));
    parts += hash;
  }
  GRUVE_ASSIGN_OR_RETURN(const std::string settings, SettingsOf(file));
  return HashOfBytes(parts + settings);
}

std::string FingerprintOfWeights(std::span<const NamedTensor> weights, ResetForm reset) {
  std::map<std::string, const Tensor*> by_name;
  for (const auto& [name, tensor] : weights) by_name[name] = &tensor;
  std::string parts = reset == ResetForm::kBefore ? "before" : "after";
  for (const auto& [name, tensor] : by_name) {
    absl::StrAppend(&parts, " ", name, " ", TypeName(tensor->type()), " ",
                    absl::StrJoin(tensor->shape(), ","), " ", HashOfBytes(tensor->bytes()));
  }
  return HashOfBytes(parts);
}

}  // namespace gruve
