#include "gruve/persistence/session_persister.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "gruve/log/log.h"
#include "gruve/persistence/session_record.h"
#include "gruve/persistence/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status StoreFullError() {
  return absl::UnavailableError("the state store failed: it is full");
}

std::chrono::nanoseconds ThreadCpuTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

bool FoundNoRoom(const StoreOperation& operation) {
  return operation.outcome == StoreOperation::Outcome::kFull;
}

// Posts one task to each mailbox, so that a worker wakes once and batches the steps that follow.
void PostResults(std::span<StoreRequest> requests, const absl::Status& status) {
  absl::flat_hash_map<Mailbox*, std::shared_ptr<std::vector<StoreRequest>>> by_mailbox;
  for (StoreRequest& request : requests) {
    if (request.result) request.result->set_value(status);
    if (!request.done) continue;
    auto& same = by_mailbox[request.mailbox.get()];
    if (!same) same = std::make_shared<std::vector<StoreRequest>>();
    same->push_back(std::move(request));
  }
  for (auto& [key, same] : by_mailbox) {
    const std::shared_ptr<Mailbox> mailbox = same->front().mailbox;
    mailbox->Post([same = std::move(same), status](Worker& worker) {
      for (StoreRequest& request : *same) {
        std::exchange(request.done, {})(FoundNoRoom(request.operation) ? StoreFullError() : status,
                                        request.operation, worker);
      }
    });
  }
}

}  // namespace

StoreOperation TombstoneOf(const ServedSession& session, SessionTable::EndReason reason) {
  const auto lifetime = std::clamp<std::chrono::nanoseconds>(
      session.idle_timeout, std::chrono::minutes(1), kMaxTombstoneLifetime);
  return {.kind = reason == SessionTable::EndReason::kClosed ? StoreOperation::Kind::kClose
                                                             : StoreOperation::Kind::kExpire,
          .key = StoreKeyOf(session.name()),
          .epoch = session.epoch,
          .lifetime = std::chrono::ceil<std::chrono::milliseconds>(lifetime)};
}

SessionPersister::SessionPersister(PersisterOptions options, std::unique_ptr<StateStore> store,
                                   SessionTable& table)
    : options_(std::move(options)),
      store_(std::move(store)),
      is_shared_(store_->is_shared()),
      table_(table),
      durable_steps_(options_.durable_steps),
      saved_until_(table.Now()) {
  table_.set_backing_store(this);
  thread_ = std::thread(&SessionPersister::RunThread, this);
}

SessionPersister::~SessionPersister() {
  Stop();
  table_.set_backing_store(nullptr);
}

void SessionPersister::Stop() {
  MutexLock lock(mutex_);
  is_stopping_ = true;
  changed_.NotifyOne();
  lock.Unlock();
  if (thread_.joinable()) thread_.join();
}

absl::Status SessionPersister::Checkpoint() {
  MutexLock lock(mutex_);
  std::future<absl::Status> result = awaiting_checkpoint_.emplace_back().get_future();
  changed_.NotifyOne();
  lock.Unlock();
  absl::Status status = result.get();
  if (status.ok()) return status;
  return Within(absl::StrCat(table_.CountUnsaved(), " sessions are not saved"), status);
}

void SessionPersister::BeginDrain() {
  durable_steps_ = true;
  // An error is ignored here, since the last checkpoint tries again and reports it.
  if (is_up_) Checkpoint().IgnoreError();
}

StoreCounters SessionPersister::counters() const {
  const int64_t unsaved = table_.CountUnsaved();
  const MutexLock lock(mutex_);
  StoreCounters counters = counters_;
  counters.up = is_up_;
  counters.parked = table_.parked_count();
  counters.unsaved_sessions = unsaved;
  counters.durable_lag_seconds = unsaved == 0 ? 0 : Seconds(table_.Now() - saved_until_).count();
  return counters;
}

