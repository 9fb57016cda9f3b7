#include "gruve/repository/model_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gruve/import/import.h"
#include "gruve/repository/triton_config.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

// A broken symlink counts as a model file, so that it is reported. A pipe does not, since reading
// it would block.
bool IsModelFile(const fs::path& path) {
  std::error_code error;
  return !FormatOf(path).empty() && (fs::is_regular_file(path, error) || error);
}

// Adds the model's file in `folder`, which is NAME or NAME/VERSION. The file is `file_name` if that
// is not empty, or else model.EXT.
void AddVersionsInFolder(ModelFiles& model, const fs::path& folder, const std::string& file_name,
                         std::optional<int64_t> version) {
  const auto offer = [&](const fs::path& file) {
    VersionFiles& files = model.versions[version.value_or(1)];
    // Triton's layout for a model with data files is a folder in place of the file.
    std::error_code error;
    files.model.push_back(fs::is_directory(file, error) ? file / "model.onnx" : file);
    files.triton_config = model.triton_config;
  };
  // The named file is added even if it is missing, so that a misspelt name is reported and unloads
  // nothing.
  if (version && !file_name.empty()) return offer(folder / file_name);
  std::error_code ignored;
  for (const fs::path& entry : VisibleEntries(folder, ignored)) {
    const std::string leaf = entry.filename().string();
    const bool is_model = (entry.stem() == "model" && IsModelFile(entry)) ||
                          (leaf == "model.onnx" && fs::is_regular_file(entry / leaf, ignored));
    int64_t number = 0;
    if (file_name.empty() ? is_model : leaf == file_name) {
      offer(entry);
    } else if (!version && std::ranges::all_of(leaf, absl::ascii_isdigit) &&
               absl::SimpleAtoi(leaf, &number) && fs::is_directory(entry, ignored)) {
      AddVersionsInFolder(model, entry, file_name, number);
    }
  }
}

VersionPolicy PolicyOf(const triton::VersionPolicy& policy) {
  if (policy.has_latest()) return {.count = policy.latest().num_versions()};
  if (policy.has_all()) return {.count = std::numeric_limits<size_t>::max()};
  if (!policy.has_specific()) return {};
  const auto& listed = policy.specific().versions();
  const std::set<int64_t> versions(listed.begin(), listed.end());
  return {versions.size(), versions};
}

void AddModelFolder(ModelFiles& model, const fs::path& folder) {
  std::string file_name;
  const fs::path file = folder / kTritonConfigName;
  // A broken link counts, or the model would be served without its settings.
  if (std::error_code error; fs::exists(fs::symlink_status(file, error))) {
    model.triton_config = file;
    model.triton_config_stamp = StampOf({file});
    if (const absl::StatusOr<triton::Config> config = ReadTritonConfig(file); config.ok()) {
      model.policy = PolicyOf(config->version_policy());
      file_name = config->default_model_filename();
    } else {
      model.policy = config.status();
    }
  }
  AddVersionsInFolder(model, folder, file_name, std::nullopt);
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

absl::StatusOr<std::map<std::string, ModelFiles>> FindModelFiles(const fs::path& path) {
  std::map<std::string, ModelFiles> models;
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    models[path.stem().string()].versions[1].model.push_back(path);
    return models;
  }
  const Paths entries = VisibleEntries(path, error);
  if (error) {
    return absl::NotFoundError(
        absl::StrCat("cannot read ", Quoted(path.string()), ": ", error.message()));
  }
  for (const fs::path& entry : entries) {
    if (fs::is_directory(entry, error)) {
      AddModelFolder(models[entry.filename().string()], entry);
    } else if (IsModelFile(entry)) {
      models[entry.stem().string()].versions[1].model.push_back(entry);
    }
  }
  std::erase_if(models, [](const auto& named) {
    return named.second.versions.empty() && named.second.triton_config.empty();
  });
  // A PyTorch checkpoint is often left beside its export, and the export is the file to serve.
  const auto is_pickle = [](const fs::path& file) { return FormatOf(file) == "pickle"; };
  for (auto& [name, model] : models) {
    for (auto& [version, files] : model.versions) {
      if (!std::ranges::all_of(files.model, is_pickle)) std::erase_if(files.model, is_pickle);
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
    // Use ctime, since tools such as `cp -p` can set mtime.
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
