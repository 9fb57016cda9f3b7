#ifndef GRUVE_SESSION_STEP_JOB_H_
#define GRUVE_SESSION_STEP_JOB_H_

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "gruve/session/scheduler.h"

namespace gruve {

class Errands;

// One message's steps: a row for each of several sessions of a model. A protocol's handler derives
// from it, fills in the request, and calls Start.
//
// Rows are independent. Each runs once it holds its session, in a batch with the rows of any other
// jobs, and either commits whole or leaves its session as it was.
class StepJob {
 public:
  struct Row {
    std::string_view id;
    // As the request names them, and afterwards as the session has them, or 0 if there is none.
    uint64_t generation = 0;
    uint64_t position = 0;
    absl::Status status;

    // It names no generation or position, and is its session's next step in order of arrival.
    // Its client cannot replay it, so it is stored before it is answered.
    bool takes_next = false;
    // With `takes_next`, it must nevertheless be at `position`, and so is safe to send again.
    bool checks_position = false;
    // Before the step, its session is opened on `start_model_`, or starts again if it is open.
    bool starts = false;
    // After the step, its session is closed.
    bool ends = false;

    // Afterwards: its session's position in the store, and the version of its model.
    uint64_t durable_position = 0;
    int64_t version = 0;

    bool names_position() const { return checks_position || (!takes_next && !starts); }
  };

  virtual ~StepJob() = default;

  // Takes its place in line for each session before it returns, so jobs keep their order.
  static void Start(const std::shared_ptr<StepJob>& job, Worker& worker);

 protected:
  // Zeroed memory for one output of all rows.
  virtual absl::StatusOr<Tensor> AllocateOutput(const std::string& name, DataType type,
                                                const Shape& shape) = 0;
  // Called once, on any thread. After an error no row has run; otherwise each has its own status.
  virtual void Finish(const absl::Status& status) = 0;
  // Called before the first row runs on each version of the model, and can fail those rows.
  virtual absl::Status Accept(const std::shared_ptr<const ServedModel>& /*served*/) {
    return absl::OkStatus();
  }
  // Likewise, with the format of the state that the first row will leave.
  virtual absl::Status ExpectState(const Model& /*model*/, const StateFormat& /*format*/) {
    return absl::OkStatus();
  }
  // Called after a row's step, with its session held. The row can yet fail, or be run again.
  virtual void Stepped(const Row& /*row*/, const ServedSession& /*session*/) {}

  // What these borrow must last as long as the job.
  std::string_view model_name_;
  std::vector<Row> rows_;
  NamedTensors inputs_;
  Owner owner_ = 0;
  // With one, rows are dropped if it goes, and refused past the limits on work.
  const Requester* requester_ = nullptr;
  // NaN and infinity are computed, and stay in the session's state.
  bool allows_non_finite_ = false;
  // For the rows that start.
  std::shared_ptr<const ServedModel> start_model_;
  NamedTensors start_state_;

 private:
  friend class StepWork;

  // The request as one version of the model takes it. There is nearly always just one.
  struct Binding {
    std::shared_ptr<const ServedModel> served;
    absl::StatusOr<PreparedSteps> steps;
  };
  struct HeldRow {
    Row* row;
    ServedSession* session;
    // How often another server has been found to have the session.
    int takeovers = 0;
  };

  // Whether the row can run on the session as it is, without a look in the store.
  static bool IsReady(const HeldRow& held, const SessionTable& table, SessionTable::TimePoint now);
  static void Admit(const std::shared_ptr<StepJob>& job, const HeldRow& held, Errands& errands);
  static void ScheduleOne(const std::shared_ptr<StepJob>& job, const HeldRow& held, Worker& worker);
  // Gives the row its result, and releases its session.
  static void Settle(const HeldRow& held, absl::Status status, SessionTable::TimePoint now,
                     Worker& worker, bool used = true);

  Binding& BindingFor(const HeldRow& held);
  absl::Status BindOutputs(const Model& model, PreparedSteps& steps);
  static void Schedule(const std::shared_ptr<StepJob>& job, const Binding& binding,
                       std::vector<HeldRow> rows, Worker& worker);
  void FinishRows(int64_t count);

  // Guards the next two, while rows are left.
  std::mutex binding_;
  std::deque<Binding> bindings_;
  NamedTensors outputs_;
  std::atomic<int64_t> rows_left_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_STEP_JOB_H_
