#include "gruve/scheduler/work_queue.h"

namespace gruve {

void WorkQueue::Add(std::unique_ptr<Work> work) {
  const Work& added = *work;
  if (empty()) {
    busy_since_ = added.queued_at_;
    waiting_cost_ = 0;
  }
  waiting_cost_ += CostOf(added);
  const Key key = {typeid(added), added.key_};
  auto& same = waiting_[key];
  if (same.empty()) round_robin_.push_back(key);
  same.push_back(std::move(work));
}

Batch WorkQueue::Take() {
  Batch batch;
  if (round_robin_.empty()) return batch;
  const auto found = waiting_.find(round_robin_.front());
  round_robin_.pop_front();
  auto& [key, same] = *found;
  const int64_t full = key.second == nullptr ? 1 : kFullBatchRows;
  for (int64_t rows = 0; rows < full && !same.empty(); same.pop_front()) {
    rows += same.front()->weight_;
    waiting_cost_ -= CostOf(*same.front());
    batch.push_back(std::move(same.front()));
  }
  if (same.empty()) {
    waiting_.erase(found);
  } else {
    round_robin_.push_back(key);
  }
  return batch;
}

double WorkQueue::CostOf(const Work& work) {
  constexpr double kCostPerRow = 2e4;
  const WorkInfo& info = work.info_;
  if (info.requester == nullptr) return 0;
  return info.multiply_adds + kCostPerRow * static_cast<double>(info.rows);
}

void WorkQueue::RecordThroughput(double cost, Seconds taken) {
  constexpr double kDecay = 0.95;
  if (cost <= 0) return;
  recent_cost_ = kDecay * recent_cost_ + cost;
  recent_time_ = kDecay * recent_time_ + taken;
}

bool WorkQueue::IsOverloaded(Seconds limit, TimePoint now) const {
  // The throughput may have been measured on another model. So a short burst is not refused on the
  // estimate alone: the queue must also have been busy for part of the limit.
  constexpr double kMinBusyFraction = 0.25;
  return !empty() && now - busy_since_ >= kMinBusyFraction * limit &&
         waiting_cost_ * recent_time_ > limit * recent_cost_;
}

}  // namespace gruve
