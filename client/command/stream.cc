// `gruve stream`.

#include <algorithm>
#include <utility>

#include "gruve/client/command/audio_input.h"
#include "gruve/client/command/audio_stream.h"
#include "gruve/client/command/chunks.h"
#include "gruve/client/command/commands.h"
#include "gruve/client/command/output.h"
#include "gruve/client/command/step_outputs.h"
#include "gruve/client/command/terminal.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

// Rows on stdin are answered at once, side by side, which needs outputs that keep in step.
absl::Status CheckOutputsKeepInStep(const v1::ModelInfo& model) {
  const v1::OutputTiming* first = nullptr;
  for (const v1::OutputTiming& timing : model.session().outputs()) {
    if (!TimeAxis(model.outputs(), timing.name())) continue;
    if (first == nullptr) first = &timing;
    if (timing.delay() == first->delay() && timing.frames_per_hop() == first->frames_per_hop())
      continue;
    return Invalid(
        "outputs ", Quoted(first->name()), " and ", Quoted(timing.name()),
        " differ in delay or rate, so they cannot share CSV rows: give --output with an .npz file");
  }
  return absl::OkStatus();
}

// State that a session does not hold is an ordinary input and output of its steps.
void KeepOnlyStateOfSessions(v1::ModelInfo& model) {
  for (v1::TensorInfo& input : *model.mutable_inputs()) {
    if (FindInfo(model.state(), input.name()) == nullptr) input.set_is_state(false);
  }
  for (v1::TensorInfo& output : *model.mutable_outputs()) {
    if (FindInfo(model.state(), output.fed_back_to()) == nullptr) output.set_is_state(false);
  }
}

// One run of `gruve stream`.
class StreamCommand {
 public:
  StreamCommand(const Arguments& arguments, const Backend& backend, const v1::ModelInfo& model,
                StreamSession& session)
      : arguments_(arguments),
        backend_(backend),
        model_(model),
        layout_(model.session()),
        session_(session),
        infos_(arguments.forecast > 0 ? WithFirstAxis(model.outputs(), "ahead")
               : has_windows()        ? WithFirstAxis(model.outputs(), "window")
                                      : model.outputs()) {}

  absl::Status Run() {
    // This finds a bad path before any work. The input may yet add an axis to `infos_`.
    GRUVE_RETURN_IF_ERROR(Output::Prepare(arguments_.output, infos_).status());
    if (has_windows()) {
      GRUVE_ASSIGN_OR_RETURN(frames_, session_.FramesOfSequence());
    }
    absl::Status status = from_stdin() ? StepStdin() : StepFile();
    const bool took_all_input = status.ok();
    if (status.ok() && finishes() && layout_.frame_counts_vary()) status = Finish();
    if (status.ok()) status = session_.End();
    if (status.ok() && joins() && arguments_.forecast == 0) status = AddStateOutputs();
    if (!status.ok() && joins()) return WritePartialOutputs(status, took_all_input);
    if (status.ok() && joins()) status = WriteJoined();
    if (status.ok() && arguments_.finish) status = session_.Close();
    if (status.ok()) session_.PrintNotices();
    return session_.Conclude(status);
  }

 private:
  bool has_windows() const { return layout_.kind() == v1::SESSION_KIND_WINDOWS; }
  bool finishes() const { return arguments_.session.empty() || arguments_.finish; }
  // A forecast must know which frame is the last, so it reads stdin as a file.
  bool from_stdin() const {
    return arguments_.forecast == 0 && (arguments_.input.empty() || arguments_.input == kStdin);
  }
  bool joins() const { return !from_stdin() || !arguments_.output.empty(); }

