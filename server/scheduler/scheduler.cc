#include "gruve/scheduler/scheduler.h"

#include <algorithm>

#include "gruve/access/shared_limit.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class Task final : public Work {
 public:
  Task(std::function<void(Worker&)> run, Owner owner, const void* key, int64_t weight)
      : Work(key, weight, {.owner = owner}), run_(std::move(run)) {}
  void RunBatch(const Batch& batch, Worker& worker) override {
    for (const auto& each : batch) static_cast<Task&>(*each).run_(worker);
  }

 private:
  const std::function<void(Worker&)> run_;
};

absl::Status CheckWorkSize(const WorkInfo& info, const WorkLimits& limits) {
  if (info.frames_per_row > limits.max_frames) {
    return TooLarge("the request has ", info.frames_per_row, " frames, above the limit of ",
                    limits.max_frames);
  }
  if (info.multiply_adds > limits.max_multiply_adds) {
    return TooLarge("the request takes ", info.multiply_adds, " multiply-adds, above the limit of ",
                    limits.max_multiply_adds);
  }
  if (info.working_bytes > limits.max_working_bytes) {
    return TooLarge("the request needs ", info.working_bytes,
                    " bytes of working memory, above the server's limit of ",
                    limits.max_working_bytes, ", which --max-working-mib sets");
  }
  return absl::OkStatus();
}

absl::Status OverloadedError(const WorkLimits& limits) {
  return BusyLimitError(/*is_full=*/true,
                        absl::StrCat(limits.max_queue_time.count(), " seconds of queued work"));
}

}  // namespace

std::unique_ptr<Work> MakeTask(std::function<void(Worker&)> run, Owner owner, const void* key,
                               int64_t weight) {
  return std::make_unique<Task>(std::move(run), owner, key, weight);
}

void Mailbox::Post(std::function<void(Worker&)> task) {
  const MutexLock lock(mutex_);
  if (!wake_) return bulk_.Add(std::move(task));
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) wake_();
}

void Mailbox::Listen(std::function<void()> wake) {
  const MutexLock lock(mutex_);
  wake_ = std::move(wake);
}

void Mailbox::Deliver(Worker& worker) {
  MutexLock lock(mutex_);
  const auto tasks = std::exchange(tasks_, {});
  lock.Unlock();
  for (const auto& task : tasks) task(worker);
}

Worker::Worker(BulkPool& bulk)
    : bulk_(bulk),
      mailbox_(std::make_shared<Mailbox>(bulk)),
      queue_(bulk.limits().max_queue_time) {}

TimePoint Worker::Now() const { return bulk_.Now(); }

void Worker::Schedule(std::unique_ptr<Work> work, bool is_long) {
  const TimePoint now = work->queued_at_ = Now();
  const bool can_be_refused = work->info_.requester != nullptr;
  if (can_be_refused) {
    const absl::Status status = CheckWorkSize(work->info_, bulk_.limits());
    if (!status.ok()) return work->Refuse(status, *this);
  }
  if (is_long) return RefuseAsOverloaded(bulk_.Add(std::move(work)));
  if (can_be_refused) NoteRequestOf(work->info_.owner);
  queue_.Add(std::move(work));
  ++scheduled_count_;
  if (can_be_refused) RefuseAsOverloaded(queue_.Shed(now));
}

void Worker::Schedule(std::function<void(Worker&)> task, bool is_long, Owner owner) {
  Schedule(MakeTask(std::move(task), owner), is_long);
}

void Worker::ScheduleGrouped(std::function<void(Worker&)> task, Owner owner) {
  Schedule(MakeTask(std::move(task), owner, /*key=*/this), /*is_long=*/false);
}

void Worker::ScheduleIntake(std::function<void(Worker&)> task, Owner owner) {
  Schedule(MakeTask(std::move(task), owner, /*key=*/&queue_, WorkQueue::kFullBatchRows),
           /*is_long=*/false);
}

void Worker::RefuseAsOverloaded(const Batch& batch) {
  for (const auto& work : batch) work->Refuse(OverloadedError(bulk_.limits()), *this);
}

absl::Status Worker::CheckNotOverloaded(Owner owner) const {
  if (!has_work() || !queue_.IsOverloadedBy(owner, Now())) return absl::OkStatus();
  return OverloadedError(bulk_.limits());
}

void Worker::RunNext() {
  const TimePoint now = Now();
  RefuseAsOverloaded(queue_.Shed(now));
  // Senior streams lengthen the wait of the others. Short of overload, that is no reason to refuse.
  if (queue_.has_shed_lately(now)) RefuseAsOverloaded(queue_.TakeOverdue(now));
  const Throughput throughput = Run(queue_.Take(now));
  queue_.RecordThroughput(throughput.cost, throughput.taken);
}

void Worker::CountBatch(const Batch& batch, TimePoint now) {
  batch_was_abandoned_ = std::ranges::any_of(batch, [](const auto& work) {
    const Requester* requester = work->info_.requester;
    return requester != nullptr && !requester->CheckWanted().ok();
  });
  ModelCounters* counters = batch[0]->info_.counters;
  if (counters == nullptr) return;
  const auto nanoseconds = [](std::chrono::nanoseconds time) { return time.count(); };
  int64_t rows = 0;
  for (const auto& work : batch) {
    rows += work->info_.rows;
    counters->queue.Add(nanoseconds(batch_started_ - work->queued_at_));
  }
  counters->compute.Add(nanoseconds(now - batch_started_), std::ssize(batch));
  counters->batch_rows.Add(rows);
}

Worker::Throughput Worker::Run(Batch batch) {
  Throughput throughput;
  for (std::unique_ptr<Work>& work : batch) {
    const Requester* requester = work->info_.requester;
    if (requester == nullptr) continue;
    if (const absl::Status wanted = requester->CheckWanted(); wanted.ok()) {
      throughput.cost += WorkQueue::CostOf(*work);
    } else {
      std::exchange(work, nullptr)->Refuse(wanted, *this);
    }
  }
  std::erase(batch, nullptr);
  if (batch.empty()) return throughput;
  batch_started_ = Now();
  batch[0]->RunBatch(batch, *this);
  throughput.taken = Now() - batch_started_;
  // One huge request must not pin its scratch memory for ever.
  workspace_.Trim(Workspace::kMaxKeptBytes);
  next_states_.Trim(Workspace::kMaxKeptBytes);
  return std::exchange(batch_was_abandoned_, false) ? Throughput() : throughput;
}

}  // namespace gruve