absl::Status SessionPersister::CallStore(std::function<absl::Status(StateStore&)> call) {
  StoreRequest request = {.call = std::move(call),
                          .result = std::make_shared<std::promise<absl::Status>>()};
  std::future<absl::Status> result = request.result->get_future();
  Submit({&request, 1});
  return result.get();
}

StoreOperation SessionPersister::MakeWrite(const ServedSession& session,
                                           std::chrono::nanoseconds idle) const {
  const auto left = std::max(session.idle_timeout - idle, {});
  return {.kind = StoreOperation::Kind::kPut,
          .key = StoreKeyOf(session.name()),
          .epoch = session.epoch,
          .lifetime = std::chrono::ceil<std::chrono::milliseconds>(left + grace())};
}

std::chrono::nanoseconds SessionPersister::IdleTimeOf(std::chrono::nanoseconds idle_timeout,
                                                      std::chrono::milliseconds lifetime) const {
  const std::chrono::nanoseconds whole = idle_timeout + grace();
  const auto left = std::min(lifetime, std::chrono::ceil<std::chrono::milliseconds>(whole));
  return std::clamp<std::chrono::nanoseconds>(whole - left, {}, idle_timeout);
}

void SessionPersister::WriteTombstone(const ServedSession& session) {
  StoreRequest request = {TombstoneOf(session, SessionTable::EndReason::kExpired)};
  Submit({&request, 1});
}

void SessionPersister::EraseAbandonedRecord(std::string key, uint64_t epoch) {
  // Beyond this many, abandoned records are left to expire.
  constexpr size_t kMaxErasures = 1 << 17;
  const MutexLock lock(mutex_);
  if (erasures_.size() == kMaxErasures) return;
  erasures_.push_back({.kind = StoreOperation::Kind::kErase,
                       .key = std::move(key),
                       .epoch = epoch,
                       .lifetime = kMaxTombstoneLifetime});
}

void SessionPersister::RequestCheckpoint() {
  const MutexLock lock(mutex_);
  is_checkpoint_requested_ = is_up_;
  changed_.NotifyOne();
}

void SessionPersister::CountRefusedRecord() {
  const MutexLock lock(mutex_);
  ++counters_.refused_records;
}

void SessionPersister::Submit(std::span<StoreRequest> requests) {
  // Tombstones are optional, so they get only half the queue. A mass expiry then leaves room for
  // clients' requests.
  const bool is_optional = !requests.front().done && !requests.front().result;
  const size_t room = options_.max_waiting_requests / (is_optional ? 2 : 1);
  MutexLock lock(mutex_);
  if (is_stopping_) {
    lock.Unlock();
    return PostResults(requests, absl::UnavailableError("the server is shutting down"));
  }
  if (requests_.size() >= room) {
    lock.Unlock();
    return PostResults(requests, absl::UnavailableError(absl::StrCat(
                                     "the state store is behind: ", options_.max_waiting_requests,
                                     " sessions are waiting for it")));
  }
  std::ranges::move(requests, std::back_inserter(requests_));
  changed_.NotifyOne();
}