  absl::Status StepFile() {
    Arguments source = arguments_;
    if (source.input.empty()) source.input = kStdin;
    GRUVE_ASSIGN_OR_RETURN(const FileChunks file, FileChunks::Read(source, model_));
    for (const std::string& notice : file.notices()) session_.AddNotice(notice);
    counts_calls_ = file.counts_calls();
    if (counts_calls_ && arguments_.forecast == 0) infos_ = WithFirstAxis(infos_, "call");
    if (file.frames() == 0) GRUVE_RETURN_IF_ERROR(AddEmptyOutputs(file));
    GRUVE_RETURN_IF_ERROR(session_.Start(file.state()));
    if (arguments_.forecast > 0) GRUVE_RETURN_IF_ERROR(CheckForecast(file));
    const int64_t chunk = file.StepFrames(arguments_.chunk.value_or(1));
    const int64_t last = file.frames() - (arguments_.forecast > 0 ? file.StepFrames(1) : 0);
    Progress progress;
    for (int64_t start = 0; start < file.frames();) {
      const int64_t count = std::min(chunk, (start < last ? last : file.frames()) - start);
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, file.Slice(start, count));
      if (start == last) GRUVE_RETURN_IF_ERROR(AddForecast(inputs));
      GRUVE_RETURN_IF_ERROR(Step(inputs, file.Times(start, count)));
      start += count;
      if (progress.IsDue()) progress.Show(absl::StrCat("frame ", start, " of ", file.frames()));
    }
    return absl::OkStatus();
  }

  // Tries a forecast before any step, so that a refusal leaves a named session where it was.
  absl::Status CheckForecast(const FileChunks& file) {
    if (frames_ + file.frames() < layout_.window()) {
      return Invalid("a forecast needs a window of ", layout_.window(), " frames, and there are ",
                     frames_ + file.frames());
    }
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors first, file.Slice(0, file.StepFrames(1)));
    absl::Status status = session_.Forecast(first, 1, arguments_.feed_back).status();
    const bool lacks_only_history =
        absl::IsFailedPrecondition(status) && layout_.hop() == 1 && frames_ + 1 < layout_.window();
    return lacks_only_history ? absl::OkStatus() : status;
  }

  // An empty step has no outputs, so the shapes of those with a time axis come from Infer.
  absl::Status AddEmptyOutputs(const FileChunks& file) {
    if (arguments_.forecast > 0) return Invalid("the input has no frame to forecast from");
    if (counts_calls_) return Invalid("the input has no calls");
    if (layout_.frame_counts_vary()) return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, file.Slice(0, 0));
    GRUVE_ASSIGN_OR_RETURN(InferResult result, backend_.Infer(inputs, {}));
    std::erase_if(result.outputs,
                  [&](const NamedTensor& named) { return !TimeAxis(infos_, named.name); });
    outputs_.Add(result.outputs);
    return absl::OkStatus();
  }

  absl::Status StepStdin() {
    if (!joins() && !has_windows()) GRUVE_RETURN_IF_ERROR(CheckOutputsKeepInStep(model_));
    std::vector<std::string> notices;
    GRUVE_ASSIGN_OR_RETURN(CsvOptions options, ChooseCsvOptions(arguments_, model_, notices));
    const auto notify = [&](std::string notice) { session_.AddNotice(std::move(notice)); };
    std::ranges::for_each(notices, notify);
    GRUVE_RETURN_IF_ERROR(session_.Start({}));
    Progress progress;
    int64_t steps = 0;
    const auto step = [&](const NamedTensors& inputs,
                          std::span<const std::string> times) -> absl::Status {
      GRUVE_RETURN_IF_ERROR(Step(inputs, times));
      ++steps;
      if (joins() && progress.IsDue()) progress.Show(absl::StrCat("step ", steps));
      return absl::OkStatus();
    };
    GRUVE_RETURN_IF_ERROR(
        ReadStdinChunks(model_, std::move(options), arguments_.chunk.value_or(1), step, notify));
    if (steps > 0 || !joins() || arguments_.finish) return absl::OkStatus();
    return Invalid("stdin has no rows, so there is nothing to write to ",
                   Quoted(arguments_.output));
  }

  absl::Status Step(const NamedTensors& inputs, std::span<const std::string> times) {
    GRUVE_RETURN_IF_ERROR(CheckNotInterrupted());
    GRUVE_ASSIGN_OR_RETURN(NamedTensors outputs, session_.Step(inputs));
    // Print notices now, since a live stream may never end.
    if (from_stdin()) session_.PrintNotices();
    if (counts_calls_) {
      for (auto& [name, tensor] : outputs) tensor = tensor.View(tensor.dims().By(1));
    }
    return Deliver(outputs, AnswerTimes(times));
  }

  // Returns the timestamps that go with a step's answers. A window has that of its last frame.
  std::vector<std::string> AnswerTimes(std::span<const std::string> times) {
    if (!has_windows()) {
      // Delayed frames line up with their timestamps only in a whole sequence that has as many.
      const bool lines_up = !layout_.frame_counts_vary() || (joins() && arguments_.session.empty());
      return {times.begin(), lines_up ? times.end() : times.begin()};
    }
    std::vector<std::string> kept;
    for (const std::string& time : times) {
      const int64_t past_first = ++frames_ - layout_.window();
      if (past_first >= 0 && past_first % layout_.hop() == 0) kept.push_back(time);
    }
    return kept;
  }

  absl::Status Finish() {
    GRUVE_RETURN_IF_ERROR(CheckNotInterrupted());
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, session_.Finish());
    if (has_windows() && !has_answered_) {
      session_.AddNotice(absl::StrCat("there is no answer, since the input completes no window of ",
                                      layout_.window(), " frames"));
    }
    // An answer without a time axis comes again, even if no frame has been settled since.
    const auto is_same = [](const NamedTensor& a, const NamedTensor& b) {
      return a.tensor.bytes() == b.tensor.bytes();
    };
    const bool has_frames = std::ranges::any_of(infos_, &v1::TensorInfo::has_time_axis);
    if (!joins() && !has_frames && std::ranges::equal(outputs, printed_, is_same))
      return absl::OkStatus();
    return Deliver(outputs, {});
  }

  absl::Status Deliver(const NamedTensors& outputs, const std::vector<std::string>& times) {
    has_answered_ |= !outputs.empty() && outputs[0].tensor.element_count() > 0;
    if (arguments_.forecast > 0) return absl::OkStatus();
    if (joins()) {
      outputs_.Add(outputs);
      times_.insert(times_.end(), times.begin(), times.end());
      return absl::OkStatus();
    }
    GRUVE_RETURN_IF_ERROR(PrintFrames(outputs, infos_, times));
    if (!outputs.empty()) printed_ = outputs;
    session_.MarkDelivered();
    return absl::OkStatus();
  }

  absl::Status AddForecast(const NamedTensors& last_frame) {
    GRUVE_ASSIGN_OR_RETURN(
        const NamedTensors answers,
        session_.Forecast(last_frame, arguments_.forecast, arguments_.feed_back));
    outputs_.Add(answers);
    return absl::OkStatus();
  }

  // After a failure, writes the outputs so far if the user could not compute them again: a named
  // session has moved past their frames, and a finish that was refused would be refused again.
  absl::Status WritePartialOutputs(const absl::Status& failure, bool took_all_input) {
    const bool written =
        (!arguments_.session.empty() || (took_all_input && absl::IsInvalidArgument(failure))) &&
        !outputs_.empty() && WriteJoined().ok();
    absl::Status status = session_.Conclude(failure);
    if (!written) return status;
    return {status.code(), absl::StrCat(status.message(), "; the outputs so far were written")};
  }

  absl::Status AddStateOutputs() {
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, session_.StateOutputs(model_));
    outputs_.Add(state);
    return absl::OkStatus();
  }

  absl::Status WriteJoined() {
    GRUVE_ASSIGN_OR_RETURN(const Output output, Output::Prepare(arguments_.output, infos_));
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors outputs, outputs_.Join());
    GRUVE_RETURN_IF_ERROR(output.Write(outputs, times_));
    GRUVE_RETURN_IF_ERROR(FlushOutput());
    session_.MarkDelivered();
    return absl::OkStatus();
  }

  const Arguments& arguments_;
  const Backend& backend_;
  const v1::ModelInfo& model_;
  const v1::SessionLayout& layout_;
  StreamSession& session_;
  // Describes the outputs as this command gives them.
  TensorInfos infos_;
  JoinedOutputs outputs_{infos_};
  // The timestamp of each frame in outputs_, if the input has timestamps.
  std::vector<std::string> times_;
  NamedTensors printed_;
  // For windows, the frames that the sequence had at the start, and those with timestamps since.
  int64_t frames_ = 0;
  bool counts_calls_ = false;
  bool has_answered_ = false;
};

}  // namespace

absl::Status Stream(const Arguments& arguments) {
  GRUVE_ASSIGN_OR_RETURN(const auto backend, Backend::For(arguments));
  if (NamesAudioInput(arguments)) return StreamAudio(arguments, *backend);
  const std::unique_ptr<StreamSession> session = backend->NewSession(arguments.session);
  GRUVE_ASSIGN_OR_RETURN(v1::ModelInfo model, session->Find());
  if (model.has_audio() && MayNameAudioInput(arguments)) return StreamAudio(arguments, *backend);
  KeepOnlyStateOfSessions(model);
  if (!model.streams()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(model.name()), " does not stream: ", model.why_not_streaming()));
  }
  return StreamCommand(arguments, *backend, model, *session).Run();
}

}  // namespace gruve::command
