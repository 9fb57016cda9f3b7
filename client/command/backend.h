// Where `gruve infer` and `gruve stream` run their model: on a server, or in this process.

#ifndef GRUVE_CLIENT_COMMAND_BACKEND_H_
#define GRUVE_CLIENT_COMMAND_BACKEND_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gruve/client/client.h"
#include "gruve/client/command/arguments.h"

namespace gruve::command {

// Like Client::DescribeModel, but also fails if the model failed to load.
absl::StatusOr<v1::ModelInfo> DescribeServed(const Client& client, const std::string& model);

// The session behind a stream. Call Find, Start, then the steps, End, perhaps Close, and Conclude.
class StreamSession {
 public:
  virtual ~StreamSession() = default;

  // Looks for the session, and describes the model that it runs or will run on. Fails if the
  // session is not at the position where the user's outputs end.
  virtual absl::StatusOr<v1::ModelInfo> Find() = 0;
  // `state` is the initial state, if the session is new.
  virtual absl::Status Start(const NamedTensors& state) = 0;
  virtual absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs) = 0;
  virtual absl::StatusOr<NamedTensors> Finish() = 0;
  virtual absl::StatusOr<NamedTensors> Forecast(const NamedTensors& next, int64_t frames,
                                                const std::string& output) = 0;
  // It is 0 until the session is open.
  virtual uint64_t position() const = 0;
  virtual absl::StatusOr<NamedTensors> GetState() const = 0;

  // These four matter only to a session that outlives the command. The first records that the user
  // has been given the outputs of every step so far. End leaves the session open and durable.
  virtual void MarkDelivered() {}
  virtual absl::Status End() { return absl::OkStatus(); }
  virtual absl::Status Close() { return absl::OkStatus(); }
  // Returns the `outcome` of the stream. To a failure, it adds the session's position.
  virtual absl::Status Conclude(const absl::Status& outcome) { return outcome; }

  // For a session of windows, returns how many frames its present sequence has had.
  absl::StatusOr<int64_t> FramesOfSequence() const;
  // Returns the model's state outputs, as Infer would give them for the stream so far.
  absl::StatusOr<NamedTensors> StateOutputs(const v1::ModelInfo& model) const;

  // Notices are printed later, so that a command that fails writes exactly one line to stderr.
  void AddNotice(std::string notice) { notices_.push_back(std::move(notice)); }
  void PrintNotices();

 private:
  std::vector<std::string> notices_;
};

class Backend {
 public:
  // `arguments` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Backend>> For(const Arguments& arguments);

  virtual ~Backend() = default;

  virtual absl::StatusOr<v1::ModelInfo> Describe() const = 0;
  virtual absl::StatusOr<InferResult> Infer(const NamedTensors& inputs,
                                            const InferOptions& options) const = 0;
  // With an empty id, the session is for this command alone. It must not outlive the backend.
  virtual std::unique_ptr<StreamSession> NewSession(const std::string& id) const = 0;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_BACKEND_H_
