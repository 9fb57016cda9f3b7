#include "gruve/serving/session_forecast.h"

#include "gruve/serving/session_control.h"
#include "gruve/serving/session_step.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class ForecastWork final : public Work {
 public:
  ForecastWork(std::shared_ptr<const ServedModel> served, Forecast forecast,
               std::vector<Tensor> outputs, const SessionForecast& request, const WorkInfo& info)
      : Work(/*key=*/nullptr, /*weight=*/1, info),
        served_(std::move(served)),
        forecast_(std::move(forecast)),
        outputs_(std::move(outputs)),
        name_(request.name),
        done_(request.done) {}

  void RunBatch(const Batch& batch, Worker& worker) override {
    const absl::Status status = forecast_.Run(outputs_, worker.workspace());
    worker.CountBatch(batch, worker.Now());
    Finish(Within(DescribeSession(name_), status));
  }

  void Refuse(const absl::Status& why, Worker& /*worker*/) override { Finish(why); }

 private:
  void Finish(const absl::Status& status) {
    served_->counters->CountRequest(status.ok());
    done_(status);
  }

  // It owns the model, so it must be destroyed after the forecast.
  const std::shared_ptr<const ServedModel> served_;
  Forecast forecast_;
  const std::vector<Tensor> outputs_;
  const SessionName name_;
  const std::function<void(const absl::Status&)> done_;
};

absl::Status ScheduleForecast(const SessionForecast& request, const ServedSession& session,
                              Worker& worker) {
  if (request.generation != session.generation) {
    return WrongGenerationError(session, request.generation);
  }
  if (request.position != session.position) return WrongPositionError(session, request.position);
  absl::StatusOr<Forecast> forecast =
      Forecast::Prepare(*session.served->model, *session.format, session.state.get(),
                        request.first_frame, request.options);
  if (!forecast.ok()) return Within(DescribeSession(request.name), forecast.status());
  std::vector<Tensor> outputs;
  for (const Forecast::Result& result : forecast->results()) {
    GRUVE_ASSIGN_OR_RETURN(outputs.emplace_back(), request.allocate(result));
  }
  const WorkInfo info = {.requester = request.options.requester,
                         .counters = session.served->counters.get(),
                         .frames_per_row = request.options.frames,
                         .multiply_adds = forecast->work(),
                         .owner = request.name.owner};
  // Its frames cannot share a pass, so even a small model takes long over many of them.
  constexpr int64_t kMaxShortFrames = 64;
  worker.Schedule(std::make_unique<ForecastWork>(session.served, *std::move(forecast),
                                                 std::move(outputs), request, info),
                  info.multiply_adds > kMaxShortWork || info.frames_per_row > kMaxShortFrames);
  return absl::OkStatus();
}

}  // namespace

void ForecastSession(SessionForecast request, SessionContext& context) {
  const SessionName name = request.name;
  WithSession(name, Access::kUse, context,
              [request = std::move(request)](const absl::StatusOr<const ServedSession*>& session,
                                             SessionContext& own) {
                const absl::Status status = session.ok()
                                                ? ScheduleForecast(request, **session, own.worker())
                                                : session.status();
                if (!status.ok()) request.done(status);
              });
}

}  // namespace gruve
