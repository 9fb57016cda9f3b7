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

constexpr char kSavedModelName[] = "saved_model.pb";

// A broken symlink counts as a model file, so that it is reported. A pipe does not, since reading
// it would block. Some formats that are not read are folders.
bool IsModelFile(const fs::path& path) {
  std::error_code error;
  const FileKind kind = KindOfFile(path);
  return kind == FileKind::kUnreadModel ||
         (kind != FileKind::kOther && (fs::is_regular_file(path, error) || error));
}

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

// Adds the model's file in `folder`, which is NAME or NAME/VERSION. The file is `file_name` if that
// is not empty, or else model.EXT.
void AddVersionsInFolder(ModelFiles& model, const fs::path& folder, const std::string& file_name,
                         std::optional<int64_t> version) {
  const auto offer = [&](const fs::path& file) {
    VersionFiles& files = model.versions[version.value_or(1)];
    // Triton's layout for a model with data files is a folder in place of the file.
    std::error_code error;
    const bool holds_onnx =
        fs::is_directory(file, error) && KindOfFile(file) != FileKind::kUnreadModel;
    files.model.push_back(holds_onnx ? file / "model.onnx" : file);
    files.triton_config = model.triton_config;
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
      AddVersionsInFolder(model, entry, file_name, number);
    } else if (file_name.empty() && fs::exists(entry / kSavedModelName, ignored)) {
      offer(entry / kSavedModelName);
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
  AddVersionsInFolder(model, folder, file_name, std::nullopt);
}

// A checkpoint or a converted copy is often left beside the model's file. This drops each file that
// has one of a preferred kind in its version. `root` is the folder of all the models.
void DropLeftoverFiles(ModelFiles& model, const fs::path& root, const std::string& name) {
  FileKind best = FileKind::kOther;
  for (auto& [version, files] : model.versions) {
    const FileKind kind = KindOfFile(std::ranges::min(files.model, {}, KindOfFile));
    std::erase_if(files.model, [&](const fs::path& file) { return KindOfFile(file) != kind; });
    if (kind == FileKind::kUnreadModel) files.model.resize(1);
    best = std::min(best, kind);
  }
  // A file outside the version folders counts as version 1, unless it is a less preferred kind of
  // file than another version has.
  const auto first = model.versions.find(1);
  if (first == model.versions.end() || KindOfFile(first->second.model[0]) == best) return;
  const fs::path inside = first->second.model[0].lexically_relative(root / name);
  if (!std::ranges::all_of(inside.begin()->string(), absl::ascii_isdigit)) {
    model.versions.erase(first);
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
      ModelFiles& model = models[entry.filename().string()];
      AddModelFolder(model, entry);
      if (!model.versions.empty() || KindOfFile(entry) != FileKind::kUnreadModel) continue;
    }
    if (IsModelFile(entry)) models[entry.stem().string()].versions[1].model.push_back(entry);
  }
  std::erase_if(models, [](const auto& named) {
    return named.second.versions.empty() && named.second.triton_config.empty();
  });
  for (auto& [name, model] : models) DropLeftoverFiles(model, path, name);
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
