#include "gruve/scheduler/work_queue.h"

#include <algorithm>

namespace gruve {

TimePoint WorkQueue::SeniorityOf(const Work& work) {
  return work.info_.live_since.value_or(work.queued_at_);
}

void WorkQueue::Add(std::unique_ptr<Work> work) {
  const Work& added = *work;
  if (empty()) {
    busy_since_ = added.queued_at_;
    waiting_cost_ = 0;
  }
  const Key key = {typeid(added), added.key_};
  Lane& lane = lanes_[{added.info_.owner, key}];
  if (lane.owner == nullptr) {
    OwnerLanes& owner = owners_[added.info_.owner];
    if (owner.lanes.empty()) {
      owner.owner = added.info_.owner;
      owner.among_turns = turns_.insert(turns_.end(), &owner);
    }
    std::list<Lane*>& of_key = lanes_of_key_[key];
    lane.owner = &owner;
    lane.key = key;
    lane.among_owners_lanes = owner.lanes.insert(owner.lanes.end(), &lane);
    lane.among_keys_lanes = of_key.insert(of_key.end(), &lane);
  }
  for (double* cost : {&waiting_cost_, &lane.owner->cost, &lane.cost}) *cost += CostOf(added);
  lane.by_seniority.emplace(SeniorityOf(added), ++arrivals_);
  lane.by_arrival.emplace_hint(lane.by_arrival.end(), arrivals_, std::move(work));
}

std::unique_ptr<Work> WorkQueue::Remove(Lane& lane, uint64_t arrival) {
  std::unique_ptr<Work> work = std::move(lane.by_arrival.extract(arrival).mapped());
  lane.by_seniority.erase({SeniorityOf(*work), arrival});
  for (double* cost : {&waiting_cost_, &lane.owner->cost, &lane.cost}) *cost -= CostOf(*work);
  if (!lane.by_arrival.empty()) return work;

  const Key key = *lane.key;
  const Owner owner = work->info_.owner;
  std::list<Lane*>& of_key = lanes_of_key_.at(key);
  of_key.erase(lane.among_keys_lanes);
  if (of_key.empty()) lanes_of_key_.erase(key);
  lane.owner->lanes.erase(lane.among_owners_lanes);
  if (lane.owner->lanes.empty()) {
    turns_.erase(lane.owner->among_turns);
    owners_.erase(owner);
  }
  lanes_.erase({owner, key});
  return work;
}

uint64_t WorkQueue::NextArrivalOf(const Lane& lane, TimePoint now) const {
  constexpr std::chrono::milliseconds kBacklog(20);
  const auto& [first, work] = *lane.by_arrival.begin();
  if (now - work->queued_at_ < kBacklog) return first;
  // Clients that step flat out always have a backlog, and their junior sessions must still advance.
  // Once work is being refused, it matters more that the senior ones keep up.
  const uint64_t period = has_shed_lately(now) ? 8 : 2;
  return (lane.taken + 1) % period == 0 ? first : lane.by_seniority.begin()->second;
}

Batch WorkQueue::Take(TimePoint now) {
  Batch batch;
  if (empty()) return batch;
  // The last turn ends only now, so that owners who have come meanwhile are ahead of its owner.
  if (turns_.front()->has_had_turn) {
    turns_.front()->has_had_turn = false;
    turns_.splice(turns_.end(), turns_, turns_.begin());
  }
  OwnerLanes& owner = *turns_.front();
  owner.has_had_turn = true;
  Lane* lane = owner.lanes.front();
  owner.lanes.splice(owner.lanes.end(), owner.lanes, owner.lanes.begin());
  // All owners who have work of this key fill the batch in turn. Once the lane whose turn it is has
  // run out, the others may add only a little, so that a lone step does not wait for a flood.
  constexpr int64_t kMaxRowsAfterLane = 64;
  const Lane* own_lane = lane;
  const Key key = *lane->key;
  std::list<Lane*>& of_key = lanes_of_key_.at(key);
  const int64_t full = key.second == nullptr ? 1 : kFullBatchRows;
  for (int64_t rows = 0;; lane = of_key.front()) {
    const uint64_t arrival = NextArrivalOf(*lane, now);
    const int64_t weight = lane->by_arrival.at(arrival)->weight_;
    // Work of over half a batch gains little from company, and would delay it.
    const bool runs_alone = weight > full / 2;
    if (!batch.empty() && runs_alone) return batch;
    if (own_lane == nullptr && rows + weight > kMaxRowsAfterLane) return batch;
    const bool empties_lane = lane->by_arrival.size() == 1;
    const bool is_last = runs_alone || (of_key.size() == 1 && empties_lane);
    if (lane == own_lane && empties_lane) own_lane = nullptr;
    of_key.splice(of_key.end(), of_key, lane->among_keys_lanes);
    ++lane->taken;
    batch.push_back(Remove(*lane, arrival));
    rows += weight;
    if (is_last || rows >= full) return batch;
  }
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

bool WorkQueue::IsTooMuch(double cost, TimePoint now) const {
  // The throughput may have been measured on another model. So a short burst is not refused on the
  // estimate alone: the queue must also have been busy for part of the limit.
  constexpr double kMinBusyFraction = 0.25;
  return !empty() && now - busy_since_ >= kMinBusyFraction * max_wait_ &&
         cost * recent_time_ > max_wait_ * recent_cost_;
}

const WorkQueue::OwnerLanes& WorkQueue::CostliestOwner() const {
  return *std::ranges::max(turns_, {}, &OwnerLanes::cost);
}

bool WorkQueue::IsOverloadedBy(Owner owner, TimePoint now) const {
  return IsTooMuch(waiting_cost_, now) && CostliestOwner().owner == owner;
}

Batch WorkQueue::Shed(TimePoint now) {
  Batch shed;
  while (IsTooMuch(waiting_cost_, now)) {
    Lane& lane = *std::ranges::max(CostliestOwner().lanes, {}, &Lane::cost);
    const uint64_t junior = lane.by_seniority.rbegin()->second;
    // Work waits only for what is ahead of it, however long it takes itself.
    const double cost = CostOf(*lane.by_arrival.at(junior));
    if (cost == 0 || !IsTooMuch(waiting_cost_ - cost, now)) break;
    shed.push_back(Remove(lane, junior));
    shed_at_ = now;
  }
  return shed;
}

Batch WorkQueue::TakeOverdue(TimePoint now) {
  std::vector<std::pair<Lane*, uint64_t>> overdue;
  for (auto& [name, lane] : lanes_) {
    for (const auto& [arrival, work] : lane.by_arrival) {
      if (work->info_.requester == nullptr || now - work->queued_at_ <= max_wait_) break;
      overdue.emplace_back(&lane, arrival);
    }
  }
  Batch batch;
  for (const auto& [lane, arrival] : overdue) batch.push_back(Remove(*lane, arrival));
  return batch;
}

}  // namespace gruve
