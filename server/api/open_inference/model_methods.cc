// The methods that describe, list, load and unload models.

#include <set>

#include "gruve/api/open_inference/describe.h"
#include "gruve/api/open_inference/methods.h"
#include "gruve/api/open_inference/sequence_step.h"
#include "gruve/repository/triton_settings.h"

namespace gruve::open_inference {
namespace {

struct NamedModel {
  std::shared_ptr<const ServedModel> served;
  bool as_sequence;
};

absl::StatusOr<NamedModel> FindNamed(const Repository& models, const std::string& name,
                                     const std::string& version) {
  GRUVE_ASSIGN_OR_RETURN(const ModelName parsed, ModelName::Parse(name, version));
  GRUVE_ASSIGN_OR_RETURN(auto served, models.Find(std::string(parsed.model), parsed.version));
  if (parsed.as_sequence) GRUVE_RETURN_IF_ERROR(CheckStreamable(*served));
  const bool is_configured = served->triton != nullptr && served->triton->has_sequence_batching &&
                             served->model->streamer() != nullptr;
  return NamedModel{std::move(served), parsed.as_sequence || is_configured};
}

absl::StatusOr<inference::ModelReadyResponse> AnswerModelReady(
    const Backend& backend, const inference::ModelReadyRequest& request) {
  inference::ModelReadyResponse response;
  response.set_ready(FindNamed(backend.models, request.name(), request.version()).ok());
  return response;
}

absl::StatusOr<inference::ModelMetadataResponse> AnswerModelMetadata(
    const Backend& backend, const inference::ModelMetadataRequest& request) {
  GRUVE_ASSIGN_OR_RETURN(const NamedModel found,
                         FindNamed(backend.models, request.name(), request.version()));
  inference::ModelMetadataResponse response = MetadataOf(*found.served, found.as_sequence);
  response.set_name(request.name());
  if (request.version().empty()) {
    const LoadedVersions versions = backend.models.Versions(found.served->name);
    for (auto one = versions.rbegin(); one != versions.rend(); ++one) {
      response.add_versions(absl::StrCat(one->first));
    }
  } else {
    response.add_versions(absl::StrCat(found.served->version));
  }
  return response;
}

absl::StatusOr<inference::ModelConfigResponse> AnswerModelConfig(
    const Backend& backend, const inference::ModelConfigRequest& request) {
  GRUVE_ASSIGN_OR_RETURN(const NamedModel found,
                         FindNamed(backend.models, request.name(), request.version()));
  inference::ModelConfigResponse response;
  *response.mutable_config() = ConfigOf(*found.served, found.as_sequence,
                                        backend.sessions.table->IdleTimeoutOf(*found.served));
  response.mutable_config()->set_name(request.name());
  return response;
}

void AddStatistics(const std::string& name, const ServedModel& served,
                   inference::ModelStatisticsResponse& response) {
  inference::ModelStatistics& statistics = *response.add_model_stats();
  statistics = StatisticsOf(*served.counters);
  statistics.set_name(name);
  statistics.set_version(absl::StrCat(served.version));
}

absl::StatusOr<inference::ModelStatisticsResponse> AnswerModelStatistics(
    const Backend& backend, const inference::ModelStatisticsRequest& request) {
  inference::ModelStatisticsResponse response;
  if (!request.name().empty()) {
    GRUVE_ASSIGN_OR_RETURN(const NamedModel found,
                           FindNamed(backend.models, request.name(), request.version()));
    AddStatistics(request.name(), *found.served, response);
    return response;
  }
  for (const ModelState& state : backend.models.Index()) {
    const auto served = backend.models.Find(state.name);
    if (served.ok()) AddStatistics(state.name, **served, response);
  }
  return response;
}

template <typename Request, typename Response>
Method ModelMethod(const std::string& name, RunOn run_on, const Backend& backend,
                   absl::StatusOr<Response> (*answer)(const Backend&, const Request&)) {
  return SimpleMethod<Request>(
      ServiceMethod(name), run_on,
      [&backend, answer](const Request& request, Worker&) { return answer(backend, request); });
}

absl::Status CheckRepositoryName(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  return Unsupported("repository_name is ", Quoted(name), ", expected nothing: there is only one");
}

absl::StatusOr<inference::RepositoryIndexResponse> AnswerIndex(
    const Backend& backend, const inference::RepositoryIndexRequest& request) {
  GRUVE_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  inference::RepositoryIndexResponse response;
  for (const ModelState& state : backend.models.Index()) {
    if (request.ready() && !state.ready) continue;
    std::set<int64_t> versions = {state.version};
    for (const auto& [version, model] : backend.models.Versions(state.name))
      versions.insert(version);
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
    const Backend& backend, const inference::RepositoryModelLoadRequest& request) {
  GRUVE_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  if (!request.parameters().empty()) {
    return Unsupported("parameter ", Quoted(request.parameters().begin()->first),
                       " is not supported: a model loads from the server's models folder");
  }
  GRUVE_ASSIGN_OR_RETURN(const ModelName named, ModelName::Parse(request.model_name(), ""));
  GRUVE_RETURN_IF_ERROR(backend.models.Load(std::string(named.model)));
  return inference::RepositoryModelLoadResponse();
}

absl::StatusOr<inference::RepositoryModelUnloadResponse> AnswerUnload(
    const Backend& backend, const inference::RepositoryModelUnloadRequest& request) {
  GRUVE_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  for (const auto& [name, value] : request.parameters()) {
    // Triton's client always sends this parameter, and no model here has dependents.
    if (name == "unload_dependents") continue;
    return Unsupported("parameter ", Quoted(name), " is not supported");
  }
  GRUVE_ASSIGN_OR_RETURN(const ModelName named, ModelName::Parse(request.model_name(), ""));
  // As in Triton, to unload what is not loaded is no error.
  const absl::Status status = backend.models.Unload(std::string(named.model));
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  return inference::RepositoryModelUnloadResponse();
}

}  // namespace

void AddModelMethods(const Backend& backend, std::vector<Method>& methods) {
  const auto add = [&](const char* name, auto answer) {
    methods.push_back(ModelMethod(name, RunOn::kWorker, backend, answer));
  };
  const auto add_for_admin = [&](const char* name, auto answer) {
    methods.push_back(
        WithRole(RequiredRole::kAdmin, ModelMethod(name, RunOn::kBulkPool, backend, answer)));
  };
  add("ModelReady", AnswerModelReady);
  add("ModelMetadata", AnswerModelMetadata);
  add("ModelConfig", AnswerModelConfig);
  add("ModelStatistics", AnswerModelStatistics);
  add("RepositoryIndex", AnswerIndex);
  add_for_admin("RepositoryModelLoad", AnswerLoad);
  add_for_admin("RepositoryModelUnload", AnswerUnload);
}

}  // namespace gruve::open_inference
