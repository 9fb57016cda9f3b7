#include "gruve/repository/model_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "gruve/import/import.h"
#include "gruve/repository/triton_config.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

VersionPolicy PolicyOf(const triton::VersionPolicy& policy) {
  if (policy.has_latest()) return {.count = policy.latest().num_versions()};
  if (policy.has_all()) return {.count = std::numeric_limits<size_t>::max()};
  if (!policy.has_specific()) return {};
  const auto& listed = policy.specific().versions();
  const std::set<int64_t> versions(listed.begin(), listed.end());
  return {versions.size(), versions};
}

// Returns the name that the folder's config.pbtxt gives the model's file, if any.
std::string ReadFolderConfig(ModelFiles& model, const fs::path& folder) {
  std::string file_name;
  const fs::path file = folder / kTritonConfigName;
  // Treat a broken symlink as an unreadable config.pbtxt. Otherwise the model would be served
  // without its settings.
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
  return file_name;
}

}  // namespace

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
  std::map<std::string, VersionPaths> found;
  for (const fs::path& entry : entries) {
    if (fs::is_directory(entry, error)) {
      const std::string name = entry.filename().string();
      AddVersionsInFolder(found[name], entry, ReadFolderConfig(models[name], entry));
      if (!found[name].empty() || KindOfFile(entry) != FileKind::kUnreadModel) continue;
    }
    if (IsModelFile(entry)) found[entry.stem().string()][1].push_back(entry);
  }
  for (auto& [name, versions] : found) {
    DropLeftoverFiles(versions, path / name);
    ModelFiles& model = models[name];
    for (auto& [version, files] : versions) {
      const bool is_in_folder = *files[0].lexically_relative(path).begin() == name;
      model.versions[version] = {std::move(files), is_in_folder ? model.triton_config : ""};
    }
  }
  std::erase_if(models, [](const auto& named) {
    return named.second.versions.empty() && named.second.triton_config.empty();
  });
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
