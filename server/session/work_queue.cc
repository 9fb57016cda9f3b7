#include "gruve/session/work_queue.h"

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
  if (same.empty()) turns_.push_back(key);
  same.push_back(std::move(work));
}

Batch WorkQueue::Take() {
  Batch batch;
  if (turns_.empty()) return batch;
  const auto found = waiting_.find(turns_.front());
  turns_.pop_front();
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
    turns_.push_back(key);
  }
  return batch;
}

double WorkQueue::CostOf(const Work& work) {
  constexpr double kCostOfARow = 2e4;
  const Demand& demand = work.demand_;
  if (demand.requester == nullptr) return 0;
  return demand.multiply_adds + kCostOfARow * static_cast<double>(demand.rows);
}

void WorkQueue::NotePace(double cost, Seconds taken) {
  constexpr double kKept = 0.95;
  if (cost <= 0) return;
  recent_cost_ = kKept * recent_cost_ + cost;
  recent_time_ = kKept * recent_time_ + taken;
}

bool WorkQueue::IsBehind(Seconds limit, std::chrono::steady_clock::time_point now) const {
  // The pace may be that of another model, so a burst is not refused on the estimate alone.
  constexpr double kShareToBeSure = 0.25;
  return !empty() && now - busy_since_ >= kShareToBeSure * limit &&
         waiting_cost_ * recent_time_ > limit * recent_cost_;
}

}  // namespace gruve
