// Forecast, for every protocol: runs a session's copy on its own answers.

#ifndef GRUVE_SERVING_SESSION_FORECAST_H_
#define GRUVE_SERVING_SESSION_FORECAST_H_

#include <functional>
#include <string>

#include "gruve/graph/stream/forecast.h"
#include "gruve/serving/session_context.h"

namespace gruve {

// Whatever it points to must stay valid until `done`.
struct SessionForecast {
  SessionName name;
  // The session must be at these.
  uint64_t generation = 0;
  uint64_t position = 0;
  NamedTensors first_frame;
  ForecastOptions options;

  // Returns memory for one output.
  std::function<absl::StatusOr<Tensor>(const Forecast::Result&)> allocate;
  // Called once, on any thread.
  std::function<void(const absl::Status&)> done;
};

// Holds the session only while its state is copied, so its steps do not wait for the forecast.
void ForecastSession(SessionForecast request, SessionContext& context);

}  // namespace gruve

#endif  // GRUVE_SERVING_SESSION_FORECAST_H_
