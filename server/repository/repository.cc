#include "gruve/repository/repository.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "gruve/import/fingerprint.h"
#include "gruve/import/state_dict.h"
#include "gruve/log/log.h"
#include "gruve/persistence/model_archives.h"
#include "gruve/repository/model_archive.h"
#include "gruve/repository/model_folder.h"
#include "gruve/repository/prepare.h"

namespace gruve {
namespace {

absl::Status CheckModelName(const std::string& name) {
  constexpr size_t kMaxName = 128;
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (name.empty() || name.size() > kMaxName || !std::ranges::all_of(name, is_allowed)) {
    return Invalid("the model's name is ", Quoted(name), ", expected 1 to ", kMaxName,
                   " letters, digits, '.', '_' and '-'");
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedModel> ModelOfWeights(ServedModel served, std::span<const NamedTensor> weights,
                                           ResetForm reset, const LoadOptions& options) {
  GRUVE_ASSIGN_OR_RETURN(Graph graph, GraphOfWeights(weights, reset));
  GRUVE_ASSIGN_OR_RETURN(served.model, Model::Compile(std::move(graph), options.engine));
  served.fingerprint = FingerprintOfWeights(weights, reset);
  if (options.makes_archives && served.model->streamer() != nullptr) {
    GRUVE_ASSIGN_OR_RETURN(served.archive, ArchiveOfWeights(weights, reset));
  }
  return PrepareToServe(std::move(served), "weights");
}

absl::StatusOr<LoadedModel> ModelOfArchive(ServedModel identity, std::string_view archive,
                                           const LoadOptions& options) {
  GRUVE_ASSIGN_OR_RETURN(const auto unpacked, UnpackedArchive::Unpack(archive));
  return unpacked->files().model.empty()
             ? ModelOfWeights(std::move(identity), unpacked->weights(), unpacked->reset(), options)
             : ReadModelCopy(unpacked->files(), std::move(identity), options);
}

}  // namespace

Repository::Repository(const EngineOptions& options) : options_{.engine = options} {}

Repository::~Repository() = default;

void Repository::UseStore(SessionPersister& persister) {
  persister_ = &persister;
  options_.makes_archives = true;
}

absl::Status Repository::LoadFiles(const std::filesystem::path& path) {
  folder_ = std::make_unique<ModelFolder>(path, options_, *this, persister_);
  return folder_->LoadAll();
}

void Repository::PollForChanges() {
  if (folder_ != nullptr) folder_->Poll();
}

absl::Status Repository::Load(const std::string& name) {
  if (folder_ == nullptr) return absl::NotFoundError("there is no folder of models");
  return folder_->Load(name);
}

absl::StatusOr<v1::ModelInfo> Repository::LoadWeights(const std::string& name,
                                                      std::span<const NamedTensor> weights,
                                                      ResetForm reset) {
  GRUVE_RETURN_IF_ERROR(CheckModelName(name));
  const absl::StatusOr<LoadedModel> model =
      ModelOfWeights({.name = name, .counters = CountersFor(name)}, weights, reset, options_);
  if (!model.ok()) return Within("model " + Quoted(name), model.status());
  GRUVE_RETURN_IF_ERROR(Publish({{model->served->version, *model}}, Source::kRpc));
  LogLoaded(*model->info);
  return *model->info;
}

absl::Status Repository::Unload(const std::string& name) {
  GRUVE_RETURN_IF_ERROR(folder_ != nullptr ? folder_->Unload(name)
                                           : Withdraw(name, /*stays_listed=*/false));
  LogInfo("unloaded model " + Quoted(name), {{"model", name}});
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ServedModel>> Repository::FindStored(
    const std::string& name, int64_t version, const std::string& fingerprint) {
  if (auto served = WithFingerprint(name, version, fingerprint)) return served;
  auto on_disk =
      folder_ != nullptr
          ? folder_->FindStored(name, version, fingerprint)
          : absl::FailedPreconditionError(absl::StrCat(
                "no model ", Quoted(name), " has the fingerprint ", Quoted(fingerprint)));
  if (on_disk.ok() || persister_ == nullptr) return on_disk;
  auto archived = LoadFromStore(name, version, fingerprint);
  return archived.ok() && *archived == nullptr ? on_disk : archived;
}

// Returns null if the store has no archive of it.
absl::StatusOr<std::shared_ptr<const ServedModel>> Repository::LoadFromStore(
    const std::string& name, int64_t version, const std::string& fingerprint) {
  const MutexLock lock(archive_mutex_);
  if (auto served = WithFingerprint(name, version, fingerprint)) return served;
  GRUVE_ASSIGN_OR_RETURN(const auto archive, ReadModelArchive(*persister_, name, fingerprint));
  if (!archive) return nullptr;
  const absl::StatusOr<LoadedModel> model = ModelOfArchive(
      {.name = name, .version = version, .counters = CountersFor(name)}, *archive, options_);
  if (!model.ok()) return Within("the state store's copy of model " + Quoted(name), model.status());
  if (model->served->fingerprint != fingerprint) return nullptr;
  KeepForSessions(model->served);
  LogLoadedForStoredSessions(*model->served);
  return model->served;
}

Repository::Counters Repository::counters() const {
  return folder_ != nullptr ? Counters{folder_->loads(), folder_->failures()} : Counters();
}

}  // namespace gruve
