#include "gruve/load/load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "gruve/base/mutex.h"
#include "gruve/client/client.h"
#include "gruve/client/internal/address.h"
#include "gruve/client/internal/channel.h"
#include "gruve/client/internal/credentials.h"
#include "gruve/load/histogram.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr auto kProgressInterval = std::chrono::milliseconds(200);
// This limits the memory that a million sessions take, and still keeps the server busy.
constexpr size_t kMaxUnansweredBytes = 16 << 20;
constexpr int64_t kSessionsPerOpen = 8192;

// Makes one random frame, or one hop of audio. Integers are 1: a valid token, length or bool.
absl::StatusOr<NamedTensors> MakeUpFrame(const v1::ModelInfo& model) {
  NamedTensors frame;
  for (const v1::TensorInfo& input : model.inputs()) {
    if (input.is_state() || input.optional()) continue;
    if (input.unknown_rank()) {
      return Unsupported("cannot make up input ", Quoted(input.name()),
                         ", since the model does not declare its shape");
    }
    Shape sizes;
    for (const v1::Axis& axis : input.axes()) sizes.push_back(axis.size() < 0 ? 1 : axis.size());
    if (model.session().window() > 0 && input.has_time_axis()) sizes[input.time_axis()] = 1;
    if (model.has_audio() && input.has_time_axis())
      sizes[input.time_axis()] = model.session().hop();
    GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromProto(input.type()));
    GRUVE_ASSIGN_OR_RETURN(Tensor values,
                           IsFloating(type) ? Random(sizes, frame.size() + 1) : Ones(sizes, type));
    frame.push_back({input.name(), std::move(values)});
  }
  return frame;
}

absl::Status RepeatInRows(const NamedTensors& inputs, int64_t rows, TensorMessages& messages) {
  for (const auto& [name, tensor] : inputs) {
    Shape sizes = tensor.shape();
    sizes.insert(sizes.begin(), rows);
    GRUVE_ASSIGN_OR_RETURN(const Tensor data,
                           AllocateInProto(name, tensor.type(), sizes, *messages.Add()));
    GRUVE_RETURN_IF_ERROR(Copy(tensor, data));
  }
  return absl::OkStatus();
}

absl::Status FirstError(const v1::StreamResponse& response) {
  if (response.has_error()) return StatusFromProto(response.error());
  if (response.step().errors().empty()) return absl::OkStatus();
  return StatusFromProto(response.step().errors(0));
}

// One connection, and the groups of sessions that it steps.
//
// Call Open, AddGroup for each group, and Start. Then one thread calls Run, while others may call
// MarkDue, Cancel and steps. Read totals after Run has returned.
class LoadConnection {
 public:
  struct Schedule {
    // No step is sent after this time.
    Clock::time_point end;
    // The time from one step of a session to its next, or zero for a closed loop.
    std::chrono::duration<double> period{0};
  };

  struct Totals {
    int64_t errors = 0;
    absl::Status first_error;
    LatencyHistogram latencies;
    Clock::time_point last_answer;
    // The lag is the number of frames by which a row's durable position is behind its position.
    int64_t lag_rows = 0;
    double lag_sum = 0;
    int64_t lag_max = 0;
  };

  LoadConnection(const LoadOptions& options, std::string address, const ClientExtras& extras)
      : options_(options),
        address_(std::move(address)),
        client_(address_, options.client, extras) {}

  // Closes the sessions, unless the server has stopped answering.
  // Errors are ignored: a session that is already gone has been counted when its steps failed.
  ~LoadConnection() {
    if (unresponsive_) return;
    client_.CloseSessions(options_.model, {opened_.ids().begin(), opened_.ids().end()})
        .IgnoreError();
  }

