#include "gruve/client/command/backend.h"

#include <algorithm>

#include "gruve/client/command/local_backend.h"
#include "gruve/client/command/served_session.h"
#include "gruve/client/command/terminal.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/graph/stream/state_format.h"
#include "gruve/import/import.h"

namespace gruve::command {
namespace {

ClientExtras ExtrasThatReportWaits(ClientExtras extras) {
  extras.on_replay_buffer_full = [](const std::string& /*model*/, const std::string& id,
                                    const absl::Status& cause) {
    PrintToStderr(absl::StrCat("the replay buffer of session ", Quoted(id),
                               " is full, so it waits for the state store: ", cause.message()));
  };
  return extras;
}

class ServerBackend final : public Backend {
 public:
  explicit ServerBackend(const Arguments& arguments)
      : arguments_(arguments),
        client_(arguments.server, arguments.client, ExtrasThatReportWaits(arguments.extras)) {}

  absl::StatusOr<v1::ModelInfo> Describe() const override {
    return DescribeServed(client_, arguments_.model);
  }
  absl::StatusOr<InferResult> Infer(const NamedTensors& inputs,
                                    const InferOptions& options) const override {
    return client_.Infer(arguments_.model, inputs, options);
  }
  std::unique_ptr<StreamSession> NewSession(const std::string& id) const override {
    return std::make_unique<ServedSession>(client_, arguments_, id);
  }

 private:
  const Arguments& arguments_;
  const Client client_;
};

}  // namespace

absl::StatusOr<v1::ModelInfo> DescribeServed(const Client& client, const std::string& model) {
  absl::StatusOr<v1::ModelInfo> info = client.DescribeModel(model);
  const bool is_absent = absl::IsUnavailable(info.status()) || absl::IsNotFound(info.status());
  if (is_absent && KindOfFile(model) != FileKind::kOther) {
    return Within(absl::StrCat("there is no file ", Quoted(model), ", nor such a model"),
                  info.status());
  }
  if (!info.ok() || info->error().empty()) return info;
  return absl::FailedPreconditionError(
      absl::StrCat("model ", Quoted(model), " failed to load: ", info->error()));
}

absl::StatusOr<std::unique_ptr<Backend>> Backend::For(const Arguments& arguments) {
  if (NamesModelFile(arguments)) return MakeLocalBackend(arguments);
  if (arguments.engine != "auto" || arguments.precision != "f32") {
    return Invalid("there is no file ", Quoted(arguments.model),
                   "; --engine and --precision take a model's file, not a served model");
  }
  return std::make_unique<ServerBackend>(arguments);
}

absl::StatusOr<int64_t> StreamSession::FramesOfSequence() const {
  if (position() == 0) return 0;
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, GetState());
  const Tensor* count = FindTensor(state, kFramesPiece);
  if (count == nullptr || count->type() != DataType::kInt64 || count->element_count() != 1) {
    return absl::DataLossError("the session's state does not count its frames");
  }
  return *count->data<int64_t>();
}

absl::StatusOr<NamedTensors> StreamSession::StateOutputs(const v1::ModelInfo& model) const {
  NamedTensors result;
  if (std::ranges::none_of(model.outputs(), &v1::TensorInfo::is_state)) return result;
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, GetState());
  for (const v1::TensorInfo& output : model.outputs()) {
    if (!output.is_state()) continue;
    const Tensor* piece = FindTensor(state, output.fed_back_to());
    if (piece == nullptr) {
      return absl::DataLossError("the session holds no state for output " + Quoted(output.name()));
    }
    result.push_back({output.name(), *piece});
  }
  return result;
}

void StreamSession::PrintNotices() {
  for (const std::string& notice : std::exchange(notices_, {})) PrintToStderr(notice);
}

}  // namespace gruve::command
