#include <algorithm>
#include <utility>

#include "gruve/client/command/chunks.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/replies.h"
#include "gruve/client/command/stream_session.h"
#include "gruve/client/command/terminal.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

// One run of `gruve stream`.
class Streamer {
 public:
  Streamer(const Arguments& arguments, const Client& client, const v1::ModelInfo& model,
           StreamSession& session)
      : arguments_(arguments),
        client_(client),
        model_(model),
        session_(session),
        replies_(model.outputs()) {
    const bool timed = std::ranges::any_of(model.inputs(), &v1::TensorInfo::has_time_axis);
    chunk_ = timed ? arguments.chunk : 1;
  }

  absl::Status Run() {
    GRUVE_ASSIGN_OR_RETURN(const Output output,
                           Output::Prepare(arguments_.output, model_.outputs()));
    const bool from_stdin = arguments_.input.empty() || arguments_.input == kStdin;
    absl::Status status = from_stdin ? StepStdin() : StepFile();
    if (status.ok()) status = session_.End();
    const bool joins = !(from_stdin && arguments_.output.empty());
    if (status.ok() && joins) status = AddStateOutputs();
    if (!status.ok() && joins) return KeepAnswers(output, status);
    if (status.ok() && joins) status = WriteJoined(output);
    if (status.ok()) session_.TellNotices();
    return session_.Conclude(status);
  }

 private:
  absl::Status StepFile() {
    GRUVE_ASSIGN_OR_RETURN(const FileChunks file, FileChunks::Read(arguments_, model_));
    for (const std::string& notice : file.notices()) session_.AddNotice(notice);
    if (file.frames() == 0) GRUVE_RETURN_IF_ERROR(AddEmptyOutputs(file));
    GRUVE_RETURN_IF_ERROR(session_.Start(file.state()));
    Progress progress;
    for (int64_t start = 0; start < file.frames();) {
      const int64_t count = std::min(chunk_, file.frames() - start);
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, file.Cut(start, count));
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, session_.Step(inputs));
      replies_.Add(outputs);
      if (!file.times().empty()) AddTimes(std::span(file.times()).subspan(start, count));
      start += count;
      if (progress.IsDue()) progress.Show(absl::StrCat("frame ", start, " of ", file.frames()));
    }
    return absl::OkStatus();
  }

  void AddTimes(std::span<const std::string> times) {
    times_.insert(times_.end(), times.begin(), times.end());
  }

  // An empty step has no outputs, so the shapes of those with a time axis come from Infer.
  absl::Status AddEmptyOutputs(const FileChunks& file) {
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, file.Cut(0, 0));
    GRUVE_ASSIGN_OR_RETURN(InferResult result, client_.Infer(model_.name(), inputs));
    std::erase_if(result.outputs, [&](const NamedTensor& named) {
      return !TimeAxis(model_.outputs(), named.name);
    });
    replies_.Add(result.outputs);
    return absl::OkStatus();
  }

  absl::Status StepStdin() {
    std::vector<std::string> notices;
    GRUVE_ASSIGN_OR_RETURN(CsvOptions options, ChooseCsvOptions(arguments_, model_, notices));
    const auto notify = [&](std::string notice) { session_.AddNotice(std::move(notice)); };
    std::ranges::for_each(notices, notify);
    GRUVE_RETURN_IF_ERROR(session_.Start({}));
    Progress progress;
    int64_t steps = 0;
    const auto step = [&](const NamedTensors& inputs,
                          std::span<const std::string> times) -> absl::Status {
      GRUVE_ASSIGN_OR_RETURN(NamedTensors outputs, session_.Step(inputs));
      // A live stream may never end.
      session_.TellNotices();
      if (!arguments_.output.empty()) {
        replies_.Add(outputs);
        AddTimes(times);
        ++steps;
        if (progress.IsDue()) progress.Show(absl::StrCat("step ", steps));
        return absl::OkStatus();
      }
      GRUVE_RETURN_IF_ERROR(PrintFrames(outputs, model_.outputs(), times));
      session_.MarkDelivered();
      return absl::OkStatus();
    };
    GRUVE_RETURN_IF_ERROR(ReadStdinChunks(model_, std::move(options), chunk_, step, notify));
    if (steps > 0 || arguments_.output.empty()) return absl::OkStatus();
    return Invalid("stdin has no rows, so there is nothing to write to ",
                   Quoted(arguments_.output));
  }

  // A named session has moved past the frames that were answered, so they cannot be had again.
  absl::Status KeepAnswers(const Output& output, const absl::Status& failure) {
    const bool written =
        !arguments_.session.empty() && !replies_.empty() && WriteJoined(output).ok();
    absl::Status status = session_.Conclude(failure);
    if (!written) return status;
    return {status.code(), absl::StrCat(status.message(), "; the outputs so far were written")};
  }

  absl::Status AddStateOutputs() {
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, session_.StateOutputs(model_));
    replies_.Add(state);
    return absl::OkStatus();
  }

  absl::Status WriteJoined(const Output& output) {
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, replies_.Join());
    GRUVE_RETURN_IF_ERROR(output.Write(outputs, times_));
    GRUVE_RETURN_IF_ERROR(FlushOutput());
    session_.MarkDelivered();
    return absl::OkStatus();
  }

  const Arguments& arguments_;
  const Client& client_;
  const v1::ModelInfo& model_;
  StreamSession& session_;
  JoinedReplies replies_;
  // The time of each frame in replies_, if the input has times.
  std::vector<std::string> times_;
  int64_t chunk_;
};

}  // namespace

absl::Status Stream(const Arguments& arguments) {
  ClientExtras extras = arguments.extras;
  extras.on_replay_buffer_full = [](const std::string& /*model*/, const std::string& id,
                                    const absl::Status& cause) {
    Tell(absl::StrCat("the replay buffer of session ", Quoted(id),
                      " is full, so it waits for the state store: ", cause.message()));
  };
  const Client client(arguments.server, arguments.client, extras);
  StreamSession session(client, arguments);
  GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo model, session.Find());
  if (!model.streams()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(model.name()), " does not stream: ", model.why_not_streaming()));
  }
  return Streamer(arguments, client, model, session).Run();
}

}  // namespace gruve::command
