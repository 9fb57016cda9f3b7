// Manages the session of `gruve stream` on a server.

#ifndef GRUVE_CLIENT_COMMAND_SERVED_SESSION_H_
#define GRUVE_CLIENT_COMMAND_SERVED_SESSION_H_

#include <optional>
#include <string>

#include "gruve/client/client.h"
#include "gruve/client/command/backend.h"
#include "gruve/client/command/position_note.h"

namespace gruve::command {

// The session that --session names, or one for this command alone. `client` must outlive it.
class ServedSession final : public StreamSession {
 public:
  ServedSession(const Client& client, const Arguments& arguments, std::string id);
  ServedSession(const ServedSession&) = delete;
  ServedSession& operator=(const ServedSession&) = delete;
  // Closes a session that has no name.
  ~ServedSession() override;

  absl::StatusOr<v1::ModelInfo> Find() override;
  absl::Status Start(const NamedTensors& state) override;
  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs) override;
  absl::StatusOr<NamedTensors> Finish() override;
  absl::StatusOr<NamedTensors> Forecast(const NamedTensors& next, int64_t frames,
                                        const std::string& output) override;
  uint64_t position() const override { return session_ ? session_->position() : 0; }
  absl::StatusOr<NamedTensors> GetState() const override { return session_->GetState(); }

  void MarkDelivered() override;
  absl::Status End() override;
  absl::Status Close() override { return session_->Close(); }
  absl::Status Conclude(const absl::Status& outcome) override;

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
  // Whether the last step may have happened, although it was not answered.
  bool in_doubt_ = false;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_SERVED_SESSION_H_
