#include "gruve/client/command/local_backend.h"

#include <optional>

#include "gruve/client/command/terminal.h"
#include "gruve/describe/describe.h"
#include "gruve/model/model_of_file.h"

namespace gruve::command {
namespace {

class LocalStreamSession final : public StreamSession {
 public:
  LocalStreamSession(const LocalModel& model, const v1::ModelInfo& info)
      : model_(model), info_(info) {}

  absl::StatusOr<v1::ModelInfo> Find() override { return info_; }
  absl::Status Start(const NamedTensors& state) override {
    GRUVE_ASSIGN_OR_RETURN(session_, model_.OpenSession({.id = "stream", .state = state}));
    return absl::OkStatus();
  }
  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs) override {
    return session_->Step(inputs);
  }
  absl::StatusOr<NamedTensors> Finish() override { return session_->Finish(); }
  absl::StatusOr<NamedTensors> Forecast(const NamedTensors& next, int64_t frames,
                                        const std::string& output) override {
    return session_->Forecast(next, frames, output);
  }
  uint64_t position() const override { return session_ ? session_->position() : 0; }
  absl::StatusOr<NamedTensors> GetState() const override { return session_->GetState(); }

  absl::Status Conclude(const absl::Status& outcome) override {
    if (outcome.ok() || position() == 0) return outcome;
    return {outcome.code(),
            absl::StrCat(outcome.message(), "; the stream stopped at position ", position())};
  }

 private:
  const LocalModel& model_;
  const v1::ModelInfo& info_;
  std::optional<LocalSession> session_;
};

class LocalBackend final : public Backend {
 public:
  LocalBackend(LocalModel model, v1::ModelInfo info)
      : model_(std::move(model)), info_(std::move(info)) {}

  absl::StatusOr<v1::ModelInfo> Describe() const override { return info_; }
  absl::StatusOr<InferResult> Infer(const NamedTensors& inputs,
                                    const InferOptions& options) const override {
    InferResult result;
    GRUVE_ASSIGN_OR_RETURN(result.outputs, options.return_final_states
                                               ? model_.InferWithStates(inputs, result.final_states)
                                               : model_.Infer(inputs, options.sample_rate));
    return result;
  }
  std::unique_ptr<StreamSession> NewSession(const std::string& /*id*/) const override {
    return std::make_unique<LocalStreamSession>(model_, info_);
  }

 private:
  const LocalModel model_;
  const v1::ModelInfo info_;
};

}  // namespace

bool NamesModelFile(const Arguments& arguments) {
  const std::string& name = arguments.model;
  std::error_code ignored;
  return name == "." || name.find('/') != std::string::npos ||
         (KindOfFile(name) != FileKind::kOther && std::filesystem::exists(name, ignored));
}

absl::StatusOr<LocalModel> LoadModelFile(const Arguments& arguments) {
  LocalModelOptions options;
  GRUVE_ASSIGN_OR_RETURN(options.engine, ParseEngine(arguments.engine));
  GRUVE_ASSIGN_OR_RETURN(options.precision, ParsePrecision(arguments.precision));
  return LocalModel::Load(arguments.model, options);
}

absl::StatusOr<std::unique_ptr<Backend>> MakeLocalBackend(const Arguments& arguments) {
  if (!arguments.session.empty()) {
    return Invalid("--session keeps a session on a server, but ", Quoted(arguments.model),
                   " is a file; serve it, and give its name");
  }
  GRUVE_ASSIGN_OR_RETURN(LocalModel model, LoadModelFile(arguments));
  const ModelOfFile& file = ContentsOf(model);
  GRUVE_ASSIGN_OR_RETURN(v1::ModelInfo info, DescribeModelOfFile(file, *file.compiled.model));
  for (const std::string& warning : info.warnings()) PrintToStderr("warning: " + warning);
  return std::make_unique<LocalBackend>(std::move(model), std::move(info));
}

}  // namespace gruve::command
