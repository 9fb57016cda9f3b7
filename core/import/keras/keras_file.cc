// The reader of Keras files. A .keras file is a zip archive of config.json, metadata.json and
// model.weights.h5. An .h5 file has the same JSON as an attribute.

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "gruve/import/keras/layer.h"
#include "gruve/import/readers.h"
#include "gruve/io/zip.h"

namespace gruve::keras {
namespace {

absl::StatusOr<Version> ParseVersion(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '.');
  Version version;
  if (parts.size() < 2 || !absl::SimpleAtoi(parts[0], &version.major) ||
      !absl::SimpleAtoi(parts[1], &version.minor) || version.major < 2 || version.major > 3) {
    return Unsupported("its Keras version is ", Quoted(text), ", expected 2 or 3");
  }
  version.has_tf_suffix = text.ends_with("-tf");
  // A suffix may follow the digits, as in "4-tf" and "0rc1".
  const std::string patch = parts.size() > 2 ? parts[2] : "";
  if (!absl::SimpleAtoi(patch.substr(0, patch.find_first_not_of("0123456789")), &version.patch)) {
    version.patch = 0;
  }
  return version;
}

absl::StatusOr<Json> ParseConfig(std::string_view text) {
  constexpr size_t kMaxConfigBytes = 8 << 20;
  if (text.size() > kMaxConfigBytes) {
    return TooLarge("its description has ", text.size(), " bytes, above the limit of ",
                    kMaxConfigBytes);
  }
  return ParsePythonJson(text);
}

absl::StatusOr<Json> ReadJsonEntry(ZipReader& archive, const char* name) {
  GRUVE_ASSIGN_OR_RETURN(const std::string text, archive.Read(name));
  absl::StatusOr<Json> json = ParseConfig(text);
  if (!json.ok()) return Within(name, json.status());
  return json;
}

absl::StatusOr<Graph> ReadArchive(std::string_view bytes) {
  GRUVE_ASSIGN_OR_RETURN(ZipReader archive, ZipReader::Open(bytes));
  GRUVE_ASSIGN_OR_RETURN(Json config, ReadJsonEntry(archive, "config.json"));
  GRUVE_ASSIGN_OR_RETURN(const Json metadata, ReadJsonEntry(archive, "metadata.json"));
  const Json& stated = Member(metadata, "keras_version");
  GRUVE_ASSIGN_OR_RETURN(const Version version,
                         ParseVersion(stated.is_string() ? stated.get<std::string>() : ""));
  GRUVE_ASSIGN_OR_RETURN(Layer model, ParseModel(config));
  GRUVE_ASSIGN_OR_RETURN(const std::string weights, archive.Read("model.weights.h5"));
  GRUVE_ASSIGN_OR_RETURN(const Hdf5Contents file, ReadHdf5(weights, /*allow_zeros=*/nullptr));
  GRUVE_RETURN_IF_ERROR(AssignArchiveWeights(file, version, model));
  return GraphOfModel(model, version);
}

std::string TextIn(const Hdf5Contents& file, const std::string& key) {
  const auto found = file.texts.find(key);
  return found != file.texts.end() && found->second.size() == 1 ? found->second[0] : "";
}

absl::StatusOr<Graph> ReadSingleFile(std::string_view bytes, const ModelConfig& settings) {
  GRUVE_ASSIGN_OR_RETURN(const Hdf5Contents file, ReadHdf5(bytes, &settings.allow_zeros));
  const std::string text = TextIn(file, "@model_config");
  if (text.empty()) {
    return Invalid(
        "it has weights but no layers; load them into the model in Keras, and call "
        "model.save(\"model.keras\")");
  }
  GRUVE_ASSIGN_OR_RETURN(const Version version, ParseVersion(TextIn(file, "@keras_version")));
  GRUVE_ASSIGN_OR_RETURN(Json config, ParseConfig(text));
  GRUVE_ASSIGN_OR_RETURN(Layer model, ParseModel(config));
  GRUVE_RETURN_IF_ERROR(AssignH5Weights(file, version, model));
  return GraphOfModel(model, version);
}

}  // namespace
}  // namespace gruve::keras

namespace gruve {

absl::StatusOr<Graph> ReadKeras(const ModelFile& file) {
  GRUVE_RETURN_IF_ERROR(RefuseResetGate(file.config));
  if (keras::IsHdf5(file.bytes)) return keras::ReadSingleFile(file.bytes, file.config);
  if (!IsZip(file.bytes)) return Invalid("not a Keras file: neither a zip archive nor HDF5");
  GRUVE_RETURN_IF_ERROR(RefuseAllowZeros(file.config));
  return keras::ReadArchive(file.bytes);
}

}  // namespace gruve
