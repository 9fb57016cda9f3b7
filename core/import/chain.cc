#include "gruve/import/chain.h"

#include <algorithm>
#include <filesystem>

#include "gruve/import/json.h"

namespace gruve {
namespace {

absl::StatusOr<ChainEntry> ReadChainEntry(Json json) {
  if (json.is_string()) json = {{"file", json}};
  if (!json.contains("file") || !json["file"].is_string()) {
    return Invalid(R"(expected an object such as {"file": "vad.onnx", "audio": {...}})");
  }
  ChainEntry entry = {.file = json["file"].get<std::string>()};
  if (entry.file.find_first_of(std::string("/\0", 2)) != std::string::npos) {
    return Invalid(R"("file" is )", Quoted(entry.file), ", expected a file beside ",
                   kChainFileName);
  }
  const Json name = json.value("name", Json(std::filesystem::path(entry.file).stem().string()));
  if (!name.is_string() || name.get<std::string>().empty()) {
    return Invalid(R"("name" is )", Quoted(name.dump()), ", expected a name");
  }
  entry.name = name.get<std::string>();
  json.erase("file");
  json.erase("name");
  GRUVE_ASSIGN_OR_RETURN(entry.config, ParseModelConfig(json.dump()));
  return entry;
}

}  // namespace

absl::StatusOr<std::vector<ChainEntry>> ParseChain(std::string_view text) {
  constexpr int kVersion = 1;
  constexpr size_t kMaxModels = 16;
  GRUVE_ASSIGN_OR_RETURN(Json json, ParseJson(text));
  if (!json.is_object()) return Invalid("expected a JSON object");
  GRUVE_RETURN_IF_ERROR(CheckFormatVersion(json, kVersion));
  for (const auto& [key, value] : json.items()) {
    if (key == "version" || key == "models") continue;
    return Invalid("unknown key ", Quoted(key), R"(; expected "version" or "models")");
  }
  const Json& models = json["models"];
  if (!models.is_array() || models.empty() || models.size() > kMaxModels) {
    return Invalid(R"("models": expected a list of 1 to )", kMaxModels, " models");
  }
  std::vector<ChainEntry> entries;
  for (const Json& model : models) {
    absl::StatusOr<ChainEntry> entry = ReadChainEntry(model);
    if (entry.ok() && std::ranges::count(entries, entry->name, &ChainEntry::name) > 0) {
      entry =
          Invalid("an earlier model is named ", Quoted(entry->name), R"( too, so give a "name")");
    }
    if (!entry.ok()) return Within(absl::StrCat("model ", entries.size() + 1), entry.status());
    entries.push_back(*std::move(entry));
  }
  return entries;
}

}  // namespace gruve
