// What the keeper's thread does, and how errands reach it.

#include <pthread.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "gruve/log/log.h"
#include "gruve/session/checkpoint_pass.h"
#include "gruve/session/keeper.h"
#include "gruve/session/record.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status StoreFullError() {
  return absl::UnavailableError("the state store failed: it is full");
}

bool FoundNoRoom(const StoreOperation& operation) {
  return operation.outcome == StoreOperation::Outcome::kFull;
}

// One task a mailbox, so that a worker wakes once and batches the steps that follow.
void PostResults(std::span<Errand> errands, const absl::Status& status) {
  absl::flat_hash_map<Mailbox*, std::shared_ptr<std::vector<Errand>>> by_mailbox;
  for (Errand& errand : errands) {
    if (errand.result) errand.result->set_value(status);
    if (!errand.done) continue;
    auto& same = by_mailbox[errand.mailbox.get()];
    if (!same) same = std::make_shared<std::vector<Errand>>();
    same->push_back(std::move(errand));
  }
  for (auto& [key, same] : by_mailbox) {
    const std::shared_ptr<Mailbox> mailbox = same->front().mailbox;
    mailbox->Post([same = std::move(same), status](Worker& worker) {
      for (Errand& errand : *same) {
        std::exchange(errand.done, {})(FoundNoRoom(errand.operation) ? StoreFullError() : status,
                                       errand.operation, worker);
      }
    });
  }
}

}  // namespace

void Keeper::Submit(std::span<Errand> errands) {
  // Burials can be done without, so a mass expiry leaves room for requests.
  const size_t room = options_.max_waiting_errands / (errands.front().done ? 1 : 2);
  std::unique_lock lock(mutex_);
  if (errands_.size() >= room) {
    lock.unlock();
    return PostResults(errands, absl::UnavailableError(absl::StrCat(
                                    "the state store is behind: ", options_.max_waiting_errands,
                                    " sessions are waiting for it")));
  }
  std::ranges::move(errands, std::back_inserter(errands_));
  changed_.notify_one();
}

void Keeper::Serve() {
  constexpr std::chrono::seconds kCareInterval(1);
  pthread_setname_np(pthread_self(), "gruve-store");
  TimePoint care_at = table_.Now();
  TimePoint checkpoint_at = care_at + options_.checkpoint_interval;
  for (bool is_last = false; !is_last;) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::min(care_at, checkpoint_at) - table_.Now(), [&] {
      return is_stopping_ || is_hastened_ || !errands_.empty() || !awaiting_checkpoint_.empty();
    });
    is_last = is_stopping_;
    auto awaiting = std::exchange(awaiting_checkpoint_, {});
    const bool is_wanted = std::exchange(is_hastened_, false) || !awaiting.empty();
    lock.unlock();

    RunErrands();
    const TimePoint now = table_.Now();
    if (!is_last && now >= care_at) {
      care_at = now + kCareInterval;
      LookAfterStore();
    }
    if (is_wanted || (!is_last && now >= checkpoint_at)) {
      if (!awaiting.empty()) retry_at_ = TimePoint::min();
      const absl::Status status = RunCheckpoint();
      checkpoint_at = now + options_.checkpoint_interval;
      if (!status.ok()) checkpoint_at = std::min(checkpoint_at, table_.Now() + kCareInterval);
      for (auto& promise : awaiting) promise.set_value(status);
    }
  }
}

void Keeper::RunErrands() {
  constexpr size_t kMaxErrands = 4096;
  const auto bytes_of = [this](const Errand& errand) -> size_t {
    if (const ServedSession* source = errand.source) {
      return source->format->bytes() + source->last_step.kept_bytes;
    }
    return errand.operation.reads_record() ? expected_record_bytes_ : 0;
  };
  std::unique_lock lock(mutex_);
  std::vector<Errand> errands = std::exchange(errands_, {});
  lock.unlock();
  for (std::span<Errand> rest = errands; !rest.empty();) {
    size_t count = 1;
    for (size_t bytes = bytes_of(rest[0]); count < std::min(rest.size(), kMaxErrands) &&
                                           bytes < kMaxErrandBytes && !rest[0].visit &&
                                           !rest[count].visit;) {
      bytes += bytes_of(rest[count++]);
    }
    RunSomeErrands(rest.first(count));
    rest = rest.subspan(count);
  }
}

void Keeper::RunSomeErrands(std::span<Errand> errands) {
  if (errands[0].visit) return PostResults(errands, Try([&] { return errands[0].visit(*store_); }));
  // First, since an errand may be the second try at one of those openings.
  if (const absl::Status status = RunRevocations(); !status.ok()) {
    return PostResults(errands, status);
  }
  std::vector<StoreOperation> operations;
  operations.reserve(errands.size());
  for (Errand& errand : errands) {
    StoreOperation& operation = operations.emplace_back(std::move(errand.operation));
    if (errand.source == nullptr) continue;
    operation.record = EncodeRecord(errand.source->id, *errand.source);
    archives_.Need(errand.source->served, operation.lifetime);
  }
  const absl::Status status = Apply(operations);
  for (size_t index = 0; index < errands.size(); ++index) {
    if (errands[index].source != nullptr) std::string().swap(operations[index].record);
    errands[index].operation = std::move(operations[index]);
  }
  PostResults(errands, status);
}

