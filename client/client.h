// The entry point of gruve's C++ client library. docs/client.md is its manual.

#ifndef GRUVE_CLIENT_CLIENT_H_
#define GRUVE_CLIENT_CLIENT_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/options.h"
#include "gruve/client/session.h"
#include "gruve/client/step_stream.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

struct InferOptions {
  bool return_final_states = false;
  // For an audio model, the rate of the samples in Hz. Zero takes the model's own.
  int sample_rate = 0;
};

struct InferResult {
  NamedTensors outputs;
  // With return_final_states, the last states of each recurrent layer, [directions,batch,size].
  NamedTensors final_states;
};

struct LoadModelOptions {
  // Apply the reset gate before the product with the hidden state, as ONNX does by default.
  bool reset_before = false;
};

// An exported session. `bytes` has a format version and a checksum of its own.
struct SessionRecord {
  std::string model;
  std::string id;
  std::string bytes;
};

// Counts of the failures that a Client and its Sessions have recovered from.
struct ClientCounters {
  // How often a session moved to another replica.
  int64_t failovers = 0;
  // How many answered steps were sent again, because a server had lost them.
  int64_t replayed_steps = 0;
};

// A connection to a server, or to each of its replicas. Any number of threads may use it at once,
// and its copies and Sessions share it. gruve.proto describes the messages, the error codes and the
// reasons of errors, which ReasonOf in gruve/tensor/status.h returns.
//
// It connects at the first call, and again whenever it needs to. Where no server listens, a call
// fails at once with UNAVAILABLE.
class Client {
 public:
  // `address` is HOST:PORT, or dns:///NAME:PORT for every address of a name, or several of these
  // with commas between. If the address or the options are invalid, every call fails.
  explicit Client(std::string address = kDefaultAddress, const ClientOptions& options = {},
                  const ClientExtras& extras = {});

  // Returns OK if any replica is serving.
  absl::Status CheckHealth() const;

  // With several replicas, it is that of any one.
  absl::StatusOr<v1::ServerStatus> GetStatus() const;

  absl::StatusOr<std::vector<v1::ModelInfo>> ListModels() const;
  absl::StatusOr<v1::ModelInfo> DescribeModel(const std::string& model) const;
  // Serves a GRU or an LSTM from `weights`, named as LoadModelRequest describes. LoadModel and
  // UnloadModel go to every replica.
  absl::StatusOr<v1::ModelInfo> LoadModel(const std::string& model, const NamedTensors& weights,
                                          const LoadModelOptions& options = {}) const;
  absl::Status UnloadModel(const std::string& model) const;

  // Runs a model on whole sequences. A model's only required input needs no name.
  absl::StatusOr<InferResult> Infer(const std::string& model, const NamedTensors& inputs,
                                    const InferOptions& options = {}) const;

  // The server chooses an id that is left empty. OpenSessions opens all, or none.
  absl::StatusOr<Session> OpenSession(const std::string& model, const std::string& id = "",
                                      const SessionOptions& options = {}) const;
  absl::StatusOr<std::vector<Session>> OpenSessions(const std::string& model,
                                                    const std::vector<std::string>& ids,
                                                    const SessionOptions& options = {}) const;
  // Continues a session that is already open, from its current position.
  absl::StatusOr<Session> AttachSession(const std::string& model, const std::string& id) const;
  // Does the same, after opening the session if it is not open. Only then does `options` apply, and
  // it must not have close_with_connection. Callers that race all get the one session.
  absl::StatusOr<Session> AttachOrOpenSession(const std::string& model, const std::string& id,
                                              const SessionOptions& options = {}) const;
  absl::StatusOr<v1::SessionInfo> DescribeSession(const std::string& model,
                                                  const std::string& id) const;
  // Lists the sessions of one model, or of all if `model` is empty, in no particular order. Fails
  // unless every replica answers.
  absl::StatusOr<std::vector<v1::SessionInfo>> ListSessions(const std::string& model = "") const;
  // With the admin token, lists those of one owner, or of all if `owner` is empty.
  absl::StatusOr<std::vector<v1::SessionInfo>> ListSessionsOf(const std::string& owner,
                                                              const std::string& model = "") const;
  // Closes each of the sessions that is open. If any is not, returns the error of the first such
  // id. Only the admin may name an `owner`.
  absl::Status CloseSessions(const std::string& model, const std::vector<std::string>& ids,
                             const std::string& owner = "") const;
  // Does Session::Checkpoint for many sessions at once. Returns the first error.
  static absl::Status CheckpointSessions(std::span<Session> sessions);

  // Returns a record or an error for each id. The sessions stay open.
  absl::StatusOr<std::vector<absl::StatusOr<SessionRecord>>> ExportSessions(
      const std::string& model, const std::vector<std::string>& ids) const;
  // Opens each session at its exported position. Returns a status for each record.
  absl::StatusOr<std::vector<absl::Status>> ImportSessions(
      std::span<const SessionRecord> records) const;

  // Opens a Stream call to one replica, for a caller that packs its own steps.
  absl::StatusOr<std::unique_ptr<StepStream>> OpenStepStream() const;

  ClientCounters counters() const;

 private:
  std::shared_ptr<internal::ClientCore> core_;
};

}  // namespace gruve

#endif  // GRUVE_CLIENT_CLIENT_H_
