#include "gruve/repository/model_archive.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "gruve/io/zip.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr char kArchiveVersion[] = "1";
constexpr char kVersionEntry[] = "version";
constexpr char kWeightsEntry[] = "weights.pb";
constexpr std::string_view kFileEntryPrefix = "files/";

absl::StatusOr<std::shared_ptr<const std::string>> ArchiveOfEntries(std::vector<ZipEntry> entries) {
  entries.insert(entries.begin(), {kVersionEntry, kArchiveVersion});
  GRUVE_ASSIGN_OR_RETURN(std::string archive, ToZip(entries));
  return std::make_shared<const std::string>(std::move(archive));
}

// `files` must be absolute.
std::filesystem::path DeepestFolderOfAll(const Paths& files) {
  std::filesystem::path folder = files[0].parent_path();
  for (const std::filesystem::path& file : files) {
    while (std::ranges::mismatch(folder, file).in1 != folder.end()) folder = folder.parent_path();
  }
  return folder;
}

absl::StatusOr<std::filesystem::path> MakeTemporaryFolder() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "gruve-model-XXXXXX";
  if (!error && mkdtemp(name.data()) != nullptr) return name;
  return absl::UnavailableError("cannot make a folder in TMPDIR or /tmp: " +
                                (error ? error.message() : std::generic_category().message(errno)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const std::string>> ArchiveOfFiles(Paths files) {
  // Ignore errors here. A missing file is reported when it is read.
  std::error_code error;
  for (auto& file : files) file = std::filesystem::absolute(file, error).lexically_normal();
  const std::filesystem::path folder = DeepestFolderOfAll(files);
  std::vector<ZipEntry> entries;
  uintmax_t total_bytes = 0;
  for (const std::filesystem::path& file : files) {
    std::string name = std::string(kFileEntryPrefix) + file.lexically_relative(folder).string();
    if (std::ranges::count(entries, name, &ZipEntry::name) > 0) continue;
    const uintmax_t size = std::filesystem::file_size(file, error);
    total_bytes += error ? 0 : size;
    if (total_bytes > kMaxArchivedBytes) return nullptr;
    GRUVE_ASSIGN_OR_RETURN(std::string bytes, ReadFile(file));
    entries.push_back({std::move(name), std::move(bytes)});
  }
  return ArchiveOfEntries(std::move(entries));
}

absl::StatusOr<std::shared_ptr<const std::string>> ArchiveOfWeights(
    std::span<const NamedTensor> weights, ResetForm reset) {
  v1::LoadModelRequest request;
  request.set_reset_before(reset == ResetForm::kBefore);
  GRUVE_RETURN_IF_ERROR(TensorsToProto(weights, *request.mutable_weights()));
  if (request.ByteSizeLong() > kMaxArchivedBytes) return nullptr;
  return ArchiveOfEntries({{kWeightsEntry, request.SerializeAsString()}});
}

absl::StatusOr<std::unique_ptr<UnpackedArchive>> UnpackedArchive::Unpack(std::string_view archive) {
  GRUVE_ASSIGN_OR_RETURN(ZipReader zip, ZipReader::Open(archive));
  GRUVE_ASSIGN_OR_RETURN(const std::string version, zip.Read(kVersionEntry));
  if (version != kArchiveVersion) {
    return Unsupported("it has format version ", Quoted(version), ", expected ", kArchiveVersion);
  }
  std::unique_ptr<UnpackedArchive> unpacked(new UnpackedArchive());
  for (const std::string& name : zip.names()) {
    GRUVE_ASSIGN_OR_RETURN(const std::string bytes, zip.Read(name));
    if (name == kWeightsEntry) {
      GRUVE_RETURN_IF_ERROR(unpacked->SetWeights(bytes));
    } else if (name.starts_with(kFileEntryPrefix)) {
      GRUVE_RETURN_IF_ERROR(unpacked->AddFile(name.substr(kFileEntryPrefix.size()), bytes));
    }
  }
  return unpacked;
}

UnpackedArchive::~UnpackedArchive() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

absl::Status UnpackedArchive::AddFile(const std::filesystem::path& relative,
                                      std::string_view bytes) {
  if (relative.is_absolute() || std::ranges::count(relative, "..") > 0) {
    return Invalid("its file ", Quoted(relative.string()), " lies outside its folder");
  }
  if (folder_.empty()) {
    GRUVE_ASSIGN_OR_RETURN(folder_, MakeTemporaryFolder());
  }
  const std::filesystem::path file = folder_ / relative;
  // Ignore an error from creating the folders, since WriteFile then fails too.
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  if (const absl::Status written = WriteFile(file, bytes); !written.ok()) {
    return absl::UnavailableError(written.message());
  }
  if (files_.model.empty()) files_.model.push_back(file);
  if (file.filename() == kTritonConfigName) files_.triton_config = file;
  return absl::OkStatus();
}

absl::Status UnpackedArchive::SetWeights(const std::string& message) {
  v1::LoadModelRequest request;
  if (!request.ParseFromString(message)) return Invalid("its weights cannot be parsed");
  reset_ = request.reset_before() ? ResetForm::kBefore : ResetForm::kAfter;
  GRUVE_ASSIGN_OR_RETURN(weights_, TensorsFromProto(request.weights()));
  return absl::OkStatus();
}

}  // namespace gruve
