// Runs a model's file in this process, with no server. docs/client.md has an example.

#ifndef GRUVE_MODEL_LOCAL_MODEL_H_
#define GRUVE_MODEL_LOCAL_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

class Model;
struct ModelOfFile;

// One live stream, which owns its state and keeps its model alive. Its methods, their results and
// their errors are those of Session in gruve/client/session.h. They compute on the calling thread.
// Only one thread may use a session at a time. On an error, it is as it was.
class LocalSession {
 public:
  LocalSession(LocalSession&&) noexcept;
  LocalSession& operator=(LocalSession&&) noexcept;
  ~LocalSession();

  const std::string& id() const;
  uint64_t position() const;
  // Returns 0 unless the model takes audio.
  int sample_rate() const;

  absl::StatusOr<NamedTensors> Step(const NamedTensors& inputs);
  absl::StatusOr<NamedTensors> Finish();

  // These advance distinct sessions of one model in batches, which costs much less than a call for
  // each. Each input has an extra first axis, with a row for each session. They return each
  // session's outputs or its own error, and fail as a whole only if no session has changed.
  using Results = absl::StatusOr<std::vector<absl::StatusOr<NamedTensors>>>;
  static Results StepAll(std::span<LocalSession* const> sessions, const NamedTensors& inputs);
  static Results FinishAll(std::span<LocalSession* const> sessions);

  // `output` is fed back to `input`. Either may be empty if the model has only one that fits.
  absl::StatusOr<NamedTensors> Forecast(const NamedTensors& next, int64_t frames,
                                        const std::string& output = "",
                                        const std::string& input = "") const;

  absl::StatusOr<NamedTensors> GetState() const;
  absl::Status SetState(const NamedTensors& state);
  absl::Status Reset() { return SetState({}); }
  absl::StatusOr<LocalSession> Fork(const std::string& new_id = "") const;

  // Returns a record that LocalModel::ImportSession takes, as does a server that has the same file
  // under the same name.
  std::string Export() const;

 private:
  friend class LocalModel;
  friend const Model& ModelOf(const LocalSession& session);
  struct Contents;

  explicit LocalSession(Contents contents);
  static Results AdvanceAll(std::span<LocalSession* const> sessions, const NamedTensors& inputs,
                            bool finishes);

  std::unique_ptr<Contents> contents_;
};

struct LocalModelOptions {
  // For errors and exported sessions. The default is the name that a server would give it.
  std::string name{};
  Engine engine = Engine::kAuto;
  Precision precision = Precision::kFloat32;
};

struct LocalSessionOptions {
  // It need not be unique. If it is empty, the session gets a random one.
  std::string id{};
  // Tensors that are left out have the model's initial values.
  NamedTensors state{};
  // For an audio model, the rate of the samples in Hz. Zero takes the model's own.
  int sample_rate = 0;
};

// A handle to a loaded model. Its copies and its sessions share the weights. Thread-safe.
class LocalModel {
 public:
  // `path` is a model's file, or a model's folder, of which the highest version is taken.
  static absl::StatusOr<LocalModel> Load(const std::filesystem::path& path,
                                         const LocalModelOptions& options = {});

  const std::string& name() const;

  // Runs whole sequences. `sample_rate` is as in LocalSessionOptions.
  absl::StatusOr<NamedTensors> Infer(const NamedTensors& inputs, int sample_rate = 0) const;
  // Also gives the last states of each recurrent layer, as [directions,batch,size].
  absl::StatusOr<NamedTensors> InferWithStates(const NamedTensors& inputs,
                                               NamedTensors& final_states) const;

  absl::StatusOr<LocalSession> OpenSession(const LocalSessionOptions& options = {}) const;
  // Takes a record from a LocalSession or a server. It must have been made with the same weights.
  absl::StatusOr<LocalSession> ImportSession(std::string_view record) const;

 private:
  friend const ModelOfFile& ContentsOf(const LocalModel& model);

  explicit LocalModel(std::shared_ptr<const ModelOfFile> file) : file_(std::move(file)) {}

  std::shared_ptr<const ModelOfFile> file_;
};

}  // namespace gruve

#endif  // GRUVE_MODEL_LOCAL_MODEL_H_
