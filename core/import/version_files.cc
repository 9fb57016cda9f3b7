#include "gruve/import/version_files.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gruve/import/import.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

constexpr char kSavedModelName[] = "saved_model.pb";

// Returns whether `entry` of a model's folder has the name of a model file, such as model.onnx.
bool IsModelOfFolder(const fs::path& entry) {
  const std::string leaf = entry.filename().string();
  std::error_code ignored;
  if (leaf == "model.onnx" && fs::is_regular_file(entry / leaf, ignored)) return true;
  const bool has_usual_name = entry.stem() == "model" || leaf == "model.pth.tar" ||
                              leaf == kSavedModelName || KindOfFile(entry) == FileKind::kChain ||
                              leaf == "pytorch_model.bin";
  return has_usual_name && IsModelFile(entry);
}

// `folder` is NAME, or NAME/VERSION if there is a `version`.
void AddVersions(VersionPaths& versions, const fs::path& folder, const std::string& file_name,
                 std::optional<int64_t> version) {
  const auto offer = [&](const fs::path& file) {
    // Triton's layout for a model with data files is a folder in place of the file.
    std::error_code error;
    const bool holds_onnx =
        fs::is_directory(file, error) && KindOfFile(file) != FileKind::kUnreadModel;
    versions[version.value_or(1)].push_back(holds_onnx ? file / "model.onnx" : file);
  };
  // The named file is added even if it is missing, so that a misspelt name is reported and unloads
  // nothing.
  if (version && !file_name.empty()) return offer(folder / file_name);
  std::error_code ignored;
  for (const fs::path& entry : VisibleEntries(folder, ignored)) {
    const std::string leaf = entry.filename().string();
    int64_t number = 0;
    if (file_name.empty() ? IsModelOfFolder(entry) : leaf == file_name) {
      offer(entry);
    } else if (!version && std::ranges::all_of(leaf, absl::ascii_isdigit) &&
               absl::SimpleAtoi(leaf, &number) && fs::is_directory(entry, ignored)) {
      AddVersions(versions, entry, file_name, number);
    } else if (file_name.empty() && fs::exists(entry / kSavedModelName, ignored)) {
      offer(entry / kSavedModelName);
    }
  }
}

}  // namespace

Paths VisibleEntries(const fs::path& folder, std::error_code& error) {
  Paths entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

bool IsModelFile(const fs::path& path) {
  std::error_code error;
  const FileKind kind = KindOfFile(path);
  return kind == FileKind::kUnreadModel ||
         (kind != FileKind::kOther && (fs::is_regular_file(path, error) || error));
}

void AddVersionsInFolder(VersionPaths& versions, const fs::path& folder,
                         const std::string& file_name) {
  AddVersions(versions, folder, file_name, std::nullopt);
}

void DropLeftoverFiles(VersionPaths& versions, const fs::path& folder) {
  FileKind best = FileKind::kOther;
  for (auto& [version, files] : versions) {
    const FileKind kind = KindOfFile(std::ranges::min(files, {}, KindOfFile));
    std::erase_if(files, [&](const fs::path& file) { return KindOfFile(file) != kind; });
    if (kind == FileKind::kUnreadModel) files.resize(1);
    best = std::min(best, kind);
  }
  // A file outside the version folders counts as version 1, unless it is a less preferred kind of
  // file than another version has.
  const auto first = versions.find(1);
  if (first == versions.end() || KindOfFile(first->second[0]) == best) return;
  const fs::path inside = first->second[0].lexically_relative(folder);
  if (!std::ranges::all_of(inside.begin()->string(), absl::ascii_isdigit)) versions.erase(first);
}

}  // namespace gruve
