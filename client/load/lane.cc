#include "gruve/load/lane.h"

#include <algorithm>
#include <utility>

#include "gruve/client/internal/channel.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Bounds the memory that a million sessions take, yet never leaves the server short of work.
constexpr size_t kMaxUnansweredBytes = 16 << 20;
constexpr int64_t kSessionsPerOpen = 8192;

// One frame for each row. Integers are 1, which is a valid token, a length of one frame and true.
absl::Status MakeInputs(const v1::ModelInfo& model, int64_t rows, TensorMessages& messages) {
  for (const v1::TensorInfo& input : model.inputs()) {
    if (input.is_state() || input.optional()) continue;
    if (input.unknown_rank()) {
      return Unsupported("cannot make up input ", Quoted(input.name()),
                         ", since the model does not declare its shape");
    }
    Shape sizes = {rows};
    for (const v1::Axis& axis : input.axes()) sizes.push_back(axis.size() < 0 ? 1 : axis.size());
    GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromProto(input.type()));
    GRUVE_ASSIGN_OR_RETURN(const Tensor data,
                           AllocateInProto(input.name(), type, sizes, *messages.Add()));
    GRUVE_ASSIGN_OR_RETURN(const Tensor values,
                           IsFloating(type) ? Random(sizes, messages.size()) : Ones(sizes, type));
    GRUVE_RETURN_IF_ERROR(Copy(values, data));
  }
  return absl::OkStatus();
}

absl::Status FirstError(const v1::StreamResponse& response) {
  if (response.has_error()) {
    return StatusFromProto(response.error().code(), response.error().message());
  }
  if (response.step().errors().empty()) return absl::OkStatus();
  return StatusFromProto(response.step().errors(0).code(), response.step().errors(0).message());
}

}  // namespace

Lane::Lane(const LoadOptions& options, std::string address, const ClientExtras& extras)
    : options_(options), address_(std::move(address)), client_(address_, options.client, extras) {}

// Sessions that are already gone have shown up as errors of their steps.
Lane::~Lane() {
  if (silent_) return;
  client_.CloseSessions(options_.model, {opened_.ids().begin(), opened_.ids().end()}).IgnoreError();
}

absl::Status Lane::Open(int64_t sessions) {
  // Sessions that close with their stream leave nothing behind, but a store would not keep them.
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
    GRUVE_RETURN_IF_ERROR(Exchange(response));
    opened_.MergeFrom(response.open());
  }
  if (opened_.ids_size() == sessions && opened_.generations_size() == sessions) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the server's answer does not have a session for each id");
}

absl::Status Lane::AddGroup(const v1::ModelInfo& model, int64_t sessions) {
  if (!inputs_.contains(sessions)) {
    GRUVE_RETURN_IF_ERROR(MakeInputs(model, sessions, inputs_[sessions]));
  }

  Group& group = groups_.emplace_back();
  group.request.set_tag(groups_.size() - 1);
  v1::StepRequest& step = *group.request.mutable_step();
  step.set_model(options_.model);
  for (int64_t i = 0; i < sessions; ++i, ++grouped_) {
    step.add_ids(opened_.ids(grouped_));
    step.add_generations(opened_.generations(grouped_));
  }
  step.mutable_positions()->Resize(step.ids_size(), 0);
  Send(group);
  v1::StreamResponse response;
  GRUVE_RETURN_IF_ERROR(Exchange(response));
  *step.mutable_positions() = response.step().positions();

  if (max_unanswered_ == 0) {
    size_t bytes = group.request.ByteSizeLong();
    for (const v1::Tensor& input : inputs_[sessions]) bytes += input.data().size();
    max_unanswered_ = std::max<size_t>(kMaxUnansweredBytes / bytes, 4);
  }
  return absl::OkStatus();
}