  absl::Status Open(int64_t sessions) {
    // Sessions that close with their stream are never left behind, but they are also never stored.
    // So use them only if a trial session shows that the server has no store.
    GRUVE_ASSIGN_OR_RETURN(Session trial, client_.OpenSession(options_.model));
    stored_ = trial.durable_position().has_value();
    GRUVE_RETURN_IF_ERROR(trial.Close());

    GRUVE_ASSIGN_OR_RETURN(stream_, client_.OpenStepStream());
    for (int64_t left = sessions; left > 0; left -= kSessionsPerOpen) {
      v1::StreamRequest request;
      v1::OpenSessionsRequest& open = *request.mutable_open();
      open.set_model(options_.model);
      open.set_close_with_stream(!stored_);
      for (int64_t i = 0; i < std::min(left, kSessionsPerOpen); ++i) open.add_ids();
      v1::StreamResponse response;
      stream_->Send(request);
      GRUVE_RETURN_IF_ERROR(AwaitResponse(response));
      opened_.MergeFrom(response.open());
    }
    if (opened_.ids_size() == sessions && opened_.generations_size() == sessions) {
      return absl::OkStatus();
    }
    return absl::DataLossError("the server's answer does not have a session for each id");
  }

  // Makes a group of the next open sessions, and warms it up. Groups are numbered from 0.
  absl::Status AddGroup(const v1::ModelInfo& model, int64_t sessions) {
    const MutexLock lock(mutex_);
    if (!inputs_by_rows_.contains(sessions)) {
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs,
                             options_.inputs.empty() ? MakeUpFrame(model) : options_.inputs);
      GRUVE_RETURN_IF_ERROR(RepeatInRows(inputs, sessions, inputs_by_rows_[sessions]));
    }

    Group& group = groups_.emplace_back();
    group.request.set_tag(groups_.size() - 1);
    v1::StepRequest& step = *group.request.mutable_step();
    step.set_model(options_.model);
    step.set_accepts_frame_counts(true);
    for (int64_t i = 0; i < sessions; ++i, ++grouped_) {
      step.add_ids(opened_.ids(grouped_));
      step.add_generations(opened_.generations(grouped_));
    }
    step.mutable_positions()->Resize(step.ids_size(), 0);
    // Until its first window is full, a session would be timed at steps that compute nothing.
    for (int64_t frame = 0; frame < std::max<int64_t>(model.session().window(), 1); ++frame) {
      Send(group);
      v1::StreamResponse response;
      const absl::Status status = AwaitResponse(response);
      if (absl::IsInvalidArgument(status) && options_.inputs.empty()) {
        return Invalid(status.message(), "; its input was made up, so give that of a real step");
      }
      GRUVE_RETURN_IF_ERROR(status);
      *step.mutable_positions() = response.step().positions();
    }

