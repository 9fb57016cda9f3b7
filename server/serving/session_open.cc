// Opens several sessions, all or none. session_control.h declares the functions.

#include "gruve/base/error_reasons.h"
#include "gruve/base/mutex.h"
#include "gruve/persistence/store_key.h"
#include "gruve/serving/session_change.h"
#include "gruve/serving/session_control.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Acquires all the names without waiting, fills them, and stores them. If some are in use, it
// releases them all, finds out whether those are really open, and tries again.
class OpenOperation : public std::enable_shared_from_this<OpenOperation> {
 public:
  OpenOperation(Owner owner, SessionContents contents, SummariesDone done)
      : owner_(owner), contents_(std::move(contents)), done_(std::move(done)) {}

  void Start(std::span<const std::string_view> ids, SessionContext& context) {
    SessionTable& table = context.table();
    absl::flat_hash_set<std::string_view> seen;
    for (const std::string_view id : ids) {
      if (!id.empty() && !seen.insert(id).second) return done_(SessionAlreadyOpenError(NameOf(id)));
      ids_.push_back(id.empty() ? absl::StrCat("s", absl::Hex(table.NewUniqueNumber()))
                                : std::string(id));
    }
    has_given_ids_ = !seen.empty();
    Attempt(context);
  }

 private:
  SessionName NameOf(std::string_view id) const { return {owner_, contents_.served->name, id}; }

  void Attempt(SessionContext& context) {
    SessionTable& table = context.table();
    const TimePoint now = table.Now();
    std::vector<std::string_view> in_use;
    for (const std::string& id : ids_) {
      const auto session = table.Acquire(
          NameOf(id), now, [] { return nullptr; }, contents_.served);
      if (!session.ok()) return Finish(session.status(), context);
      if (*session != nullptr && (*session)->is_placeholder) {
        held_.push_back(*session);
        continue;
      }
      in_use.push_back(id);
      if (*session != nullptr) context.Release(**session, now, /*used=*/false);
    }
    if (in_use.empty()) return FillAndStore(context);
    for (ServedSession* session : std::exchange(held_, {})) {
      context.Release(*session, now, /*used=*/false);
    }
    if (++attempts_ > kMaxTakeovers) return done_(SessionContestedError(NameOf(in_use[0])));
    RetryUnlessOpen(in_use, context);
  }

  // A name may be held only for a moment, or be a stale copy of a session that has been closed.
  void RetryUnlessOpen(std::span<const std::string_view> in_use, SessionContext& context) {
    ExpectResults(std::ssize(in_use));
    const auto check = [self = shared_from_this()](
                           const absl::StatusOr<const ServedSession*>& session,
                           SessionContext& own) {
      const std::optional<absl::Status> all = self->AddResult(
          session.ok() ? SessionAlreadyOpenError((*session)->name()) : absl::OkStatus());
      if (!all) return;
      if (!all->ok()) return self->done_(*all);
      // The name is held until this callback returns, so the next attempt has to come later.
      own.worker().Schedule(own.Bind([self](SessionContext& later) { self->Attempt(later); }),
                            /*is_long=*/false, self->owner_);
    };
    for (const std::string_view id : in_use)
      WithSession(NameOf(id), Access::kInspect, context, check);
  }

  void FillAndStore(SessionContext& context) {
    SessionTable& table = context.table();
    std::vector<std::shared_ptr<SessionChange>> changes;
    for (ServedSession* session : held_) {
      changes.push_back(std::make_shared<SessionChange>(*session, table));
      SessionContents contents = contents_.Copy();
      if (contents.generation == 0) contents.generation = table.NewUniqueNumber();
      const absl::Status status = table.Fill(*session, std::move(contents));
      if (!status.ok()) return Finish(status, context);
    }
    // A session that will not be stored must not take the name of one that is.
    const bool checks_store =
        context.persister() != nullptr && contents_.owning_stream_id != 0 && has_given_ids_;
    ExpectResults(std::ssize(held_) * (checks_store ? 2 : 1));
    for (size_t index = 0; index < changes.size(); ++index) {
      const SessionName name = NameOf(ids_[index]);
      const auto add = [self = shared_from_this(), name](const absl::Status& status,
                                                         SessionContext& own) {
        const auto all =
            self->AddResult(absl::IsAborted(status) ? SessionAlreadyOpenError(name) : status);
        if (all) self->Finish(*all, own);
      };
      if (checks_store) {
        context.AddStoreRequest(
            {StoreOperation::Kind::kCheckAbsent, StoreKeyOf(name)},
            [add](const absl::Status& status, const StoreOperation& look, SessionContext& own) {
              const bool is_open = look.outcome == StoreOperation::Outcome::kRefused;
              add(status.ok() && is_open ? absl::AbortedError("") : status, own);
            });
      }
      SessionChange::Commit(changes[index], SessionChange::Then::kStaysOpen, context, add);
    }
  }

  void ExpectResults(int64_t count) {
    const MutexLock lock(mutex_);
    pending_ = count;
  }

