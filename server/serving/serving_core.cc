#include "gruve/serving/serving_core.h"

#include "gruve/tensor/status.h"

namespace gruve {

ServingCore::ServingCore(const ServingLimits& limits, const Authenticator& authenticator,
                         BulkPool& bulk)
    : authenticator_(authenticator),
      bulk_(bulk),
      budget_(limits.max_queued_bytes, [this] { CancelStalledCalls(); }),
      user_streams_(limits.max_streams) {}

void ServingCore::set_has_several_owners(bool has_several) {
  budget_.set_has_several_owners(has_several);
  user_streams_.set_has_several_owners(has_several);
}

WorkerThread& ServingCore::StartWorker(EventSource& source) {
  const MutexLock lock(mutex_);
  return workers_.emplace_back(source, bulk_);
}

void ServingCore::BeginDrain() {
  is_ready_ = false;
  PostToWorkers(&EventSource::NoteDrain);
}

void ServingCore::BeginShutdown() {
  // Clear is_ready_ before setting is_shutting_down_, so that no stream ends without its drain
  // message.
  is_ready_ = false;
  is_shutting_down_ = true;
  PostToWorkers(&EventSource::NoteDrain);
}

AnswerCounters& ServingCore::AnswersOf(const MethodName& method) {
  const MutexLock lock(mutex_);
  return answers_[method];
}

void ServingCore::ForEachMethod(
    const std::function<void(const MethodName&, const AnswerCounters&)>& visit) {
  const MutexLock lock(mutex_);
  for (const auto& [method, answers] : answers_) visit(method, answers);
}

void ServingCore::PostToWorkers(const std::function<void(EventSource&)>& task) {
  const MutexLock lock(mutex_);
  for (WorkerThread& worker : workers_) worker.Post(task);
}

// Replies that nobody reads must not use up the budget. This checks at most once a second.
void ServingCore::CancelStalledCalls() {
  const TimePoint now = std::chrono::steady_clock::now();
  TimePoint due = next_stall_check_;
  if (now >= due && next_stall_check_.compare_exchange_strong(due, now + std::chrono::seconds(1))) {
    PostToWorkers([now](EventSource& source) { source.CancelStalledCalls(now); });
  }
}

absl::Status CallAdmission::Authenticate(const CallerCredentials& credentials, RequiredRole role) {
  const absl::StatusOr<Identity> caller = Identify(credentials);
  is_anonymous_ = !caller.ok() && role == RequiredRole::kAnyone;
  if (!caller.ok()) return is_anonymous_ ? absl::OkStatus() : caller.status();
  owner_ = caller->owner;
  is_admin_ = caller->is_admin;
  bytes_ = &core_.budget_.UsageOf(owner_);
  return role == RequiredRole::kAdmin ? core_.authenticator_.CheckAdmin(*caller) : absl::OkStatus();
}

absl::Status CallAdmission::Reauthenticate(const CallerCredentials& credentials) {
  GRUVE_ASSIGN_OR_RETURN(const Identity caller, Identify(credentials));
  if (caller.owner == owner_) return absl::OkStatus();
  return absl::UnauthenticatedError(
      "the token's name has changed since this stream opened; open a new stream");
}

absl::StatusOr<Identity> CallAdmission::Identify(const CallerCredentials& credentials) {
  token_version_ = core_.authenticator_.token_version();
  return core_.authenticator_.Identify(credentials.authorization, credentials.certificate);
}

absl::Status CallAdmission::CountStream() {
  SharedLimit& streams = is_anonymous_ ? core_.anonymous_streams_ : core_.user_streams_;
  if (CountIn(streams)) return absl::OkStatus();
  return BusyLimitError(!streams.has_several_owners() || streams.used() >= streams.limit(),
                        absl::StrCat(streams.limit(), " open streams and calls",
                                     is_anonymous_ ? " without credentials" : ""));
}

bool CallAdmission::CountRefusedStream() { return CountIn(core_.refused_streams_); }

bool CallAdmission::CountIn(SharedLimit& streams) {
  SharedLimit::Usage& usage = streams.UsageOf(owner_);
  streams.Add(usage, 1);
  if (streams.used() > streams.limit() || !streams.IsWithinShare(usage)) {
    streams.Add(usage, -1);
    return false;
  }
  counted_in_ = &streams;
  streams_ = &usage;
  return true;
}

absl::Status CallAdmission::AdmitRequest(int64_t bytes, Reservation& reservation, Worker& worker,
                                         bool may_be_live) const {
  worker.NoteRequestOf(owner_);
  // The scheduler would refuse a large request too, but only after the cost of parsing it. A small
  // one is cheap to parse, and may need no place in the queue.
  constexpr int64_t kCostlyBytes = 16 << 10;
  if (bytes >= kCostlyBytes && !may_be_live) {
    GRUVE_RETURN_IF_ERROR(worker.CheckNotOverloaded(owner_));
  }
  return reservation.Admit(bytes);
}

}  // namespace gruve
