#include "gruve/repository/model_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gruve/import/import.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

// A broken link counts, so that it is reported. A pipe, which would block, does not.
bool IsModelFile(const fs::path& path) {
  std::error_code error;
  return !FormatOf(path).empty() && (fs::is_regular_file(path, error) || error);
}

// Offers model.EXT in `folder`, which is NAME or NAME/VERSION.
void OfferFolder(std::map<std::string, VersionFiles>& models, const std::string& name,
                 const fs::path& folder, std::optional<int64_t> version) {
  std::error_code ignored;
  for (const fs::path& entry : VisibleEntries(folder, ignored)) {
    const std::string leaf = entry.filename().string();
    int64_t number = 0;
    if (entry.stem() == "model" && IsModelFile(entry)) {
      models[name][version.value_or(1)].push_back(entry);
    } else if (leaf == "model.onnx" && fs::is_regular_file(entry / leaf, ignored)) {
      // Triton's layout for a model with data files.
      models[name][version.value_or(1)].push_back(entry / leaf);
    } else if (!version && std::ranges::all_of(leaf, absl::ascii_isdigit) &&
               absl::SimpleAtoi(leaf, &number)) {
      OfferFolder(models, name, entry, number);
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

absl::StatusOr<std::map<std::string, VersionFiles>> FindModelFiles(const fs::path& path) {
  std::map<std::string, VersionFiles> models;
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    models[path.stem().string()][1].push_back(path);
    return models;
  }
  const Paths entries = VisibleEntries(path, error);
  if (error) {
    return absl::NotFoundError(
        absl::StrCat("cannot read ", Quoted(path.string()), ": ", error.message()));
  }
  for (const fs::path& entry : entries) {
    if (fs::is_directory(entry, error)) {
      OfferFolder(models, entry.filename().string(), entry, std::nullopt);
    } else if (IsModelFile(entry)) {
      models[entry.stem().string()][1].push_back(entry);
    }
  }
  // Exporting a checkpoint leaves it beside the result, and it is never the one that is meant.
  const auto is_pickle = [](const fs::path& file) { return FormatOf(file) == "pickle"; };
  for (auto& [name, versions] : models) {
    for (auto& [version, files] : versions) {
      if (!std::ranges::all_of(files, is_pickle)) std::erase_if(files, is_pickle);
    }
  }
  return models;
}

std::string StampOf(const Paths& files) {
  std::string stamp;
  for (const fs::path& file : files) {
    absl::StrAppend(&stamp, file.native(), "\n");
    struct stat facts {};
    if (stat(file.c_str(), &facts) != 0) continue;
    // Unlike the time of modification, the time of change cannot be set, as `cp -p` does.
    absl::StrAppend(&stamp, facts.st_dev, " ", facts.st_ino, " ", facts.st_size, " ",
                    facts.st_ctim.tv_sec, " ", facts.st_ctim.tv_nsec, " ", facts.st_mtim.tv_sec,
                    " ", facts.st_mtim.tv_nsec, "\n");
  }
  return stamp;
}

bool AnyChangedSince(const Paths& files, std::chrono::system_clock::time_point time) {
  // The kernel stamps files with a clock that runs up to a tick behind.
  constexpr std::chrono::milliseconds kTick{10};
  return std::ranges::any_of(files, [&](const fs::path& file) {
    struct stat facts {};
    return stat(file.c_str(), &facts) == 0 &&
           std::chrono::seconds(facts.st_ctim.tv_sec) +
                   std::chrono::nanoseconds(facts.st_ctim.tv_nsec) + kTick >=
               time.time_since_epoch();
  });
}

}  // namespace gruve
