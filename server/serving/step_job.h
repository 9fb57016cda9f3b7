// Step, for every protocol: advances several sessions of one model by one message's frames.

#ifndef GRUVE_SERVING_STEP_JOB_H_
#define GRUVE_SERVING_STEP_JOB_H_

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/serving/session_context.h"

namespace gruve {

// One message of steps, with a row for each session. A protocol's handler derives from it, fills in
// the protected members, and calls Start.
//
// Rows are independent. Each runs once it holds its session, in a batch with the rows of other
// jobs, and either commits completely or leaves its session unchanged.
class StepJob {
 public:
  struct Row {
    std::string_view id;
    // On input, these are the request's values. On output they are the session's, or 0 if there is
    // no session.
    uint64_t generation = 0;
    uint64_t position = 0;
    absl::Status status;

    // If set, the row is its session's next step in order of arrival. It names no generation, and
    // names a position only with `checks_position`. Its client cannot replay it, so it is stored
    // before it is answered.
    bool takes_next = false;
    // With `takes_next`, the session must still be at `position`, which makes a retry safe.
    bool checks_position = false;
    // Before the step, its session is opened on `start_model_`, or starts again if it is open.
    bool starts = false;
    // After the step, its session is closed.
    bool ends = false;

    // Results: the session's position in the store, and the version of its model.
    uint64_t durable_position = 0;
    int64_t version = 0;

    bool names_position() const { return checks_position || (!takes_next && !starts); }
  };

  virtual ~StepJob() = default;

  // Joins each session's queue before it returns, so a session's steps run in the order in which
  // their jobs started.
  static void Start(const std::shared_ptr<StepJob>& job, SessionStorage storage, Worker& worker);

 protected:
  struct OutputFrames {
    std::string name;
    // As in StepRunner::Output.
    int axis;
    // The number of real frames in each row, as int64.
    Tensor counts;
  };

  // Counts one output of all rows against the limits on a reply, before the rows run.
  virtual absl::Status ReserveOutput(const std::string& name, int64_t bytes) = 0;
  // Returns zeroed memory for an output that has been reserved. If the model's counts vary, this is
  // called after the rows have run, with room for the most frames that any of them gave.
  virtual absl::StatusOr<Tensor> AllocateOutput(const std::string& name, DataType type,
                                                const Shape& shape) = 0;
  // Called once, on any thread. If `status` is an error, no row has run. Otherwise each row has its
  // own status.
  virtual void Finish(const absl::Status& status) = 0;
  // Called before the first row runs on each version of the model, and perhaps again. An error
  // fails those rows.
  virtual absl::Status AcceptModel(const std::shared_ptr<const ServedModel>& /*served*/) {
    return absl::OkStatus();
  }
  // Called after AcceptModel, with the format of the state after the first row's step.
  virtual absl::Status ExpectState(const StateFormat& /*format*/) { return absl::OkStatus(); }
  // Called after a row's step, with its session held. The row may still fail, or run again.
  virtual void OnStepped(const ServedSession& /*session*/) {}

  // Whatever these point to must stay valid for as long as the job.
  std::string_view model_name_;
  std::vector<Row> rows_;
  NamedTensors inputs_;
  // Whether each row's sequence ends with this step. AcceptModel may still change it.
  bool finishes_ = false;
  Owner owner_ = 0;
  // If this is set, rows are dropped when it cancels, and are subject to the WorkLimits.
  const Requester* requester_ = nullptr;
  // Lets NaN and infinity through, even into the session's state.
  bool allows_non_finite_ = false;
  // The model and the initial state of the rows that have `starts`.
  std::shared_ptr<const ServedModel> start_model_;
  NamedTensors start_state_;
  // For Finish to read. If the model's counts vary, it has an entry for each AllocateOutput.
  std::vector<OutputFrames> output_frames_;

 private:
  friend class StepWork;

  // The request, prepared for one version of the model and one Streamer::RowKey. There is nearly
  // always just one.
  struct Binding {
    std::shared_ptr<const ServedModel> served;
    // Empty for a refusal that applies to every key.
    std::optional<std::string> row_key;
    absl::StatusOr<PreparedSteps> steps;
  };
  // An output of the reply, which every binding must give.
  struct BoundOutput {
    std::string name;
    DataType type = DataType::kFloat32;
    // If counts vary, the size along `axis` is 0.
    Shape shape;
    int axis = kNoTimeAxis;
    bool counts_vary = false;
    // Its memory in the reply, unless counts vary.
    Tensor tensor;

    bool Matches(const BoundOutput& other) const {
      return type == other.type && shape == other.shape && axis == other.axis &&
             counts_vary == other.counts_vary;
    }
  };
  struct HeldRow {
    Row* row;
    ServedSession* session;
    // How many times a commit has found that another server owns the session.
    int takeovers = 0;
  };

  // Returns whether the row can run on the session as it is, without consulting the store.
  static bool IsReady(const HeldRow& held, SessionStorage storage, TimePoint now);
  static void FetchAndSchedule(const std::shared_ptr<StepJob>& job, const HeldRow& held,
                               SessionContext& context);
  static void ScheduleOne(const std::shared_ptr<StepJob>& job, const HeldRow& held,
                          SessionContext& context);
  // Gives the row its result, and releases its session.
  static void EndRow(const HeldRow& held, absl::Status status, TimePoint now,
                     SessionContext& context, bool used = true);

  Binding& BindingFor(const HeldRow& held) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<PreparedSteps> PrepareSteps(const Model& model, const HeldRow& held)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StepOptions OptionsFor(const HeldRow& held) const;
  absl::Status BindOutputs(const Model& model, PreparedSteps& steps)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Copies the real frames of an output whose counts vary from each binding into the reply.
  absl::Status JoinFrames(const BoundOutput& output) ABSL_NO_THREAD_SAFETY_ANALYSIS;
  static void Schedule(const std::shared_ptr<StepJob>& job, const Binding& binding,
                       std::vector<HeldRow> rows, SessionContext& context);
  // The thread that ends the last row has sole access to the job, and needs no lock.
  void CountEndedRows(int64_t count) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  Mutex mutex_;
  std::deque<Binding> bindings_ ABSL_GUARDED_BY(mutex_);
  std::vector<BoundOutput> outputs_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> rows_left_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_STEP_JOB_H_