    if (max_unanswered_ == 0) {
      size_t bytes = group.request.ByteSizeLong();
      for (const v1::Tensor& input : inputs_by_rows_[sessions]) bytes += input.data().size();
      max_unanswered_ = std::max<size_t>(kMaxUnansweredBytes / bytes, 4);
    }
    return absl::OkStatus();
  }

  void Start(const Schedule& schedule) { schedule_ = schedule; }

  // Records that a step of `group` became due at `due`, and sends it as soon as possible.
  void MarkDue(size_t group, Clock::time_point due) {
    const MutexLock lock(mutex_);
    if (groups_[group].backlog++ > 0) return;
    groups_[group].due = due;
    ready_.push_back(&groups_[group]);
    SendReady(Clock::now());
  }

  // Receives answers and sends the steps that waited for them, until the schedule has ended and
  // every step is answered.
  absl::Status Run() {
    v1::StreamResponse response;
    Clock::time_point heard = Clock::now();
    while (true) {
      const Clock::time_point give_up = heard + options_.client.timeout;
      const bool running = Clock::now() < schedule_.end;
      if (const MutexLock lock(mutex_); !running && unanswered_ == 0) return absl::OkStatus();
      GRUVE_ASSIGN_OR_RETURN(
          const bool received,
          stream_->Receive(response, running ? std::min(give_up, schedule_.end) : give_up));

      const MutexLock lock(mutex_);
      const Clock::time_point now = Clock::now();
      if (received) GRUVE_RETURN_IF_ERROR(Record(response, now));
      if (received || unanswered_ == 0) heard = now;
      if (now >= heard + options_.client.timeout) return GiveUpOnServer();
    }
  }

  void Cancel() { stream_->Cancel(); }

  int64_t steps() const { return steps_.load(std::memory_order_relaxed); }
  bool stored() const { return stored_; }
  const Totals& totals() const { return totals_; }

 private:
  // The sessions that one message steps.
  struct Group {
    // Send swaps in the inputs, which groups of one size share.
    v1::StreamRequest request;
    // When the oldest unanswered step became due, and how many steps are due and unanswered.
    Clock::time_point due;
    int64_t backlog = 0;
  };

  absl::Status AwaitResponse(v1::StreamResponse& response) {
    GRUVE_ASSIGN_OR_RETURN(const bool received,
                           stream_->Receive(response, Clock::now() + options_.client.timeout));
    if (!received) return GiveUpOnServer();
    return FirstError(response);
  }

  absl::Status GiveUpOnServer() {
    unresponsive_ = true;
    return internal::NoAnswerError(address_, options_.client.timeout);
  }

  void RecordLag(const v1::StepResponse& step) {
    if (step.durable_positions_size() != step.positions_size() || !step.errors().empty()) return;
    int64_t sum = 0;
    for (int row = 0; row < step.positions_size(); ++row) {
      const auto lag = static_cast<int64_t>(step.positions(row) - step.durable_positions(row));
      sum += lag;
      totals_.lag_max = std::max(totals_.lag_max, lag);
    }
    totals_.lag_sum += static_cast<double>(sum);
    totals_.lag_rows += step.positions_size();
  }

  void Send(Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    v1::StepRequest& step = *group.request.mutable_step();
    TensorMessages& shared = inputs_by_rows_[step.ids_size()];
    step.mutable_inputs()->Swap(&shared);
    stream_->Send(group.request);
    step.mutable_inputs()->Swap(&shared);
  }

  void SendReady(Clock::time_point now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (; now < schedule_.end && !ready_.empty() && unanswered_ < max_unanswered_; ++unanswered_) {
      Send(*ready_.front());
      ready_.pop_front();
    }
  }

  absl::Status Record(v1::StreamResponse& response, Clock::time_point now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (response.tag() >= groups_.size()) {
      return absl::DataLossError("an answer has an unknown tag");
    }
    Group& group = groups_[response.tag()];
    v1::StepRequest& step = *group.request.mutable_step();
    int64_t answered = 0;
    if (response.step().positions_size() == step.ids_size()) {
      if (stored_) RecordLag(response.step());
      for (const v1::RowError& error : response.step().errors()) {
        // Keep the old position if the row was refused before its session was looked up.
        const auto row = static_cast<int>(error.row());
        if (error.generation() != 0 || row < 0 || row >= step.ids_size()) continue;
        response.mutable_step()->set_positions(row, step.positions(row));
      }
      step.mutable_positions()->Swap(response.mutable_step()->mutable_positions());
      answered = step.ids_size() - response.step().errors_size();
    }
    steps_.fetch_add(answered, std::memory_order_relaxed);
    totals_.errors += step.ids_size() - answered;
    totals_.first_error.Update(FirstError(response));
    totals_.latencies.Add(now - group.due, answered);
    totals_.last_answer = now;

    --unanswered_;
    if (schedule_.period.count() == 0) {
      group.due = now;
      ready_.push_back(&group);
    } else if (--group.backlog > 0) {
      group.due += std::chrono::round<Clock::duration>(schedule_.period);
      ready_.push_back(&group);
    }
    SendReady(now);
    return absl::OkStatus();
  }

  const LoadOptions& options_;
  const std::string address_;
  const Client client_;
  bool stored_ = false;
  bool unresponsive_ = false;
  // All open sessions, and how many of them are in groups so far.
  v1::OpenSessionsResponse opened_;
  int grouped_ = 0;
  std::unique_ptr<StepStream> stream_;
  Schedule schedule_;
  std::atomic<int64_t> steps_ = 0;
  Totals totals_;

  Mutex mutex_;
  std::deque<Group> groups_ ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, TensorMessages> inputs_by_rows_ ABSL_GUARDED_BY(mutex_);
  // Groups whose step is due, but must wait until fewer messages are unanswered.
  std::deque<Group*> ready_ ABSL_GUARDED_BY(mutex_);
  size_t unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t max_unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
};

