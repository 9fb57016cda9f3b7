#include "gruve/model/model_of_file.h"

#include "gruve/import/fingerprint.h"
#include "gruve/import/version_files.h"

namespace gruve {
namespace {

namespace fs = std::filesystem;

// Sets the name and the version, and returns the file.
absl::StatusOr<fs::path> FindFile(const fs::path& path, ModelOfFile& model) {
  std::error_code error;
  // A pipe would block. A file that is missing gets its reason from the read.
  if (fs::is_other(path, error)) return Invalid(Quoted(path.string()), " is not a regular file");
  if (!fs::is_directory(path, error) || KindOfFile(path) == FileKind::kUnreadModel) {
    model.name = path.stem().string();
    return path;
  }
  if (fs::exists(path / kTritonConfigName, error)) {
    return Unsupported(Quoted(path.string()), " has a ", kTritonConfigName,
                       ", which only a server reads; name the model's file instead");
  }
  VersionPaths versions;
  AddVersionsInFolder(versions, path, /*file_name=*/"");
  DropLeftoverFiles(versions, path);
  if (versions.empty()) {
    return absl::NotFoundError(
        absl::StrCat("the folder ", Quoted(path.string()),
                     " has no model.onnx, chain.json or the like; name the model's file instead"));
  }
  const auto& [version, files] = *versions.begin();
  if (files.size() > 1) {
    return Invalid("the folder has both ", Quoted(files[0].string()), " and ",
                   Quoted(files[1].string()), "; name one of them");
  }
  model.name = (fs::absolute(path, error) / "").lexically_normal().parent_path().filename();
  model.version = version;
  return files[0];
}

}  // namespace

absl::StatusOr<ModelOfFile> ModelOfFile::Load(const fs::path& path,
                                              const LocalModelOptions& options) {
  ModelOfFile model;
  GRUVE_ASSIGN_OR_RETURN(const fs::path file, FindFile(path, model));
  if (!options.name.empty()) model.name = options.name;
  model.format = FormatOf(file);
  Paths data_files;
  GRUVE_ASSIGN_OR_RETURN(model.compiled,
                         ImportForms(file, {options.engine, options.precision}, &data_files));
  GRUVE_ASSIGN_OR_RETURN(model.fingerprint, FingerprintOfFiles(file, data_files));
  return model;
}

}  // namespace gruve