  // Returns nothing until the last expected result, and then the first error, or OK.
  std::optional<absl::Status> AddResult(const absl::Status& status) {
    const MutexLock lock(mutex_);
    first_error_.Update(status);
    return --pending_ == 0 ? std::optional(first_error_) : std::nullopt;
  }

  void Finish(const absl::Status& status, SessionContext& context) {
    const TimePoint now = context.table().Now();
    std::vector<SessionSummary> opened;
    for (ServedSession* session : held_) {
      if (status.ok()) {
        opened.push_back(SummaryOf(*session, session->last_used));
      } else {
        if (session->epoch != 0 && !session->is_placeholder) {
          context.persister()->EraseAbandonedRecord(StoreKeyOf(session->name()), session->epoch);
        }
        context.table().ResetToPlaceholder(*session);
      }
      context.Release(*session, now, /*used=*/false);
    }
    if (!status.ok()) return done_(status);
    done_(std::move(opened));
  }

  const Owner owner_;
  const SessionContents contents_;
  const SummariesDone done_;
  std::vector<std::string> ids_;
  bool has_given_ids_ = false;
  std::vector<ServedSession*> held_;
  int attempts_ = 0;

  Mutex mutex_;
  int64_t pending_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status first_error_ ABSL_GUARDED_BY(mutex_);
};

// Looks for a session and opens it, in turns, since another request may open or close it between.
class AttachOperation : public std::enable_shared_from_this<AttachOperation> {
 public:
  AttachOperation(const SessionName& name,
                  absl::StatusOr<std::shared_ptr<const ServedModel>> served, OpenOptions options,
                  SessionAction action)
      : name_(name),
        served_(std::move(served)),
        options_(std::move(options)),
        action_(std::move(action)) {}

  void Look(SessionContext& context) {
    const auto seen = [self = shared_from_this()](
                          const absl::StatusOr<const ServedSession*>& session,
                          SessionContext& own) {
      const std::string reason = ReasonOf(session.status());
      const bool is_absent = absl::IsNotFound(session.status()) || reason == kReasonSessionClosed ||
                             reason == kReasonSessionExpired;
      if (!is_absent) return self->action_(session, own);
      if (!self->served_.ok()) return self->action_(self->served_.status(), own);
      if (++self->opens_ > kMaxTakeovers)
        return self->action_(SessionContestedError(self->name_), own);
      // The name is held until this callback returns, so the open has to come later.
      own.worker().Schedule(own.Bind([self](SessionContext& later) { self->Open(later); }),
                            /*is_long=*/false, self->name_.owner);
    };
    WithSession(name_, Access::kInspect, context, seen);
  }

 private:
  void Open(SessionContext& context) {
    const auto go_on = context.Bind<const absl::Status&>(
        [self = shared_from_this()](const absl::Status& status, SessionContext& own) {
          if (!status.ok() && !absl::IsAlreadyExists(status)) return self->action_(status, own);
          self->Look(own);
        });
    OpenSessions(*served_, {&name_.id, 1}, options_, context,
                 [go_on, mailbox = context.worker().mailbox()](const auto& opened) {
                   mailbox->Post([go_on, status = opened.status()](Worker& worker) {
                     go_on(status, worker);
                   });
                 });
  }

  const SessionName name_;
  const absl::StatusOr<std::shared_ptr<const ServedModel>> served_;
  const OpenOptions options_;
  const SessionAction action_;
  int opens_ = 0;
};

}  // namespace

void AttachOrOpenSession(const SessionName& name,
                         absl::StatusOr<std::shared_ptr<const ServedModel>> served,
                         OpenOptions options, SessionContext& context, SessionAction action) {
  if (name.id.empty()) return action(Invalid("the session's id is empty"), context);
  std::make_shared<AttachOperation>(name, std::move(served), std::move(options), std::move(action))
      ->Look(context);
}

void OpenSessions(const std::shared_ptr<const ServedModel>& served,
                  std::span<const std::string_view> ids, const OpenOptions& options,
                  SessionContext& context, SummariesDone done) {
  absl::StatusOr<SessionContents> contents = StartingContents(served, options.state);
  if (!contents.ok()) return done(contents.status());
  if (ids.empty()) return done(std::vector<SessionSummary>());
  contents->owning_stream_id = options.owning_stream_id;
  contents->idle_timeout = options.idle_timeout.count() > 0
                               ? options.idle_timeout
                               : context.table().IdleTimeoutOf(*served);
  std::make_shared<OpenOperation>(options.owner, *std::move(contents), std::move(done))
      ->Start(ids, context);
}

void OpenSessionWith(Owner owner, std::string_view id, SessionContents contents,
                     SessionContext& context, SummaryDone done) {
  const auto only = [done = std::move(done)](absl::StatusOr<std::vector<SessionSummary>> opened) {
    if (!opened.ok()) return done(opened.status());
    done(std::move(opened->front()));
  };
  std::make_shared<OpenOperation>(owner, std::move(contents), only)->Start({&id, 1}, context);
}

}  // namespace gruve