void SessionPersister::RunThread() {
  constexpr std::chrono::seconds kMaintenanceInterval(1);
  pthread_setname_np(pthread_self(), "gruve-store");
  TimePoint maintenance_at = table_.Now();
  TimePoint checkpoint_at = maintenance_at + options_.checkpoint_interval;
  for (bool is_last = false; !is_last;) {
    MutexLock lock(mutex_);
    const auto wake_at =
        std::chrono::steady_clock::now() + (std::min(maintenance_at, checkpoint_at) - table_.Now());
    while (!is_stopping_ && !is_checkpoint_requested_ && requests_.empty() &&
           awaiting_checkpoint_.empty()) {
      if (!changed_.WaitUntil(lock, wake_at)) break;
    }
    is_last = is_stopping_;
    auto awaiting = std::exchange(awaiting_checkpoint_, {});
    const bool is_wanted = std::exchange(is_checkpoint_requested_, false) || !awaiting.empty();
    lock.Unlock();

    RunRequests();
    const TimePoint now = table_.Now();
    if (!is_last && now >= maintenance_at) {
      maintenance_at = now + kMaintenanceInterval;
      MaintainStore();
    }
    if (is_wanted || (!is_last && now >= checkpoint_at)) {
      if (!awaiting.empty()) retry_at_ = TimePoint::min();
      const std::chrono::nanoseconds cpu_time_before = ThreadCpuTime() - time_on_requests_;
      const absl::Status status = RunCheckpoint();
      const auto cpu_time = ThreadCpuTime() - time_on_requests_ - cpu_time_before;
      checkpoint_at = now + std::max(options_.checkpoint_interval,
                                     std::chrono::ceil<std::chrono::nanoseconds>(
                                         cpu_time / options_.max_checkpoint_cores));
      if (!status.ok())
        checkpoint_at = std::min(checkpoint_at, table_.Now() + kMaintenanceInterval);
      for (auto& promise : awaiting) promise.set_value(status);
    }
  }
}

void SessionPersister::RunRequests() {
  constexpr size_t kMaxRequests = 4096;
  const auto bytes_of = [this](const StoreRequest& request) -> size_t {
    if (const ServedSession* source = request.source) {
      return source->format->bytes() + source->last_step.kept_bytes;
    }
    return request.operation.reads_record() ? expected_record_bytes_ : 0;
  };
  MutexLock lock(mutex_);
  std::vector<StoreRequest> requests = std::exchange(requests_, {});
  lock.Unlock();
  for (std::span<StoreRequest> rest = requests; !rest.empty();) {
    size_t count = 1;
    for (size_t bytes = bytes_of(rest[0]); count < std::min(rest.size(), kMaxRequests) &&
                                           bytes < kMaxRequestBatchBytes && !rest[0].call &&
                                           !rest[count].call;) {
      bytes += bytes_of(rest[count++]);
    }
    RunRequestBatch(rest.first(count));
    rest = rest.subspan(count);
  }
}

void SessionPersister::RunRequestBatch(std::span<StoreRequest> requests) {
  if (requests[0].call)
    return PostResults(requests, Try([&] { return requests[0].call(*store_); }));
  // Erasures come first, since a request may be a second attempt to open one of those sessions.
  if (const absl::Status status = RunErasures(); !status.ok()) {
    return PostResults(requests, status);
  }
  if (table_.has_several_owners()) requests = RefuseBeyondShares(requests);
  std::vector<StoreOperation> operations;
  operations.reserve(requests.size());
  for (StoreRequest& request : requests) {
    StoreOperation& operation = operations.emplace_back(std::move(request.operation));
    if (request.source == nullptr) continue;
    operation.record = EncodeRecord(request.source->id, *request.source);
    archives_.Need(request.source->served, operation.lifetime);
  }
  const absl::Status status = Apply(operations);
  for (size_t index = 0; index < requests.size(); ++index) {
    if (requests[index].source != nullptr) std::string().swap(operations[index].record);
    requests[index].operation = std::move(operations[index]);
  }
  PostResults(requests, status);
}

std::span<StoreRequest> SessionPersister::RefuseBeyondShares(std::span<StoreRequest> requests) {
  size_t kept = 0;
  for (StoreRequest& request : requests) {
    absl::Status status;
    if (const ServedSession* source = request.source;
        source != nullptr && request.operation.kind == StoreOperation::Kind::kCreate) {
      absl::StatusOr<bool> fits;
      status = Try([&] {
        fits = shares_.Admit(*store_, source->owner, source->format->bytes());
        return fits.status();
      });
      if (status.ok() && !*fits) status = OverShareError("the state store");
    }
    if (status.ok()) {
      std::swap(requests[kept++], request);
    } else {
      PostResults({&request, 1}, status);
    }
  }
  return requests.first(kept);
}

