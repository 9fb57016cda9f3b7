#include "gruve/session/keeper.h"

#include <algorithm>
#include <iterator>

#include "gruve/session/checkpoint_pass.h"
#include "gruve/session/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {

StoreOperation TombstoneOf(const ServedSession& session, SessionTable::Ending ending) {
  const auto lifetime = std::clamp<std::chrono::nanoseconds>(
      session.idle_timeout, std::chrono::minutes(1), kMaxTombstone);
  return {.kind = ending == SessionTable::Ending::kClosed ? StoreOperation::Kind::kClose
                                                          : StoreOperation::Kind::kExpire,
          .key = StoreKeyOf(session.name()),
          .epoch = session.epoch,
          .lifetime = std::chrono::ceil<std::chrono::milliseconds>(lifetime)};
}

Keeper::Keeper(KeeperOptions options, std::unique_ptr<StateStore> store, SessionTable& table)
    : options_(std::move(options)),
      store_(std::move(store)),
      is_shared_(store_->is_shared()),
      table_(table),
      durable_steps_(options_.durable_steps),
      saved_until_(table.Now()) {
  table_.keeper_ = this;
  thread_ = std::thread(&Keeper::Serve, this);
}

Keeper::~Keeper() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_one();
  lock.unlock();
  thread_.join();
  table_.keeper_ = nullptr;
}

absl::Status Keeper::Checkpoint() {
  std::unique_lock lock(mutex_);
  std::future<absl::Status> result = awaiting_checkpoint_.emplace_back().get_future();
  changed_.notify_one();
  lock.unlock();
  absl::Status status = result.get();
  if (status.ok()) return status;
  return Within(absl::StrCat(CheckpointPass::CountUnsaved(table_), " sessions are not saved"),
                status);
}

void Keeper::BeginDrain() {
  durable_steps_ = true;
  // The last checkpoint tries again, and is the one to report.
  if (is_up_) Checkpoint().IgnoreError();
}

StoreCounters Keeper::counters() const {
  const int64_t unsaved = CheckpointPass::CountUnsaved(table_);
  const std::lock_guard lock(mutex_);
  StoreCounters counters = counters_;
  counters.up = is_up_;
  counters.parked = table_.parked_count_;
  counters.unsaved_sessions = unsaved;
  counters.durable_lag_seconds = unsaved == 0 ? 0 : Seconds(table_.Now() - saved_until_).count();
  return counters;
}

absl::Status Keeper::Visit(std::function<absl::Status(StateStore&)> visit) {
  Errand errand = {.visit = std::move(visit),
                   .result = std::make_shared<std::promise<absl::Status>>()};
  std::future<absl::Status> result = errand.result->get_future();
  Submit({&errand, 1});
  return result.get();
}

std::chrono::nanoseconds Keeper::IdleOf(std::chrono::nanoseconds idle_timeout,
                                        std::chrono::milliseconds lifetime) const {
  const std::chrono::nanoseconds whole = idle_timeout + grace();
  const auto left = std::min(lifetime, std::chrono::ceil<std::chrono::milliseconds>(whole));
  return std::clamp<std::chrono::nanoseconds>(whole - left, {}, idle_timeout);
}

void Keeper::Bury(const ServedSession& session) {
  Errand errand = {TombstoneOf(session, SessionTable::Ending::kExpired)};
  Submit({&errand, 1});
}

void Keeper::Revoke(std::string key, uint64_t epoch) {
  // Past this, such records are left to expire.
  constexpr size_t kMaxRevocations = 1 << 17;
  const std::lock_guard lock(mutex_);
  if (revocations_.size() == kMaxRevocations) return;
  revocations_.push_back({.kind = StoreOperation::Kind::kErase,
                          .key = std::move(key),
                          .epoch = epoch,
                          .lifetime = kMaxTombstone});
}

void Keeper::HastenCheckpoint() {
  const std::lock_guard lock(mutex_);
  is_hastened_ = is_up_;
  changed_.notify_one();
}

void Keeper::CountRefusedRecord() {
  const std::lock_guard lock(mutex_);
  ++counters_.refused_records;
}

}  // namespace gruve
