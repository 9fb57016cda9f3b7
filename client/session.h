// A client's handle to one live stream on a server.

#ifndef GRUVE_CLIENT_SESSION_H_
#define GRUVE_CLIENT_SESSION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

namespace internal {
struct ClientCore;
struct ClientSession;
}  // namespace internal

using StepCallback = std::function<void(absl::StatusOr<NamedTensors> outputs)>;

// Which output of a forecast is fed back, and to which input. Either may be left empty if the model
// has only one that could be meant.
struct Feedback {
  std::string output{};
  std::string input{};
};

// One live stream, whose state the server holds. A Client makes it, and it may outlive that Client.
// Destroying it leaves the session open on the server, until it is closed or expires, and starts a
// checkpoint of its answered steps. Destroying the last copy of a Client and its last Session waits
// for those checkpoints, and reports any failure on stderr. To get such a failure as a status, call
// Checkpoint first.
//
// Steps that the Sessions of one Client make at about the same time share messages. After a broken
// connection they are sent again, and still happen exactly once. If the server has a state store,
// steps are kept until they are in it, and replayed to a restarted server or another replica.
//
// Any thread may call any member, but a session does one thing at a time: while a step is
// unanswered, another step, Checkpoint, Sync, SetState, Reset or Close fails with
// FAILED_PRECONDITION.
class Session {
 public:
  Session(Session&&) = default;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  const std::string& model() const;
  const std::string& id() const;
  // Returns the number of frames that the session is known to have taken. A finish counts as one.
  uint64_t position() const;
  // Returns how many of those are known to be in the server's state store, or nothing if the
  // session is not stored.
  std::optional<uint64_t> durable_position() const;

  // Advances by the frames in `inputs`, which are the model's inputs other than state, and returns
  // its outputs other than state. With a delay, a stride or windows, they have just the frames that
  // are now settled, which may be none.
  //
  // After UNAVAILABLE or DEADLINE_EXCEEDED the step may or may not have been applied. Retry it
  // with the same inputs, which is safe either way, or call Sync. After any other error the
  // session is as it was.
  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs);

  // Copies `inputs` and returns at once. If it returns OK, `done` is called exactly once: on a
  // thread of the library or one that waits in Step, and with CANCELLED if the Client and all its
  // Sessions are destroyed first. Callbacks run one at a time and hold up other answers, so keep
  // them short. They may call StepAsync but not Step, and must not throw.
  absl::Status StepAsync(const NamedTensors& inputs, StepCallback done);

  // Ends the sequence, and returns the output frames that were held back. The session stays open,
  // in the model's initial state. These are steps in every other way.
  absl::StatusOr<NamedTensors> Finish();
  absl::Status FinishAsync(StepCallback done);

  // Returns `frames` answers, along a new first axis: one to `next`, which holds the inputs of one
  // frame, and then one to each answer before. The session is left as it was.
  absl::StatusOr<NamedTensors> Forecast(const NamedTensors& next, int64_t frames,
                                        const Feedback& feedback = {}) const;

  // Waits until every answered step is in the state store, for up to ClientOptions::timeout. It
  // does nothing for a session that is not stored. A callback may not call it.
  absl::Status Checkpoint();

  // Reads the position from the server. Call it after another client has changed the session.
  absl::Status Sync();

  // Describes the version that the session runs on, even if that has been replaced or unloaded.
  absl::StatusOr<v1::ModelInfo> DescribeModel() const;

  // The tensors of the state are named as in ModelInfo.state.
  absl::StatusOr<NamedTensors> GetState() const;
  // These two also move the session back to position 0.
  absl::Status SetState(const NamedTensors& state);
  absl::Status Reset();
  // Opens a copy with the same state and position. If `new_id` is empty, the server chooses one.
  absl::StatusOr<Session> Fork(const std::string& new_id = "") const;
  absl::Status Close();

 private:
  friend class Client;

  Session(std::shared_ptr<internal::ClientCore> core,
          std::shared_ptr<internal::ClientSession> session);

  std::shared_ptr<internal::ClientCore> core_;
  std::shared_ptr<internal::ClientSession> session_;
};

}  // namespace gruve

#endif  // GRUVE_CLIENT_SESSION_H_