absl::Status CheckRange(const char* name, double value, double least, double most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " is ", value, ", expected ", least, " to ", static_cast<int64_t>(most));
}

int64_t GroupCount(const LoadOptions& options) {
  return (options.sessions + options.per_message - 1) / options.per_message;
}

int64_t GroupSize(const LoadOptions& options, int64_t group) {
  return std::min(options.per_message, options.sessions - group * options.per_message);
}

absl::Status CheckLoadOptions(const LoadOptions& options) {
  GRUVE_RETURN_IF_ERROR(
      CheckRange("the number of sessions", static_cast<double>(options.sessions), 1, 1e8));
  GRUVE_RETURN_IF_ERROR(CheckRange("the number of steps a message",
                                   static_cast<double>(options.per_message), 1, 65536));
  GRUVE_RETURN_IF_ERROR(CheckRange("the number of connections", options.connections, 1, 1024));
  GRUVE_RETURN_IF_ERROR(CheckRange("the number of seconds", options.seconds, 0.001, 1e7));
  if (options.rate != 0) GRUVE_RETURN_IF_ERROR(CheckRange("the rate", options.rate, 1, 1e9));
  if (options.connections > GroupCount(options)) {
    return Invalid(options.sessions, " sessions at ", options.per_message,
                   " a message are too few to use ", options.connections, " connections");
  }
  return absl::OkStatus();
}

// Marks each group's steps as due at evenly spaced times, until `end` or its own destruction. It
// has a thread of its own, because gRPC's waits are rounded to milliseconds.
class Pacer {
 public:
  Pacer(const LoadOptions& options, std::deque<LoadConnection>& connections,
        Clock::time_point start, Clock::time_point end)
      : thread_([&, start, end] { Run(options, connections, start, end); }) {}

  ~Pacer() {
    stop_.set_value();
    thread_.join();
  }

 private:
  void Run(const LoadOptions& options, std::deque<LoadConnection>& connections,
           Clock::time_point start, Clock::time_point end) {
    // By default, Linux may wake a thread 50 µs late.
    prctl(PR_SET_TIMERSLACK, 1);
    const int64_t groups = GroupCount(options);
    const auto count = static_cast<int64_t>(connections.size());
    for (int64_t turn = 0, steps = 0;; ++turn) {
      const int64_t group = turn % groups;
      const Clock::time_point due = start + std::chrono::round<Clock::duration>(
                                                Seconds(static_cast<double>(steps) / options.rate));
      if (due >= end || Clock::now() >= end) return;
      if (stopped_.wait_until(due) == std::future_status::ready) return;
      connections[group % count].MarkDue(group / count, due);
      steps += GroupSize(options, group);
    }
  }

  std::promise<void> stop_;
  const std::future<void> stopped_ = stop_.get_future();
  std::thread thread_;
};

int64_t CountSteps(const std::deque<LoadConnection>& connections) {
  int64_t steps = 0;
  for (const LoadConnection& connection : connections) steps += connection.steps();
  return steps;
}

absl::Status RunTimedPart(const LoadOptions& options, std::deque<LoadConnection>& connections,
                          Clock::time_point start) {
  const Clock::time_point end =
      start + std::chrono::round<Clock::duration>(Seconds(options.seconds));
  const double period = options.rate > 0 ? static_cast<double>(options.sessions) / options.rate : 0;
  // The first failure cancels the other connections, so it is the one to report.
  absl::Status failure;
  std::once_flag failed;
  std::vector<std::future<void>> running;
  for (LoadConnection& connection : connections) {
    connection.Start({end, Seconds(period)});
    running.push_back(std::async(std::launch::async, [&] {
      const absl::Status status = connection.Run();
      if (status.ok()) return;
      std::call_once(failed, [&] { failure = status; });
      for (LoadConnection& other : connections) other.Cancel();
    }));
  }

  std::optional<Pacer> pacer;
  if (options.rate > 0) {
    pacer.emplace(options, connections, start, end);
  } else {
    for (int64_t group = 0; group < GroupCount(options); ++group) {
      connections[group % connections.size()].MarkDue(group / connections.size(), Clock::now());
    }
  }
  for (const std::future<void>& connection : running) {
    while (connection.wait_for(kProgressInterval) != std::future_status::ready) {
      if (options.on_progress) {
        options.on_progress(Seconds(Clock::now() - start).count(), CountSteps(connections));
      }
    }
  }
  return failure;
}

