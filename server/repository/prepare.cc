#include "gruve/repository/prepare.h"

#include <array>

#include "gruve/describe/describe.h"
#include "gruve/log/log.h"

namespace gruve {
namespace {

// Errors are ignored, since a sound model can fail on random input.
void WarmUp(const Model& model) {
  constexpr double kMaxWork = 1e9;
  const absl::StatusOr<NamedTensors> inputs = model.RandomInputs(/*frames=*/1, /*seed=*/1);
  if (!inputs.ok()) return;
  if (const auto call = model.Prepare(*inputs); !call.ok() || call->work() > kMaxWork) return;
  Workspace workspace;
  model.Infer(*inputs, workspace).IgnoreError();
}

}  // namespace

absl::StatusOr<LoadedModel> PrepareToServe(ServedModel served, std::string_view format,
                                           std::shared_ptr<const Model> other_form) {
  GRUVE_ASSIGN_OR_RETURN(v1::ModelInfo info, DescribeModel(*served.model));
  info.set_name(served.name);
  info.set_version(served.version);
  info.set_format(std::string(format));
  info.set_fingerprint(served.fingerprint);
  WarmUp(*served.model);
  const auto forms = std::make_shared<std::array<ServedModel, 2>>();
  auto& [own, other] = *forms;
  own = std::move(served);
  if (other_form != nullptr) {
    other = own;
    other.model = std::move(other_form);
    other.other_form = &own;
    own.other_form = &other;
  }
  return LoadedModel{{forms, &own}, std::make_shared<const v1::ModelInfo>(std::move(info))};
}

void LogLoaded(const v1::ModelInfo& info) {
  const std::string model = "model " + Quoted(info.name());
  const LogField name = {"model", info.name()};
  const LogField version = {"version", info.version()};
  LogInfo(absl::StrCat("loaded ", model, ", version ", info.version(), ": ", info.parameter_count(),
                       " parameters; ", info.streams() ? "streams" : "whole sequences only",
                       "; fingerprint ", info.fingerprint()),
          {name, version, {"fingerprint", info.fingerprint()}});
  if (info.has_precision_error()) {
    LogInfo(absl::StrCat(model, ": on a random sample, the error of ", info.precision(),
                         " against f32 is ", info.precision_error(), " of the largest output"),
            {name, version, {"precision_error", info.precision_error()}});
  }
  for (const std::string& warning : info.warnings()) {
    LogWarning(absl::StrCat(model, ": ", warning), {name, version});
  }
}

void LogLoadedForStoredSessions(const ServedModel& served) {
  LogInfo(
      absl::StrCat("loaded model ", Quoted(served.name), ", version ", served.version,
                   ", for its stored sessions"),
      {{"model", served.name}, {"version", served.version}, {"fingerprint", served.fingerprint}});
}

}  // namespace gruve
