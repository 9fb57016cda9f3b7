#ifndef GRUVE_LOAD_LANE_H_
#define GRUVE_LOAD_LANE_H_

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gruve/client/client.h"
#include "gruve/load/histogram.h"
#include "gruve/load/load.h"
#include "gruve/proto/convert.h"

namespace gruve {

// One connection of a load, and the groups of sessions that it steps.
//
// One thread calls Serve, while another may call Release, Cancel and steps. The other members are
// for before and after.
class Lane {
 public:
  using Clock = std::chrono::steady_clock;

  struct Schedule {
    // No step is sent from then on.
    Clock::time_point end;
    // From one step of a session to its next, or zero for a closed loop.
    std::chrono::duration<double> period{0};
  };

  struct Tally {
    int64_t errors = 0;
    absl::Status first_error;
    LatencyHistogram latencies;
    Clock::time_point last_answer;
    // Of the rows that had a durable position, in frames.
    int64_t lag_rows = 0;
    double lag_sum = 0;
    int64_t lag_max = 0;
  };

  Lane(const LoadOptions& options, std::string address, const ClientExtras& extras);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  // Closes the sessions, unless the server has failed to answer.
  ~Lane();

  // Opens all of the lane's sessions. It comes first.
  absl::Status Open(int64_t sessions);
  // Makes a group of some of them, and steps it once. Groups are numbered from 0.
  absl::Status AddGroup(const v1::ModelInfo& model, int64_t sessions);
  void Start(const Schedule& schedule) { schedule_ = schedule; }
  // Says that a step of `group` fell due at `due`.
  void Release(size_t group, Clock::time_point due);
  // Takes answers, and sends the steps that waited for them, until the schedule ends and all are
  // in.
  absl::Status Serve();
  void Cancel() { stream_->Cancel(); }

  int64_t steps() const { return steps_.load(std::memory_order_relaxed); }
  bool stored() const { return stored_; }
  const Tally& tally() const { return tally_; }

 private:
  struct Group {
    // Without inputs, which groups of one size share.
    v1::StreamRequest request;
    // When its oldest unanswered step fell due, and how many have.
    Clock::time_point due;
    int64_t owed = 0;
  };

  absl::Status Exchange(v1::StreamResponse& response);
  absl::Status Silence();
  void RecordLag(const v1::StepResponse& step);
  void Send(Group& group);
  void SendReady(Clock::time_point now);
  absl::Status Record(v1::StreamResponse& response, Clock::time_point now);

  const LoadOptions& options_;
  const std::string address_;
  const Client client_;
  bool stored_ = false;
  bool silent_ = false;
  // Every session, and how many are in groups.
  v1::OpenSessionsResponse opened_;
  int grouped_ = 0;
  std::unique_ptr<StepStream> stream_;
  Schedule schedule_;
  std::atomic<int64_t> steps_ = 0;
  Tally tally_;

  std::mutex mutex_;
  std::deque<Group> groups_;
  // By the number of rows.
  std::map<int64_t, TensorMessages> inputs_;
  // Groups whose step is due, but past the bound on unanswered messages.
  std::deque<Group*> ready_;
  size_t unanswered_ = 0;
  size_t max_unanswered_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_LOAD_LANE_H_