// A record's size is known only once it is loaded, so loads start singly and grow towards what
// suits recent records. They start again after a failure, since too many large ones may be what
// timed out.
void Keeper::NoteRecordSizes(std::span<const StoreOperation> operations, bool were_applied) {
  constexpr size_t kGrowth = 16;
  size_t largest = 0;
  for (const StoreOperation& operation : operations) {
    largest = std::max(largest, operation.record.size());
  }
  if (largest > 0) recent_record_bytes_ = largest;
  expected_record_bytes_ = were_applied
                               ? std::max(recent_record_bytes_, expected_record_bytes_ / kGrowth)
                               : kMaxErrandBytes;
}

absl::Status Keeper::RunRevocations() {
  std::unique_lock lock(mutex_);
  std::vector<StoreOperation> revocations = std::exchange(revocations_, {});
  lock.unlock();
  absl::Status status = Apply(revocations);
  if (status.ok()) return status;
  lock.lock();
  std::ranges::move(revocations_, std::back_inserter(revocations));
  revocations_ = std::move(revocations);
  return status;
}

absl::Status Keeper::RunCheckpoint() {
  const TimePoint start = table_.Now();
  absl::Status status;
  bool wrote = false;
  bool found_no_room = false;
  for (CheckpointPass checkpoint(table_, grace()); status.ok() && !checkpoint.is_finished();) {
    RunErrands();
    const std::span<StoreOperation> writes = checkpoint.Snapshot(archives_);
    status = Apply(writes);
    // The pass goes on, since records that do not grow may still fit.
    found_no_room = found_no_room || std::ranges::any_of(writes, FoundNoRoom);
    checkpoint.Settle(status.ok());
    wrote = true;
  }
  if (found_no_room) status.Update(StoreFullError());
  checkpoints_work_ = status.ok();
  NoteHealth();
  for (int64_t before = -1; table_.IsOverLimits() && before != table_.parked_count_;) {
    before = table_.parked_count_;
    table_.ParkExcess();
  }
  if (!status.ok()) return status;
  const TimePoint end = table_.Now();
  const std::lock_guard lock(mutex_);
  if (wrote) {
    counters_.checkpoint_lag_seconds = Seconds(end - saved_until_).count();
    counters_.checkpoint_seconds = Seconds(end - start).count();
  }
  saved_until_ = start;
  return status;
}

void Keeper::LookAfterStore() {
  // Tidying comes first, since it may be what makes room for a write.
  const absl::Status tidied = Try([&]() -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(const int64_t stored, store_->Tidy());
    const std::lock_guard lock(mutex_);
    counters_.stored_sessions = stored;
    return absl::OkStatus();
  });
  if (!tidied.ok() || !RunRevocations().ok()) return;
  if (writes_work_ && refused_record_bytes_ == 0) return;
  // A record that is written and erased at once shows whether the store takes writes again.
  const uint64_t epoch = table_.NewGeneration();
  const StoreOperation blank = {
      .key = absl::StrCat("probe:", epoch), .epoch = epoch, .lifetime = std::chrono::seconds(1)};
  std::array probe = {blank, blank};
  probe[0].record.resize(std::max<size_t>(refused_record_bytes_, 1));
  probe[1].kind = StoreOperation::Kind::kErase;
  if (!Apply(probe).ok() || FoundNoRoom(probe[0])) return;
  refused_record_bytes_ = 0;
  NoteHealth();
}

absl::Status Keeper::Apply(std::span<StoreOperation> operations) {
  if (operations.empty()) return absl::OkStatus();
  for (StoreOperation& operation : operations) operation.serial = ++last_serial_;
  GRUVE_RETURN_IF_ERROR(Try([&] {
    GRUVE_RETURN_IF_ERROR(archives_.Flush(*store_, table_.Now()));
    absl::Status status = store_->Apply(operations);
    NoteRecordSizes(operations, status.ok());
    for (const StoreOperation& operation : operations) {
      if (!status.ok() && operation.kind == StoreOperation::Kind::kCreate) {
        Revoke(operation.key, operation.epoch);
      }
    }
    return status;
  }));
  NoteOutcomes(operations);
  NoteHealth();
  return absl::OkStatus();
}

void Keeper::NoteOutcomes(std::span<const StoreOperation> operations) {
  using Kind = StoreOperation::Kind;
  using Outcome = StoreOperation::Outcome;
  const std::lock_guard lock(mutex_);
  for (const StoreOperation& operation : operations) {
    const bool is_done = operation.outcome == Outcome::kDone;
    if (operation.kind == Kind::kTake && is_done) ++counters_.loads;
    if (!operation.writes()) continue;
    if (is_done) {
      writes_work_ = true;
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

absl::Status Keeper::Try(absl::FunctionRef<absl::Status()> call) {
  constexpr std::chrono::milliseconds kRest(200);
  if (table_.Now() < retry_at_) return last_failure_;
  absl::Status status = call();
  if (status.ok()) return status;
  last_failure_ =
      absl::UnavailableError(absl::StrCat("the state store failed: ", status.message()));
  retry_at_ = table_.Now() + kRest;
  writes_work_ = false;
  NoteHealth();
  const std::lock_guard lock(mutex_);
  ++counters_.failures;
  return last_failure_;
}

void Keeper::NoteHealth() {
  const bool is_up = writes_work_ && checkpoints_work_ && refused_record_bytes_ == 0;
  if (is_up_.exchange(is_up) == is_up) return;
  if (is_up) {
    LogInfo("the state store works again");
  } else {
    LogError(std::string(last_failure_.message()));
  }
}

}  // namespace gruve
