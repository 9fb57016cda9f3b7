#include "gruve/repository/model_files.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gruve/import/import.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> VisibleEntries(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// A broken link counts, so that it is reported. A pipe, which would block, does not.
bool IsModelFile(const fs::path& path) {
  std::error_code error;
  return !FormatOf(path).empty() && (fs::is_regular_file(path, error) || error);
}

void Offer(ModelFiles& model, int64_t version, const fs::path& file) {
  if (model.files.empty() || version > model.version) model = {version};
  if (version == model.version) model.files.push_back(file);
}

// Offers model.EXT in `folder`, which is NAME or NAME/VERSION.
void OfferFolder(std::map<std::string, ModelFiles>& models, const std::string& name,
                 const fs::path& folder, std::optional<int64_t> version) {
  std::error_code ignored;
  for (const fs::path& entry : VisibleEntries(folder, ignored)) {
    const std::string digits = entry.filename().string();
    int64_t number = 0;
    if (entry.stem() == "model" && IsModelFile(entry)) {
      Offer(models[name], version.value_or(1), entry);
    } else if (!version && std::ranges::all_of(digits, absl::ascii_isdigit) &&
               absl::SimpleAtoi(digits, &number)) {
      OfferFolder(models, name, entry, number);
    }
  }
}

}  // namespace

absl::StatusOr<std::map<std::string, ModelFiles>> FindModelFiles(const fs::path& path) {
  std::map<std::string, ModelFiles> models;
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    Offer(models[path.stem().string()], 1, path);
    return models;
  }
  const std::vector<fs::path> entries = VisibleEntries(path, error);
  if (error) {
    return absl::NotFoundError(
        absl::StrCat("cannot read ", Quoted(path.string()), ": ", error.message()));
  }
  for (const fs::path& entry : entries) {
    if (fs::is_directory(entry, error)) {
      OfferFolder(models, entry.filename().string(), entry, std::nullopt);
    } else if (IsModelFile(entry)) {
      Offer(models[entry.stem().string()], 1, entry);
    }
  }
  // Exporting a checkpoint leaves it beside the result, and it is never the one that is meant.
  for (auto& [name, model] : models) {
    const auto is_pickle = [](const fs::path& file) { return FormatOf(file) == "pickle"; };
    if (!std::ranges::all_of(model.files, is_pickle)) std::erase_if(model.files, is_pickle);
  }
  return models;
}

}  // namespace gruve
