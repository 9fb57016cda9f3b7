#include "groups.h"

#include "gruve/proto/convert.h"
#include "gruve/tensor/make.h"

namespace gruve {

absl::Status FirstError(const v1::StreamResponse& response) {
  if (response.has_error()) return StatusFromProto(response.error());
  if (response.step().errors().empty()) return absl::OkStatus();
  return StatusFromProto(response.step().errors(0));
}

absl::Status Exchange(StepStream& stream, const v1::StreamRequest& request,
                      v1::StreamResponse& response) {
  stream.Send(request);
  GRUVE_ASSIGN_OR_RETURN(const bool answered,
                         stream.Receive(response, BenchClock::now() + std::chrono::seconds(30)));
  if (!answered) return absl::DeadlineExceededError("no answer");
  return FirstError(response);
}

absl::StatusOr<v1::StreamRequest> OpenGroup(StepStream& stream, int64_t count,
                                            const v1::OpenSessionsRequest& options, int layers) {
  v1::StreamRequest request;
  v1::OpenSessionsRequest& open = *request.mutable_open();
  open = options;
  open.set_model(kBenchModel);
  for (int64_t index = 0; index < count; ++index) open.add_ids();
  GRUVE_ASSIGN_OR_RETURN(const Tensor state, Random({layers, 1, kBenchWidth}, 1, -1, 1));
  GRUVE_RETURN_IF_ERROR(TensorsToProto(NamedTensors{{"h0", state}}, *open.mutable_state()));
  v1::StreamResponse response;
  GRUVE_RETURN_IF_ERROR(Exchange(stream, request, response));

  v1::StepRequest& step = *request.mutable_step();
  step.set_model(kBenchModel);
  *step.mutable_ids() = response.open().ids();
  *step.mutable_generations() = response.open().generations();
  step.mutable_positions()->Resize(static_cast<int>(count), 0);
  GRUVE_ASSIGN_OR_RETURN(const Tensor x, Random({count, 1, 1, kBenchWidth}, 2, -1, 1));
  GRUVE_RETURN_IF_ERROR(TensorsToProto(NamedTensors{{"x", x}}, *step.mutable_inputs()));
  return request;
}

absl::Status StepGroup(StepStream& stream, v1::StreamRequest& request,
                       v1::StreamResponse& response) {
  GRUVE_RETURN_IF_ERROR(Exchange(stream, request, response));
  *request.mutable_step()->mutable_positions() = response.step().positions();
  return absl::OkStatus();
}

}  // namespace gruve
