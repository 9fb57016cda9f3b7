#include "gruve/client/command/audio_stream.h"

#include <unistd.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"
#include "gruve/client/command/audio_input.h"
#include "gruve/client/command/audio_output.h"
#include "gruve/client/command/terminal.h"
#include "gruve/graph/stream/streamer.h"
#include "gruve/io/file_writer.h"
#include "gruve/tensor/make.h"

namespace gruve::command {
namespace {

std::string Minutes(int64_t samples, int sample_rate) {
  const int64_t seconds = samples / sample_rate;
  return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
}

std::string ProgressText(int64_t done, const AudioInput& input) {
  constexpr int64_t kWidth = 30;
  const int rate = input.format().sample_rate;
  if (!input.length()) return Minutes(done, rate);
  const int64_t length = std::max(*input.length(), done);
  std::string bar(kWidth * done / length, '#');
  bar.resize(kWidth, '-');
  return absl::StrFormat("[%s] %3d%%  %s of %s", bar, 100 * done / length, Minutes(done, rate),
                         Minutes(length, rate));
}

absl::Status CheckFlagsFitAudio(const Arguments& arguments) {
  const char* flag = arguments.forecast > 0                      ? "--forecast"
                     : !arguments.states.empty()                 ? "--states"
                     : !arguments.columns.empty()                ? "--columns"
                     : arguments.missing != MissingFrames::kStop ? "--missing"
                                                                 : nullptr;
  return flag == nullptr ? absl::OkStatus() : Invalid(flag, " is not for audio");
}

class AudioCommand {
 public:
  AudioCommand(const Arguments& arguments, const Backend& backend)
      : arguments_(arguments), backend_(backend), input_(arguments) {}

  absl::Status Run() {
    GRUVE_RETURN_IF_ERROR(CheckFlagsFitAudio(arguments_));
    GRUVE_RETURN_IF_ERROR(input_.Open());
    GRUVE_RETURN_IF_ERROR(FindSessions());
    GRUVE_ASSIGN_OR_RETURN(output_, AudioOutput::Prepare(arguments_, model_, input_.format()));
    // An interrupted command must still complete its file, or remove it.
    CatchInterrupts();
    absl::Status status;
    bool is_written = false;
    const auto write = [&](int descriptor) {
      status = StepAll(descriptor);
      // The outputs so far are kept if the user could not compute them again.
      if (!status.ok() && (done_ == 0 || (arguments_.session.empty() && !input_.is_live()))) {
        return status;
      }
      absl::Status closed = output_->Close();
      is_written = closed.ok();
      return closed;
    };
    const std::string file = output_->file();
    const absl::Status written = file.empty() ? write(STDOUT_FILENO) : WriteFileWith(file, write);
    status.Update(written);
    return Conclude(status, is_written && written.ok());
  }

 private:
  // The sessions of several channels are named ID.1, ID.2 and so on.
  absl::Status FindSessions() {
    const int channels = input_.format().channels;
    for (int channel = 1; channel <= channels; ++channel) {
      const std::string& id = arguments_.session;
      sessions_.push_back(
          backend_.NewSession(id.empty() || channels == 1 ? id : absl::StrCat(id, ".", channel)));
      GRUVE_ASSIGN_OR_RETURN(model_, sessions_.back()->Find());
      if (sessions_.back()->position() != sessions_[0]->position()) {
        return absl::FailedPreconditionError(absl::StrCat(
            "the sessions of channels 1 and ", channel, " stand at different positions, ",
            sessions_[0]->position(), " and ", sessions_.back()->position()));
      }
    }
    if (model_.has_audio()) return absl::OkStatus();
    return Invalid("model ", Quoted(model_.name()), " takes no audio; say how it listens, under ",
                   R"("audio" in its model.json)");
  }

  absl::StatusOr<int64_t> EntriesSoFar() const {
    if (sessions_[0]->position() == 0) return 0;
    GRUVE_ASSIGN_OR_RETURN(const NamedTensors state, sessions_[0]->GetState());
    const Tensor* given = FindTensor(state, kGivenPiece);
    if (given == nullptr || given->type() != DataType::kInt64 || given->element_count() == 0) {
      return absl::DataLossError("the session's state does not count its outputs");
    }
    return given->values<int64_t>().back();
  }

  absl::Status StepAll(int descriptor) {
    GRUVE_ASSIGN_OR_RETURN(const int64_t first_entry, EntriesSoFar());
    GRUVE_RETURN_IF_ERROR(output_->Start(descriptor, first_entry));
    GRUVE_ASSIGN_OR_RETURN(const Tensor rate, CreateInts({1}, {input_.format().sample_rate}));
    for (const auto& session : sessions_) GRUVE_RETURN_IF_ERROR(session->Start({}));
    std::vector<NamedTensors> outputs(sessions_.size());
    Progress progress;
    while (true) {
      GRUVE_ASSIGN_OR_RETURN(const Tensor samples, input_.Read());
      if (samples.size(1) == 0) break;
      for (int channel = 0; channel < std::ssize(sessions_); ++channel) {
        GRUVE_ASSIGN_OR_RETURN(outputs[channel],
                               sessions_[channel]->Step({{"audio", samples.Slice(0, channel, 1)},
                                                         {kSampleRateName, rate}}));
      }
      GRUVE_RETURN_IF_ERROR(Deliver(outputs));
      done_ += samples.size(1);
      if (!arguments_.output.empty() && progress.IsDue())
        progress.Show(ProgressText(done_, input_));
    }
    if (arguments_.session.empty() || arguments_.finish) {
      for (size_t channel = 0; channel < sessions_.size(); ++channel) {
        GRUVE_ASSIGN_OR_RETURN(outputs[channel], sessions_[channel]->Finish());
      }
      GRUVE_RETURN_IF_ERROR(Deliver(outputs));
    }
    for (const auto& session : sessions_) GRUVE_RETURN_IF_ERROR(session->End());
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::vector<NamedTensors>& outputs) {
    GRUVE_RETURN_IF_ERROR(output_->Add(outputs));
    if (arguments_.output.empty() || arguments_.output == "-") MarkDelivered();
    added_position_ = sessions_[0]->position();
    return absl::OkStatus();
  }

  void MarkDelivered() {
    for (const auto& session : sessions_) session->MarkDelivered();
  }

  absl::Status Conclude(absl::Status status, bool is_written) {
    if (is_written && added_position_ == sessions_[0]->position()) MarkDelivered();
    for (const auto& session : sessions_) {
      if (status.ok() && arguments_.finish) status = session->Close();
      if (status.ok()) session->PrintNotices();
    }
    for (size_t channel = 1; channel < sessions_.size(); ++channel) {
      sessions_[channel]->Conclude(status).IgnoreError();
    }
    status = sessions_[0]->Conclude(status);
    if (status.ok() || !is_written || arguments_.output.empty()) return status;
    return {status.code(), absl::StrCat(status.message(), "; the outputs so far were written")};
  }

  const Arguments& arguments_;
  const Backend& backend_;
  AudioInput input_;
  v1::ModelInfo model_;
  std::vector<std::unique_ptr<StreamSession>> sessions_;
  std::optional<AudioOutput> output_;
  // The samples of each channel that this command has had answered.
  int64_t done_ = 0;
  // The position of the first channel's session up to which `output_` has its outputs.
  std::optional<uint64_t> added_position_;
};

}  // namespace

absl::Status StreamAudio(const Arguments& arguments, const Backend& backend) {
  return AudioCommand(arguments, backend).Run();
}

}  // namespace gruve::command