// A record's size is unknown until it is loaded. So batches of loads start at one record, and grow
// to the number that suits recent records. After a failure they start at one again, since too many
// large records may have caused a time-out.
void SessionPersister::NoteRecordSizes(std::span<const StoreOperation> operations,
                                       bool were_applied) {
  constexpr size_t kGrowth = 16;
  size_t largest = 0;
  for (const StoreOperation& operation : operations) {
    largest = std::max(largest, operation.record.size());
  }
  if (largest > 0) recent_record_bytes_ = largest;
  expected_record_bytes_ = were_applied
                               ? std::max(recent_record_bytes_, expected_record_bytes_ / kGrowth)
                               : kMaxRequestBatchBytes;
}

absl::Status SessionPersister::RunErasures() {
  MutexLock lock(mutex_);
  std::vector<StoreOperation> erasures = std::exchange(erasures_, {});
  lock.Unlock();
  absl::Status status = Apply(erasures);
  if (status.ok()) return status;
  lock.Lock();
  std::ranges::move(erasures_, std::back_inserter(erasures));
  erasures_ = std::move(erasures);
  return status;
}

absl::Status SessionPersister::RunCheckpoint() {
  const TimePoint start = table_.Now();
  absl::Status status;
  bool found_no_room = false;
  std::vector<SessionTable::Unsaved> unsaved = table_.ListUnsaved();
  // Sessions that were opened together are neighbours, in memory and in the store's pages.
  std::ranges::sort(unsaved, {}, &SessionTable::Unsaved::epoch);
  // A full store does not end the checkpoint, since records that do not grow may still fit.
  for (std::span<SessionTable::Unsaved> rest = unsaved; status.ok() && !rest.empty();) {
    time_on_requests_ -= ThreadCpuTime();
    RunRequests();
    time_on_requests_ += ThreadCpuTime();
    status = SaveBatch(rest, found_no_room);
  }
  if (found_no_room) status.Update(StoreFullError());
  last_checkpoint_ok_ = status.ok();
  UpdateHealth();
  table_.ParkDownToLimits();
  if (!status.ok()) return status;
  const TimePoint end = table_.Now();
  const MutexLock lock(mutex_);
  if (!unsaved.empty()) {
    counters_.checkpoint_lag_seconds = Seconds(end - saved_until_).count();
    counters_.checkpoint_seconds = Seconds(end - start).count();
  }
  saved_until_ = start;
  return status;
}

absl::Status SessionPersister::SaveBatch(std::span<SessionTable::Unsaved>& rest,
                                         bool& found_no_room) {
  using SaveResult = SessionTable::SaveResult;
  // Each batch costs a sync, but requests have to wait for a batch to end.
  constexpr size_t kMaxWrites = 2048;
  constexpr size_t kMaxBytes = 8 << 20;
  const TimePoint now = table_.Now();
  std::vector<SessionTable::Unsaved> batch;
  std::vector<StoreOperation> writes;
  size_t bytes = 0;
  const auto add_write = [&](const ServedSession& session) {
    writes.push_back(MakeWrite(session, std::max(now - session.last_used, {})));
    writes.back().record = EncodeRecord(session.id, session);
    archives_.Need(session.served, writes.back().lifetime);
    bytes += writes.back().record.size();
  };
  for (; !rest.empty() && writes.size() < kMaxWrites && bytes < kMaxBytes; rest = rest.subspan(1)) {
    if (table_.BeginSave(rest[0], add_write)) batch.push_back(rest[0]);
  }
  absl::Status status = Apply(writes);
  for (size_t index = 0; index < batch.size(); ++index) {
    const bool is_full = FoundNoRoom(writes[index]);
    const bool is_done = writes[index].outcome == StoreOperation::Outcome::kDone;
    found_no_room = found_no_room || is_full;
    table_.EndSave(batch[index], !status.ok() || is_full ? SaveResult::kFailed
                                 : is_done               ? SaveResult::kSaved
                                                         : SaveResult::kFenced);
  }
  return status;
}

