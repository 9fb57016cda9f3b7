// `gruve stream`.

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "gruve/client/command/chunks.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/model_info.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/stream_session.h"
#include "gruve/client/command/terminal.h"
#include "gruve/io/csv.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

absl::Status CheckHasAxis(const Tensor& output, int axis) {
  if (axis >= 0 && axis < output.rank()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("a step gave ", output.Describe(), ", which lacks its time axis ", axis));
}

absl::StatusOr<Tensor> Concatenate(const std::vector<Tensor>& parts, int axis) {
  Shape sizes = parts.front().shape();
  int64_t frames = 0;
  for (const Tensor& part : parts) {
    GRUVE_RETURN_IF_ERROR(CheckHasAxis(part, axis));
    frames += part.size(axis);
  }
  sizes[axis] = frames;
  GRUVE_ASSIGN_OR_RETURN(Tensor whole, Tensor::Allocate(parts.front().type(), sizes));
  int64_t start = 0;
  for (const Tensor& part : parts) {
    GRUVE_RETURN_IF_ERROR(Copy(part, whole.Slice(axis, start, part.size(axis))));
    start += part.size(axis);
  }
  return whole;
}

absl::Status PrintRow(const std::string& time, const std::vector<Tensor>& tensors) {
  std::string line;
  for (const Tensor& tensor : tensors) {
    if (tensor.element_count() == 0) continue;
    if (!line.empty()) line.back() = ',';
    GRUVE_RETURN_IF_ERROR(AppendCsvRow(tensor, line));
  }
  if (!line.empty()) Print(time + line);
  return absl::OkStatus();
}

// Prints a CSV row for each frame, with the outputs that have a time axis side by side. If none has
// one, prints a single row with all outputs. `times` has each frame's timestamp, or is empty.
absl::Status PrintFrames(const NamedTensors& outputs, const TensorInfos& infos,
                         std::span<const std::string> times) {
  std::vector<std::pair<Tensor, int>> timed;
  std::vector<Tensor> row;
  int64_t frames = std::numeric_limits<int64_t>::max();
  for (const auto& [name, tensor] : outputs) {
    row.push_back(tensor);
    if (const std::optional<int> axis = TimeAxis(infos, name)) {
      GRUVE_RETURN_IF_ERROR(CheckHasAxis(tensor, *axis));
      timed.emplace_back(tensor, *axis);
      frames = std::min(frames, tensor.size(*axis));
    }
  }
  if (timed.empty()) GRUVE_RETURN_IF_ERROR(PrintRow(times.empty() ? "" : times.back(), row));
  for (int64_t frame = 0; !timed.empty() && frame < frames; ++frame) {
    row.clear();
    for (const auto& [tensor, axis] : timed) row.push_back(tensor.At(frame, axis));
    GRUVE_RETURN_IF_ERROR(PrintRow(frames == std::ssize(times) ? times[frame] : "", row));
  }
  return FlushOutput();
}

// Joins the outputs of steps into those of the whole sequence. `infos` must outlive it.
class JoinedOutputs {
 public:
  explicit JoinedOutputs(const TensorInfos& infos) : infos_(infos) {}

  bool empty() const { return parts_.empty(); }

  // An output with a time axis is appended. Any other output replaces its previous value.
  void Add(const NamedTensors& outputs) {
    for (const auto& [name, tensor] : outputs) {
      std::vector<Tensor>& parts = parts_[name];
      if (!TimeAxis(infos_, name)) parts.clear();
      parts.push_back(tensor);
    }
  }

  // Returns the outputs in the model's order.
  absl::StatusOr<NamedTensors> Join() const {
    NamedTensors outputs;
    for (const v1::TensorInfo& info : infos_) {
      const auto found = parts_.find(info.name());
      if (found == parts_.end()) continue;
      Tensor whole = found->second.front();
      if (info.has_time_axis()) {
        GRUVE_ASSIGN_OR_RETURN(whole, Concatenate(found->second, info.time_axis()));
      }
      outputs.push_back({info.name(), std::move(whole)});
    }
    return outputs;
  }

 private:
  const TensorInfos& infos_;
  std::map<std::string, std::vector<Tensor>> parts_;
};

// One run of `gruve stream`.
class StreamCommand {
 public:
  StreamCommand(const Arguments& arguments, const Client& client, const v1::ModelInfo& model,
                StreamSession& session)
      : arguments_(arguments),
        client_(client),
        model_(model),
        session_(session),
        outputs_(model.outputs()) {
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
    if (!status.ok() && joins) return WritePartialOutputs(output, status);
    if (status.ok() && joins) status = WriteJoined(output);
    if (status.ok()) session_.PrintNotices();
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
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, file.Slice(start, count));
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, session_.Step(inputs));
      outputs_.Add(outputs);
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
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, file.Slice(0, 0));
    GRUVE_ASSIGN_OR_RETURN(InferResult result, client_.Infer(model_.name(), inputs));
    std::erase_if(result.outputs, [&](const NamedTensor& named) {
      return !TimeAxis(model_.outputs(), named.name);
    });
    outputs_.Add(result.outputs);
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
      // Print notices now, since a live stream may never end.
      session_.PrintNotices();
      if (!arguments_.output.empty()) {
        outputs_.Add(outputs);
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

  // After a failure, writes the outputs so far. A named session has moved past their frames, so the
  // user could not compute them again.
  absl::Status WritePartialOutputs(const Output& output, const absl::Status& failure) {
    const bool written =
        !arguments_.session.empty() && !outputs_.empty() && WriteJoined(output).ok();
    absl::Status status = session_.Conclude(failure);
    if (!written) return status;
    return {status.code(), absl::StrCat(status.message(), "; the outputs so far were written")};
  }

  absl::Status AddStateOutputs() {
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, session_.StateOutputs(model_));
    outputs_.Add(state);
    return absl::OkStatus();
  }

  absl::Status WriteJoined(const Output& output) {
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, outputs_.Join());
    GRUVE_RETURN_IF_ERROR(output.Write(outputs, times_));
    GRUVE_RETURN_IF_ERROR(FlushOutput());
    session_.MarkDelivered();
    return absl::OkStatus();
  }

  const Arguments& arguments_;
  const Client& client_;
  const v1::ModelInfo& model_;
  StreamSession& session_;
  JoinedOutputs outputs_;
  // The timestamp of each frame in outputs_, if the input has timestamps.
  std::vector<std::string> times_;
  int64_t chunk_;
};

}  // namespace

absl::Status Stream(const Arguments& arguments) {
  ClientExtras extras = arguments.extras;
  extras.on_replay_buffer_full = [](const std::string& /*model*/, const std::string& id,
                                    const absl::Status& cause) {
    PrintToStderr(absl::StrCat("the replay buffer of session ", Quoted(id),
                               " is full, so it waits for the state store: ", cause.message()));
  };
  const Client client(arguments.server, arguments.client, extras);
  StreamSession session(client, arguments);
  GRUVE_ASSIGN_OR_RETURN(const v1::ModelInfo model, session.Find());
  if (!model.streams()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(model.name()), " does not stream: ", model.why_not_streaming()));
  }
  return StreamCommand(arguments, client, model, session).Run();
}

}  // namespace gruve::command