absl::Status Lane::Exchange(v1::StreamResponse& response) {
  GRUVE_ASSIGN_OR_RETURN(const bool received,
                         stream_->Receive(response, Clock::now() + options_.client.timeout));
  if (!received) return Silence();
  return FirstError(response);
}

absl::Status Lane::Silence() {
  silent_ = true;
  return internal::NoAnswer(address_, options_.client.timeout);
}

void Lane::Send(Group& group) {
  v1::StepRequest& step = *group.request.mutable_step();
  TensorMessages& shared = inputs_[step.ids_size()];
  step.mutable_inputs()->Swap(&shared);
  stream_->Send(group.request);
  step.mutable_inputs()->Swap(&shared);
}

void Lane::SendReady(Clock::time_point now) {
  for (; now < schedule_.end && !ready_.empty() && unanswered_ < max_unanswered_; ++unanswered_) {
    Send(*ready_.front());
    ready_.pop_front();
  }
}

void Lane::Release(size_t group, Clock::time_point due) {
  const std::lock_guard lock(mutex_);
  if (groups_[group].owed++ > 0) return;
  groups_[group].due = due;
  ready_.push_back(&groups_[group]);
  SendReady(Clock::now());
}

absl::Status Lane::Serve() {
  v1::StreamResponse response;
  Clock::time_point heard = Clock::now();
  while (true) {
    const Clock::time_point give_up = heard + options_.client.timeout;
    const bool running = Clock::now() < schedule_.end;
    if (const std::lock_guard lock(mutex_); !running && unanswered_ == 0) return absl::OkStatus();
    GRUVE_ASSIGN_OR_RETURN(
        const bool received,
        stream_->Receive(response, running ? std::min(give_up, schedule_.end) : give_up));

    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    if (received) GRUVE_RETURN_IF_ERROR(Record(response, now));
    if (received || unanswered_ == 0) heard = now;
    if (now >= heard + options_.client.timeout) {
      return Silence();
    }
  }
}

absl::Status Lane::Record(v1::StreamResponse& response, Clock::time_point now) {
  if (response.tag() >= groups_.size()) return absl::DataLossError("an answer has an unknown tag");
  Group& group = groups_[response.tag()];
  v1::StepRequest& step = *group.request.mutable_step();
  int64_t answered = 0;
  if (response.step().positions_size() == step.ids_size()) {
    if (stored_) RecordLag(response.step());
    for (const v1::RowError& error : response.step().errors()) {
      // Refused before its session was looked at, so the answer does not have its position.
      const auto row = static_cast<int>(error.row());
      if (error.generation() != 0 || row < 0 || row >= step.ids_size()) continue;
      response.mutable_step()->set_positions(row, step.positions(row));
    }
    step.mutable_positions()->Swap(response.mutable_step()->mutable_positions());
    answered = step.ids_size() - response.step().errors_size();
  }
  steps_.fetch_add(answered, std::memory_order_relaxed);
  tally_.errors += step.ids_size() - answered;
  tally_.first_error.Update(FirstError(response));
  tally_.latencies.Add(now - group.due, answered);
  tally_.last_answer = now;

  --unanswered_;
  if (schedule_.period.count() == 0) {
    group.due = now;
    ready_.push_back(&group);
  } else if (--group.owed > 0) {
    group.due += std::chrono::round<Clock::duration>(schedule_.period);
    ready_.push_back(&group);
  }
  SendReady(now);
  return absl::OkStatus();
}

void Lane::RecordLag(const v1::StepResponse& step) {
  if (step.durable_positions_size() != step.positions_size() || !step.errors().empty()) return;
  int64_t sum = 0;
  for (int row = 0; row < step.positions_size(); ++row) {
    const auto lag = static_cast<int64_t>(step.positions(row) - step.durable_positions(row));
    sum += lag;
    tally_.lag_max = std::max(tally_.lag_max, lag);
  }
  tally_.lag_sum += static_cast<double>(sum);
  tally_.lag_rows += step.positions_size();
}

}  // namespace gruve