LoadResult Summarise(const LoadOptions& options, const std::deque<LoadConnection>& connections,
                     Clock::time_point start) {
  LoadResult result = {.seconds = options.seconds,
                       .steps = CountSteps(connections),
                       .connections = static_cast<int>(connections.size())};
  int64_t lag_rows = 0;
  double lag_sum = 0;
  LatencyHistogram latencies;
  for (const LoadConnection& connection : connections) {
    const LoadConnection::Totals& totals = connection.totals();
    result.seconds = std::max(result.seconds, Seconds(totals.last_answer - start).count());
    result.errors += totals.errors;
    if (result.first_error.empty()) result.first_error = std::string(totals.first_error.message());
    latencies.Merge(totals.latencies);
    result.stored = result.stored || connection.stored();
    result.durable_lag_max = std::max(result.durable_lag_max, totals.lag_max);
    lag_rows += totals.lag_rows;
    lag_sum += totals.lag_sum;
  }
  if (lag_rows > 0) result.durable_lag_mean = lag_sum / static_cast<double>(lag_rows);
  const auto due = static_cast<int64_t>(options.rate * options.seconds);
  result.missed = std::max<int64_t>(due - result.steps - result.errors, 0);
  result.steps_per_second = static_cast<double>(result.steps) / result.seconds;
  result.p50_us = latencies.QuantileMicros(0.5);
  result.p90_us = latencies.QuantileMicros(0.9);
  result.p99_us = latencies.QuantileMicros(0.99);
  result.max_us = latencies.QuantileMicros(1);
  return result;
}

absl::Status OpenConnections(const LoadOptions& options, const v1::ModelInfo& model,
                             std::deque<LoadConnection>& connections) {
  GRUVE_ASSIGN_OR_RETURN(const auto replicas, internal::ResolveEndpoints(options.address));
  const int64_t groups = GroupCount(options);
  const int64_t count = std::clamp<int64_t>(std::ssize(replicas), options.connections, groups);
  for (int64_t i = 0; i < count; ++i) {
    const internal::Endpoint& replica = replicas[i % replicas.size()];
    ClientExtras extras = options.extras;
    if (internal::UsesTls(extras.tls) && extras.tls.server_name.empty()) {
      extras.tls.server_name = replica.name;
    }
    int64_t sessions = 0;
    for (int64_t group = i; group < groups; group += count) sessions += GroupSize(options, group);
    GRUVE_RETURN_IF_ERROR(
        connections.emplace_back(options, replica.address, extras).Open(sessions));
  }
  for (int64_t group = 0; group < groups; ++group) {
    GRUVE_RETURN_IF_ERROR(connections[group % count].AddGroup(model, GroupSize(options, group)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const LoadOptions& options) {
  GRUVE_RETURN_IF_ERROR(CheckLoadOptions(options));
  GRUVE_ASSIGN_OR_RETURN(
      const v1::ModelInfo model,
      Client(options.address, options.client, options.extras).DescribeModel(options.model));
  if (!model.error().empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("model ", Quoted(options.model), " failed to load: ", model.error()));
  }
  std::deque<LoadConnection> connections;
  GRUVE_RETURN_IF_ERROR(OpenConnections(options, model, connections));

  if (options.on_start) options.on_start();
  const Clock::time_point start = Clock::now();
  GRUVE_RETURN_IF_ERROR(RunTimedPart(options, connections, start));
  return Summarise(options, connections, start);
}

}  // namespace gruve
