#include "gruve/repository/repository.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "gruve/import/bare_weights.h"
#include "gruve/log/log.h"
#include "gruve/repository/fingerprint.h"
#include "gruve/repository/model_folder.h"
#include "gruve/repository/prepare.h"

namespace gruve {
namespace {

absl::Status CheckModelName(const std::string& name) {
  constexpr size_t kLongestName = 128;
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (name.empty() || name.size() > kLongestName || !std::ranges::all_of(name, is_allowed)) {
    return Invalid("the model's name is ", Quoted(name), ", expected 1 to ", kLongestName,
                   " letters, digits, '.', '_' and '-'");
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedModel> ModelOfWeights(ServedModel served, std::span<const NamedTensor> weights,
                                           ResetForm reset, const EngineOptions& options) {
  GRUVE_ASSIGN_OR_RETURN(Graph graph, GraphOfWeights(weights, reset));
  GRUVE_ASSIGN_OR_RETURN(served.model, Model::Compile(std::move(graph), options));
  served.fingerprint = FingerprintOfWeights(weights, reset);
  return PrepareToServe(std::move(served), "weights");
}

}  // namespace

Repository::Repository(const EngineOptions& options) : options_(options) {}

Repository::~Repository() = default;

absl::Status Repository::LoadFiles(const std::filesystem::path& path) {
  folder_ = std::make_unique<ModelFolder>(path, options_, *this);
  return folder_->LoadAll();
}

void Repository::LookForChanges() {
  if (folder_ != nullptr) folder_->Look();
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
    const std::string& name, int64_t version, const std::string& fingerprint) const {
  if (auto served = WithFingerprint(name, version, fingerprint)) return served;
  if (folder_ != nullptr) return folder_->FindStored(name, version, fingerprint);
  return absl::FailedPreconditionError(
      absl::StrCat("no model ", Quoted(name), " has the fingerprint ", Quoted(fingerprint)));
}

Repository::Counters Repository::counters() const {
  return folder_ != nullptr ? Counters{folder_->loads(), folder_->failures()} : Counters();
}

}  // namespace gruve
