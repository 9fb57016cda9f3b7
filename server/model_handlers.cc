#include "gruve/proto/convert.h"
#include "gruve/server/handlers.h"

namespace gruve {

void AddModelMethods(Repository& models, std::vector<Method>& methods) {
  methods.push_back(SimpleMethod<v1::ListModelsRequest>(
      GruveMethod("ListModels"), Lane::kWorker,
      [&models](const auto& /*request*/, Worker&) -> absl::StatusOr<v1::ListModelsResponse> {
        v1::ListModelsResponse response;
        for (v1::ModelInfo& info : models.List()) *response.add_models() = std::move(info);
        return response;
      }));
  methods.push_back(SimpleMethod<v1::DescribeModelRequest>(
      GruveMethod("DescribeModel"), Lane::kWorker,
      [&models](const auto& request, Worker&) { return models.Describe(request.model()); }));
  methods.push_back(OpenTo(
      Audience::kAdmin,
      SimpleMethod<v1::LoadModelRequest>(
          GruveMethod("LoadModel"), Lane::kBulk,
          [&models](const auto& request, Worker&) -> absl::StatusOr<v1::ModelInfo> {
            GRUVE_ASSIGN_OR_RETURN(const NamedTensors weights, BorrowTensors(request.weights()));
            return models.LoadWeights(
                request.model(), weights,
                request.reset_before() ? ResetForm::kBefore : ResetForm::kAfter);
          })));
  methods.push_back(OpenTo(
      Audience::kAdmin,
      SimpleMethod<v1::UnloadModelRequest>(
          GruveMethod("UnloadModel"), Lane::kBulk,
          [&models](const auto& request, Worker&) -> absl::StatusOr<v1::UnloadModelResponse> {
            GRUVE_RETURN_IF_ERROR(models.Unload(request.model()));
            return v1::UnloadModelResponse();
          })));
}

}  // namespace gruve
