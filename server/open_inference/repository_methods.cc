#include <set>

#include "gruve/open_inference/methods.h"
#include "gruve/open_inference/model_name.h"
#include "gruve/server/handlers.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {
namespace {

absl::Status CheckRepositoryName(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  return Unsupported("repository_name is ", Quoted(name), ", expected nothing: there is only one");
}

absl::StatusOr<inference::RepositoryIndexResponse> AnswerIndex(
    const Repository& models, const inference::RepositoryIndexRequest& request) {
  GRUVE_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  inference::RepositoryIndexResponse response;
  for (const ModelState& state : models.Index()) {
    if (request.ready() && !state.ready) continue;
    std::set<int64_t> versions = {state.version};
    for (const auto& [version, model] : models.Versions(state.name)) versions.insert(version);
    for (const int64_t version : versions) {
      auto& entry = *response.add_models();
      entry.set_name(state.name);
      entry.set_version(absl::StrCat(version));
      entry.set_state(state.ready ? "READY" : "UNAVAILABLE");
      entry.set_reason(state.reason);
    }
  }
  return response;
}

absl::StatusOr<inference::RepositoryModelLoadResponse> AnswerLoad(
    Repository& models, const inference::RepositoryModelLoadRequest& request) {
  GRUVE_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  if (!request.parameters().empty()) {
    return Unsupported("parameter ", Quoted(request.parameters().begin()->first),
                       " is not supported: a model loads from the server's models folder");
  }
  GRUVE_ASSIGN_OR_RETURN(const ModelName named, ModelName::Parse(request.model_name(), ""));
  GRUVE_RETURN_IF_ERROR(models.Load(std::string(named.model)));
  return inference::RepositoryModelLoadResponse();
}

absl::StatusOr<inference::RepositoryModelUnloadResponse> AnswerUnload(
    Repository& models, const inference::RepositoryModelUnloadRequest& request) {
  GRUVE_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  for (const auto& [name, value] : request.parameters()) {
    // Triton's client always sends it, and no model here has dependents.
    if (name == "unload_dependents") continue;
    return Unsupported("parameter ", Quoted(name), " is not supported");
  }
  GRUVE_ASSIGN_OR_RETURN(const ModelName named, ModelName::Parse(request.model_name(), ""));
  // As in Triton, to unload what is not loaded is no error.
  const absl::Status status = models.Unload(std::string(named.model));
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  return inference::RepositoryModelUnloadResponse();
}

}  // namespace

void AddRepositoryMethods(Repository& models, std::vector<Method>& methods) {
  methods.push_back(SimpleMethod<inference::RepositoryIndexRequest>(
      ServiceMethod("RepositoryIndex"), Lane::kWorker,
      [&models](const auto& request, Worker&) { return AnswerIndex(models, request); }));
  methods.push_back(OpenTo(Audience::kAdmin, SimpleMethod<inference::RepositoryModelLoadRequest>(
                                                 ServiceMethod("RepositoryModelLoad"), Lane::kBulk,
                                                 [&models](const auto& request, Worker&) {
                                                   return AnswerLoad(models, request);
                                                 })));
  methods.push_back(OpenTo(
      Audience::kAdmin,
      SimpleMethod<inference::RepositoryModelUnloadRequest>(
          ServiceMethod("RepositoryModelUnload"), Lane::kBulk,
          [&models](const auto& request, Worker&) { return AnswerUnload(models, request); })));
}

}  // namespace gruve::open_inference
