#ifndef GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_
#define GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_

#include <optional>
#include <string>
#include <vector>

#include "gruve/client/client.h"

namespace gruve::command {

// The session behind `gruve stream`: the one that --session names, or one for this command alone.
// `client` must outlive it.
class StreamSession {
 public:
  StreamSession(const Client& client, std::string model, std::string id);
  StreamSession(const StreamSession&) = delete;
  StreamSession& operator=(const StreamSession&) = delete;
  // Closes a session that has no name.
  ~StreamSession();

  // Looks for the session, and describes the model that it runs or will run on. It comes first.
  absl::StatusOr<v1::ModelInfo> Find();
  // Gives the state for a new session. It comes before the next two.
  absl::Status Start(const NamedTensors& state);
  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs);
  // Leaves a named session open and durable. It comes after the last step.
  absl::Status End();
  // The model's state outputs, as Infer would give them for the stream so far.
  absl::StatusOr<NamedTensors> StateOutputs(const v1::ModelInfo& model) const;

  // Notices are held back, so that a failure has stderr's one line to itself.
  void TellNotices();
  // `failure`, with where it leaves the session.
  absl::Status Explain(const absl::Status& failure);

 private:
  absl::Status TryFirstStep(const NamedTensors& inputs) const;
  absl::Status OpenNamed();
  absl::Status AwaitDurable();

  const Client& client_;
  const std::string model_;
  const std::string id_;
  NamedTensors first_state_;
  std::optional<Session> session_;
  std::vector<std::string> notices_;
  // The last step may have happened, though it was not answered.
  bool in_doubt_ = false;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_STREAM_SESSION_H_
