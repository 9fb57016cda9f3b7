#include "gruve/api/native/methods.h"

#include "gruve/serving/infer_job.h"

namespace gruve {
namespace {

class NativeInfer final : public InferJob {
 public:
  NativeInfer(std::shared_ptr<const ServedModel> served,
              std::shared_ptr<const v1::InferRequest> request, Call& call)
      : InferJob(std::move(served), call, call.owner()),
        request_(std::move(request)),
        call_(call) {}

 private:
  absl::StatusOr<NamedTensors> ReadInputs() override {
    if (request_->return_final_states())
      GRUVE_RETURN_IF_ERROR(served_->model->CheckHasFinalStates());
    return BorrowTensors(request_->inputs());
  }

  std::span<const Port> Outputs() const override {
    const Model& model = *served_->model;
    return request_->return_final_states() ? model.outputs_and_final_states() : model.outputs();
  }

  absl::StatusOr<Tensor> AllocateOutput(int index, DataType type, const Shape& shape) override {
    TensorMessages& list = index < std::ssize(served_->model->outputs())
                               ? *response_.mutable_outputs()
                               : *response_.mutable_final_states();
    return AddReplyTensor(Outputs()[index].name, type, shape, list, reply_bytes_, call_);
  }

  void Finish(const absl::Status& status) override {
    if (!status.ok()) return call_.Fail(status);
    call_.Reply(response_);
  }

  const std::shared_ptr<const v1::InferRequest> request_;
  Call& call_;
  v1::InferResponse response_;
  int64_t reply_bytes_ = 0;
};

void AddModelMethods(Repository& models, std::vector<Method>& methods) {
  methods.push_back(SimpleMethod<v1::ListModelsRequest>(
      GruveMethod("ListModels"), RunOn::kWorker,
      [&models](const auto& /*request*/, Worker&) -> absl::StatusOr<v1::ListModelsResponse> {
        v1::ListModelsResponse response;
        for (v1::ModelInfo& info : models.List()) *response.add_models() = std::move(info);
        return response;
      }));
  methods.push_back(SimpleMethod<v1::DescribeModelRequest>(
      GruveMethod("DescribeModel"), RunOn::kWorker,
      [&models](const auto& request, Worker&) { return models.Describe(request.model()); }));
  methods.push_back(WithRole(
      RequiredRole::kAdmin,
      SimpleMethod<v1::LoadModelRequest>(
          GruveMethod("LoadModel"), RunOn::kBulkPool,
          [&models](const auto& request, Worker&) -> absl::StatusOr<v1::ModelInfo> {
            GRUVE_ASSIGN_OR_RETURN(const NamedTensors weights, BorrowTensors(request.weights()));
            return models.LoadWeights(
                request.model(), weights,
                request.reset_before() ? ResetForm::kBefore : ResetForm::kAfter);
          })));
  methods.push_back(WithRole(
      RequiredRole::kAdmin,
      SimpleMethod<v1::UnloadModelRequest>(
          GruveMethod("UnloadModel"), RunOn::kBulkPool,
          [&models](const auto& request, Worker&) -> absl::StatusOr<v1::UnloadModelResponse> {
            GRUVE_RETURN_IF_ERROR(models.Unload(request.model()));
            return v1::UnloadModelResponse();
          })));
}

}  // namespace

void AddNativeMethods(const Backend& backend, std::vector<Method>& methods) {
  AddModelMethods(backend.models, methods);
  methods.push_back(UnaryMethod<v1::InferRequest>(
      GruveMethod("Infer"), RunOn::kBulkPoolIfLarge,
      [&backend](const auto& request, Call& call, Worker& worker) {
        auto served = backend.models.Find(request->model());
        if (!served.ok()) return call.Fail(served.status());
        InferJob::Start(std::make_shared<NativeInfer>(*std::move(served), request, call), worker);
      }));
  AddSessionMethods(backend, methods);
  AddStepMethods(backend, methods);
  AddHealthMethods(methods);
  methods.push_back(StatusMethod(backend));
}

absl::Status CheckSessionCount(int count) {
  if (count <= kMaxSessionsInMessage) return absl::OkStatus();
  return TooLarge("the request names ", count, " sessions, above the limit of ",
                  kMaxSessionsInMessage);
}

const google::protobuf::MethodDescriptor* GruveMethod(const std::string& name) {
  return v1::Tensor::descriptor()->file()->FindServiceByName("Gruve")->FindMethodByName(name);
}

absl::StatusOr<Tensor> AddReplyTensor(const std::string& name, DataType type, const Shape& shape,
                                      TensorMessages& outputs, int64_t& reply_bytes, Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  GRUVE_RETURN_IF_ERROR(
      ReserveOutput(name, dims.element_count() * ElementBytes(type), reply_bytes, call));
  return AllocateInProto(name, type, shape, *outputs.Add());
}

void FillRowError(int row, const absl::Status& status, v1::RowError& error) {
  error.set_row(row);
  error.set_code(static_cast<int>(status.code()));
  error.set_message(std::string(status.message()));
  error.set_reason(ReasonOf(status));
}

}  // namespace gruve
