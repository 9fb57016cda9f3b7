#include "gruve/open_inference/describe.h"
#include "gruve/open_inference/infer.h"
#include "gruve/open_inference/methods.h"
#include "gruve/repository/triton_settings.h"
#include "gruve/server/handlers.h"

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
  if (parsed.as_sequence) GRUVE_RETURN_IF_ERROR(CheckStreams(*served));
  const bool is_configured = served->triton != nullptr && served->triton->has_sequence_batching &&
                             served->model->streamer() != nullptr;
  return NamedModel{std::move(served), parsed.as_sequence || is_configured};
}

absl::StatusOr<inference::ModelReadyResponse> AnswerModelReady(
    const Repository& models, const inference::ModelReadyRequest& request, Worker& /*worker*/) {
  inference::ModelReadyResponse response;
  response.set_ready(FindNamed(models, request.name(), request.version()).ok());
  return response;
}

absl::StatusOr<inference::ModelMetadataResponse> AnswerModelMetadata(
    const Repository& models, const inference::ModelMetadataRequest& request, Worker& /*worker*/) {
  GRUVE_ASSIGN_OR_RETURN(const NamedModel found,
                         FindNamed(models, request.name(), request.version()));
  inference::ModelMetadataResponse response = MetadataOf(*found.served, found.as_sequence);
  response.set_name(request.name());
  if (request.version().empty()) {
    const LoadedVersions versions = models.Versions(found.served->name);
    for (auto one = versions.rbegin(); one != versions.rend(); ++one) {
      response.add_versions(absl::StrCat(one->first));
    }
  } else {
    response.add_versions(absl::StrCat(found.served->version));
  }
  return response;
}

absl::StatusOr<inference::ModelConfigResponse> AnswerModelConfig(
    const Repository& models, const inference::ModelConfigRequest& request, Worker& worker) {
  GRUVE_ASSIGN_OR_RETURN(const NamedModel found,
                         FindNamed(models, request.name(), request.version()));
  inference::ModelConfigResponse response;
  *response.mutable_config() =
      ConfigOf(*found.served, found.as_sequence, worker.sessions().IdleTimeoutOf(*found.served));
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
    const Repository& models, const inference::ModelStatisticsRequest& request,
    Worker& /*worker*/) {
  inference::ModelStatisticsResponse response;
  if (!request.name().empty()) {
    GRUVE_ASSIGN_OR_RETURN(const NamedModel found,
                           FindNamed(models, request.name(), request.version()));
    AddStatistics(request.name(), *found.served, response);
    return response;
  }
  for (const ModelState& state : models.Index()) {
    const auto served = models.Find(state.name);
    if (served.ok()) AddStatistics(state.name, **served, response);
  }
  return response;
}

template <typename Request, typename Response>
Method ModelMethod(const std::string& name, const Repository& models,
                   absl::StatusOr<Response> (*answer)(const Repository&, const Request&, Worker&)) {
  return SimpleMethod<Request>(ServiceMethod(name), Lane::kWorker,
                               [&models, answer](const Request& request, Worker& worker) {
                                 return answer(models, request, worker);
                               });
}

}  // namespace

void AddModelMethods(const Repository& models, std::vector<Method>& methods) {
  methods.push_back(ModelMethod("ModelReady", models, AnswerModelReady));
  methods.push_back(ModelMethod("ModelMetadata", models, AnswerModelMetadata));
  methods.push_back(ModelMethod("ModelConfig", models, AnswerModelConfig));
  methods.push_back(ModelMethod("ModelStatistics", models, AnswerModelStatistics));
}

}  // namespace gruve::open_inference
