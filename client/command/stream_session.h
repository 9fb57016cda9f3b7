// Manages the session of `gruve stream`.

#ifndef GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_
#define GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gruve/client/client.h"
#include "gruve/client/command/arguments.h"
#include "gruve/client/command/position_note.h"

namespace gruve::command {

// The session behind `gruve stream`: the one that --session names, or one for this command alone.
// Call Find, Start, then the steps, End, perhaps Close, and Conclude. `client` must outlive it.
class StreamSession {
 public:
  StreamSession(const Client& client, const Arguments& arguments);
  StreamSession(const StreamSession&) = delete;
  StreamSession& operator=(const StreamSession&) = delete;
  // Closes a session that has no name.
  ~StreamSession();

  // Looks for the session, and describes the model that it runs or will run on. Fails if the
  // session is not at the position where the user's outputs end.
  absl::StatusOr<v1::ModelInfo> Find();
  // `state` is the initial state, if the session is new.
  absl::Status Start(const NamedTensors& state);
  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs);
  absl::StatusOr<NamedTensors> Finish();
  absl::StatusOr<NamedTensors> Forecast(const NamedTensors& next, int64_t frames,
                                        const std::string& output);
  // For a session of windows, returns how many frames its present sequence has had.
  absl::StatusOr<int64_t> FramesOfSequence() const;
  // Records that the user has been given the outputs of every step so far.
  void MarkDelivered();
  // Leaves a named session open and durable.
  absl::Status End();
  absl::Status Close() { return session_->Close(); }
  // Returns the model's state outputs, as Infer would give them for the stream so far.
  absl::StatusOr<NamedTensors> StateOutputs(const v1::ModelInfo& model) const;

  // Notices are printed later, so that a command that fails writes exactly one line to stderr.
  void AddNotice(std::string notice) { notices_.push_back(std::move(notice)); }
  void PrintNotices();
  // Returns the `outcome` of the stream. To a failure, it adds the session's position.
  absl::Status Conclude(const absl::Status& outcome);

 private:
  // `found` is null for a session that the server does not know.
  absl::Status CheckPosition(const v1::SessionInfo* found) const;
  void BeginNote(const v1::SessionInfo& info);
  absl::Status TryFirstStep(const NamedTensors& inputs) const;
  absl::Status OpenNamed();
  // Opens a named session that is new, unless the inputs of its first step are wrong.
  absl::Status OpenFor(const NamedTensors& inputs);
  absl::StatusOr<NamedTensors> NoteDoubt(absl::StatusOr<NamedTensors> outputs);
  absl::Status AwaitDurable();

  const Client& client_;
  const std::string model_;
  const std::string id_;
  const std::optional<uint64_t> wanted_position_;
  PositionNote note_;
  // The position up to which the user has been given outputs.
  uint64_t delivered_ = 0;
  // It is set if the session was already open.
  std::optional<v1::SessionInfo> found_;
  NamedTensors first_state_;
  std::optional<Session> session_;
  std::vector<std::string> notices_;
  // Whether the last step may have happened, although it was not answered.
  bool in_doubt_ = false;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_
