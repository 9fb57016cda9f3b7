// Opening sessions, all or none.

#include <atomic>
#include <mutex>

#include "gruve/session/session_change.h"
#include "gruve/session/session_control.h"
#include "gruve/session/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// It takes hold of all the names without waiting, fills them, and stores them. If some are in use,
// it lets go of all, finds out whether those are really open, and tries again.
class Opening : public std::enable_shared_from_this<Opening> {
 public:
  using Done = std::function<void(absl::StatusOr<std::vector<SessionFacts>>)>;

  Opening(Owner owner, SessionContents contents, Done done)
      : owner_(owner), contents_(std::move(contents)), done_(std::move(done)) {}

  void Start(std::span<const std::string_view> ids, Errands& errands) {
    SessionTable& table = errands.worker().sessions();
    absl::flat_hash_set<std::string_view> seen;
    for (const std::string_view id : ids) {
      if (!id.empty() && !seen.insert(id).second) return done_(SessionOpenError(NameOf(id)));
      ids_.push_back(id.empty() ? absl::StrCat("s", absl::Hex(table.NewGeneration()))
                                : std::string(id));
    }
    has_given_ids_ = !seen.empty();
    Attempt(errands);
  }

 private:
  SessionName NameOf(std::string_view id) const { return {owner_, contents_.served->name, id}; }

  void Attempt(Errands& errands) {
    SessionTable& table = errands.worker().sessions();
    const SessionTable::TimePoint now = table.Now();
    std::vector<std::string_view> in_use;
    for (const std::string& id : ids_) {
      const auto session = table.Acquire(
          NameOf(id), now, [] { return nullptr; }, contents_.served);
      status_ = session.status();
      if (!status_.ok()) return Finish(errands.worker());
      if (*session != nullptr && (*session)->vacant) {
        held_.push_back(*session);
        continue;
      }
      in_use.push_back(id);
      if (*session != nullptr) errands.worker().Release(**session, now, /*used=*/false);
    }
    if (in_use.empty()) return FillAndStore(errands);
    for (ServedSession* session : std::exchange(held_, {})) {
      errands.worker().Release(*session, now, /*used=*/false);
    }
    if (++attempts_ > kMaxTakeovers) return done_(SessionContestedError(NameOf(in_use[0])));
    Investigate(in_use, errands);
  }

  // A name may be held only for a moment, or be a stale copy of a session that has been closed.
  void Investigate(std::span<const std::string_view> in_use, Errands& errands) {
    pending_ = std::ssize(in_use);
    const auto again = [self = shared_from_this()](Worker& worker) {
      if (!self->status_.ok()) return self->done_(self->status_);
      Errands own(worker);
      self->Attempt(own);
    };
    for (const std::string_view id : in_use) {
      WithSession(NameOf(id), Access::kLook, errands,
                  [self = shared_from_this(), again](
                      const absl::StatusOr<const ServedSession*>& session, Worker& worker) {
                    if (!self->Note(session.ok() ? SessionOpenError((*session)->name())
                                                 : absl::OkStatus())) {
                      return;
                    }
                    // The name is still held, until this returns.
                    if (self->status_.ok()) return worker.Schedule(again, /*is_long=*/false);
                    again(worker);
                  });
    }
  }

  void FillAndStore(Errands& errands) {
    SessionTable& table = errands.worker().sessions();
    std::vector<std::shared_ptr<SessionChange>> changes;
    for (ServedSession* session : held_) {
      changes.push_back(std::make_shared<SessionChange>(*session, table));
      SessionContents contents = contents_.Copy();
      if (contents.generation == 0) contents.generation = table.NewGeneration();
      status_ = table.Fill(*session, std::move(contents));
      if (!status_.ok()) return Finish(errands.worker());
    }
    // A session that is not stored must still not hide one that is.
    const bool looks = table.keeper() != nullptr && contents_.tie != 0 && has_given_ids_;
    pending_ = std::ssize(held_) * (looks ? 2 : 1);
    for (size_t index = 0; index < changes.size(); ++index) {
      const SessionName name = NameOf(ids_[index]);
      const auto settle = [self = shared_from_this(), name](const absl::Status& status,
                                                            Worker& worker) {
        if (self->Note(absl::IsAborted(status) ? SessionOpenError(name) : status)) {
          self->Finish(worker);
        }
      };
      if (looks) {
        errands.Add(
            {StoreOperation::Kind::kLook, StoreKeyOf(name)},
            [settle](const absl::Status& status, const StoreOperation& look, Worker& worker) {
              const bool is_open = look.outcome == StoreOperation::Outcome::kRefused;
              settle(status.ok() && is_open ? absl::AbortedError("") : status, worker);
            });
      }
      SessionChange::Commit(changes[index], SessionChange::Then::kStaysOpen, errands, settle);
    }
  }

  // Whether that was the last of what is pending.
  bool Note(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
    return --pending_ == 0;
  }

  void Finish(Worker& worker) {
    SessionTable& table = worker.sessions();
    const SessionTable::TimePoint now = table.Now();
    std::vector<SessionFacts> facts;
    for (ServedSession* session : held_) {
      if (status_.ok()) {
        facts.push_back(FactsOf(*session, session->last_used));
      } else {
        if (session->epoch != 0 && !session->vacant) {
          table.keeper()->Revoke(StoreKeyOf(session->name()), session->epoch);
        }
        table.Vacate(*session);
      }
      worker.Release(*session, now, /*used=*/false);
    }
    if (!status_.ok()) return done_(status_);
    done_(std::move(facts));
  }

  const Owner owner_;
  const SessionContents contents_;
  const Done done_;
  std::vector<std::string> ids_;
  bool has_given_ids_ = false;
  std::vector<ServedSession*> held_;
  int attempts_ = 0;

  // Guards these while anything is pending.
  std::mutex mutex_;
  int64_t pending_ = 0;
  absl::Status status_;
};

}  // namespace

void OpenSessions(const std::shared_ptr<const ServedModel>& served,
                  std::span<const std::string_view> ids, const OpenOptions& options,
                  Errands& errands,
                  std::function<void(absl::StatusOr<std::vector<SessionFacts>>)> done) {
  absl::StatusOr<SessionContents> contents = StartingContents(served, options.state);
  if (!contents.ok()) return done(contents.status());
  if (ids.empty()) return done(std::vector<SessionFacts>());
  contents->tie = options.tie;
  contents->idle_timeout = options.idle_timeout.count() > 0
                               ? options.idle_timeout
                               : errands.worker().sessions().IdleTimeoutOf(*served);
  std::make_shared<Opening>(options.owner, *std::move(contents), std::move(done))
      ->Start(ids, errands);
}

void OpenSessionWith(Owner owner, std::string_view id, SessionContents contents, Errands& errands,
                     FactsDone done) {
  const auto only = [done = std::move(done)](absl::StatusOr<std::vector<SessionFacts>> opened) {
    if (!opened.ok()) return done(opened.status());
    done(std::move(opened->front()));
  };
  std::make_shared<Opening>(owner, std::move(contents), only)->Start({&id, 1}, errands);
}

}  // namespace gruve
