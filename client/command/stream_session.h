// The session that `gruve stream` steps, and what it tells the user about it.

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
// `client` must outlive it.
class StreamSession {
 public:
  StreamSession(const Client& client, const Arguments& arguments);
  StreamSession(const StreamSession&) = delete;
  StreamSession& operator=(const StreamSession&) = delete;
  // Closes a session that has no name.
  ~StreamSession();

  // Looks for the session, and describes the model that it runs or will run on. It comes first.
  // It fails if the session does not stand where the user's outputs end.
  absl::StatusOr<v1::ModelInfo> Find();
  // Gives the state for a new session. It comes before the next two.
  absl::Status Start(const NamedTensors& state);
  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs);
  // Records that the user has been given the outputs of every step so far.
  void MarkDelivered();
  // Leaves a named session open and durable. It comes after the last step.
  absl::Status End();
  // The model's state outputs, as Infer would give them for the stream so far.
  absl::StatusOr<NamedTensors> StateOutputs(const v1::ModelInfo& model) const;

  // Notices are held back, so that a failure has stderr's one line to itself.
  void AddNotice(std::string notice) { notices_.push_back(std::move(notice)); }
  void TellNotices();
  // Takes the outcome of the stream, and adds to a failure where it leaves the session. It comes
  // last.
  absl::Status Conclude(const absl::Status& outcome);

 private:
  // `found` is null for a session that the server does not know.
  absl::Status CheckPosition(const v1::SessionInfo* found) const;
  void BeginNote(const v1::SessionInfo& info);
  absl::Status TryFirstStep(const NamedTensors& inputs) const;
  absl::Status OpenNamed();
  absl::Status AwaitDurable();

  const Client& client_;
  const std::string model_;
  const std::string id_;
  const std::optional<uint64_t> wanted_position_;
  PositionNote note_;
  // The position up to which the user has been given outputs.
  uint64_t delivered_ = 0;
  // What the server said of a session that was open already.
  std::optional<v1::SessionInfo> found_;
  NamedTensors first_state_;
  std::optional<Session> session_;
  std::vector<std::string> notices_;
  // The last step may have happened, though it was not answered.
  bool in_doubt_ = false;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_