void SessionPersister::MaintainStore() {
  // Remove expired entries first, since that may make room for a write.
  const absl::Status removed = Try([&]() -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(const int64_t stored, store_->RemoveExpired());
    shares_.Refresh(stored, table_.Now());
    const MutexLock lock(mutex_);
    counters_.stored_sessions = stored;
    return absl::OkStatus();
  });
  if (!removed.ok() || !RunErasures().ok()) return;
  if (last_write_ok_ && refused_record_bytes_ == 0) return;
  // Writes a test record and erases it, to find out whether the store takes writes again.
  const uint64_t epoch = table_.NewUniqueNumber();
  const StoreOperation blank = {
      .key = absl::StrCat("probe:", epoch), .epoch = epoch, .lifetime = std::chrono::seconds(1)};
  std::array probe = {blank, blank};
  probe[0].record.resize(std::max<size_t>(refused_record_bytes_, 1));
  probe[1].kind = StoreOperation::Kind::kErase;
  if (!Apply(probe).ok() || FoundNoRoom(probe[0])) return;
  refused_record_bytes_ = 0;
  UpdateHealth();
}

absl::Status SessionPersister::Apply(std::span<StoreOperation> operations) {
  if (operations.empty()) return absl::OkStatus();
  for (StoreOperation& operation : operations) operation.serial = ++last_serial_;
  GRUVE_RETURN_IF_ERROR(Try([&] {
    GRUVE_RETURN_IF_ERROR(archives_.Flush(*store_, table_.Now()));
    absl::Status status = store_->Apply(operations);
    NoteRecordSizes(operations, status.ok());
    for (const StoreOperation& operation : operations) {
      if (!status.ok() && operation.kind == StoreOperation::Kind::kCreate) {
        EraseAbandonedRecord(operation.key, operation.epoch);
      }
    }
    return status;
  }));
  NoteOutcomes(operations);
  UpdateHealth();
  return absl::OkStatus();
}

void SessionPersister::NoteOutcomes(std::span<const StoreOperation> operations) {
  using Kind = StoreOperation::Kind;
  using Outcome = StoreOperation::Outcome;
  const MutexLock lock(mutex_);
  for (const StoreOperation& operation : operations) {
    const bool is_done = operation.outcome == Outcome::kDone;
    if (operation.kind == Kind::kTakeOver && is_done) ++counters_.loads;
    if (!operation.writes()) continue;
    if (is_done) {
      last_write_ok_ = true;
      if (!operation.writes_record() && table_.has_several_owners()) {
        shares_.CountTombstone(operation, table_.Now());
      }
      ++counters_.writes;
      counters_.written_bytes += std::ssize(operation.record);
    } else if (FoundNoRoom(operation)) {
      refused_record_bytes_ = operation.record.size();
      last_failure_ = StoreFullError();
      ++counters_.failures;
    } else if (operation.outcome == Outcome::kRefused && operation.kind != Kind::kCreate) {
      ++counters_.fenced_writes;
    }
  }
}

absl::Status SessionPersister::Try(absl::FunctionRef<absl::Status()> call) {
  constexpr std::chrono::milliseconds kRetryDelay(200);
  if (table_.Now() < retry_at_) return last_failure_;
  absl::Status status = call();
  if (status.ok()) return status;
  last_failure_ =
      absl::UnavailableError(absl::StrCat("the state store failed: ", status.message()));
  retry_at_ = table_.Now() + kRetryDelay;
  last_write_ok_ = false;
  UpdateHealth();
  const MutexLock lock(mutex_);
  ++counters_.failures;
  return last_failure_;
}

void SessionPersister::UpdateHealth() {
  const bool is_up = last_write_ok_ && last_checkpoint_ok_ && refused_record_bytes_ == 0;
  if (is_up_.exchange(is_up) == is_up) return;
  if (is_up) {
    LogInfo("the state store works again");
  } else {
    LogError(std::string(last_failure_.message()));
  }
}

}  // namespace gruve
