#include "gruve/serving/session_control.h"

#include "gruve/serving/session_change.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Calls `use` once the session is free. `use` must release the session, which may be a placeholder.
void WhenAcquired(const SessionName& name, SessionContext& context,
                  const std::function<void(absl::StatusOr<ServedSession*>, SessionContext&)>& use) {
  SessionTable& table = context.table();
  const absl::StatusOr<ServedSession*> found = table.Acquire(name, table.Now(), [&] {
    return context.Bind<ServedSession&>(
        [use](ServedSession& session, SessionContext& own) { use(&session, own); });
  });
  if (!found.ok() || *found != nullptr) use(found, context);
}

// Edits a session and commits the edit. If another server turns out to own the session, it fetches
// the session and tries again.
class SessionEditor : public std::enable_shared_from_this<SessionEditor> {
 public:
  struct Edit {
    std::function<absl::Status(ServedSession&, SessionTable&)> apply;
    bool edits_contents;
  };

  SessionEditor(Edit edit, SessionChange::Then then, SummaryDone done)
      : edit_(std::move(edit)), then_(then), done_(std::move(done)) {}

  void Start(const SessionName& name, SessionContext& context) {
    WhenAcquired(name, context,
                 [self = shared_from_this()](const absl::StatusOr<ServedSession*>& session,
                                             SessionContext& own) {
                   if (!session.ok()) return self->done_(session.status());
                   self->session_ = *session;
                   self->Attempt(own);
                 });
  }

 private:
  void Attempt(SessionContext& context) {
    if (!session_->is_placeholder) return Apply(context);
    FetchSession(*session_, context,
                 [self = shared_from_this()](const absl::Status& status, SessionContext& own) {
                   const bool closes_a_record =
                       self->then_ == SessionChange::Then::kCloses && self->session_->epoch != 0;
                   if (!status.ok() && !closes_a_record) return self->Finish(status, own);
                   self->Apply(own);
                 });
  }

  void Apply(SessionContext& context) {
    SessionTable& table = context.table();
    auto change = std::make_shared<SessionChange>(*session_, table, edit_.edits_contents);
    if (const absl::Status status = edit_.apply(*session_, table); !status.ok()) {
      change->Undo();
      return Finish(status, context);
    }
    SessionChange::Commit(
        std::move(change), then_, context,
        [self = shared_from_this()](const absl::Status& status, SessionContext& own) {
          if (!absl::IsAborted(status)) return self->Finish(status, own);
          if (++self->attempts_ > kMaxTakeovers) {
            return self->Finish(SessionContestedError(self->session_->name()), own);
          }
          self->Attempt(own);
        });
  }

  void Finish(const absl::Status& status, SessionContext& context) {
    const TimePoint now = context.table().Now();
    SessionSummary summary =
        session_->is_placeholder ? SessionSummary() : SummaryOf(*session_, now);
    // A commit has counted as a use already. A failure must count too, or an outage of the store
    // would make sessions expire.
    context.Release(*session_, now, /*used=*/!status.ok());
    if (!status.ok()) return done_(status);
    done_(std::move(summary));
  }

  const Edit edit_;
  const SessionChange::Then then_;
  const SummaryDone done_;
  ServedSession* session_ = nullptr;
  int attempts_ = 0;
};

void EditSession(const SessionName& name, SessionEditor::Edit edit, SessionChange::Then then,
                 SessionContext& context, SummaryDone done) {
  std::make_shared<SessionEditor>(std::move(edit), then, std::move(done))->Start(name, context);
}

}  // namespace

void WithSession(const SessionName& name, Access access, SessionContext& context,
                 SessionAction action) {
  const auto use = [access, action = std::move(action)](const absl::StatusOr<ServedSession*>& found,
                                                        SessionContext& own) {
    if (!found.ok()) return action(found.status(), own);
    ServedSession& session = **found;
    const auto act = [&session, access, action](const absl::StatusOr<const ServedSession*>& seen,
                                                SessionContext& later) {
      action(seen, later);
      later.Release(session, later.table().Now(), access == Access::kUse);
    };
    if (!session.is_placeholder && !MayBeStale(session, own.storage())) {
      return act(&session, own);
    }
    if (access == Access::kInspect) return LookUpSession(session, own, act);
    FetchSession(session, own, [&session, act](const absl::Status& status, SessionContext& later) {
      act(session.is_placeholder ? absl::StatusOr<const ServedSession*>(status) : &session, later);
    });
  };
  WhenAcquired(name, context, use);
}

void SetSessionState(const SessionName& name, NamedTensors state, SessionContext& context,
                     SummaryDone done) {
  const auto restart = [state = std::move(state)](ServedSession& session, SessionTable& table) {
    absl::StatusOr<SessionContents> contents =
        StartingContents(session.served, state, /*allows_non_finite=*/false, session.state.get());
    if (!contents.ok()) return contents.status();
    contents->idle_timeout = session.idle_timeout;
    contents->owning_stream_id = session.owning_stream_id;
    contents->generation = table.NewUniqueNumber();
    return table.Fill(session, *std::move(contents));
  };
  EditSession(name, {restart, /*edits_contents=*/true}, SessionChange::Then::kStaysOpen, context,
              std::move(done));
}

void ForkSession(const SessionName& name, std::string_view new_id, SessionContext& context,
                 SummaryDone done) {
  const auto fork = [new_id, done = std::move(done)](
                        const absl::StatusOr<const ServedSession*>& session, SessionContext& own) {
    if (!session.ok()) return done(session.status());
    SessionContents contents = (*session)->Copy();
    contents.owning_stream_id = contents.generation = 0;
    contents.last_step = {};
    OpenSessionWith((*session)->owner, new_id, std::move(contents), own, done);
  };
  WithSession(name, Access::kUse, context, fork);
}

void CheckpointSession(const SessionName& name, SessionContext& context, SummaryDone done) {
  const auto check = [has_store = context.persister() != nullptr](const ServedSession& session,
                                                                  SessionTable&) {
    if (session.epoch != 0) return absl::OkStatus();
    return absl::FailedPreconditionError(
        DescribeSession(session.name()) + " is not stored: " +
        (has_store ? "it closes with its stream" : "the server has no state store"));
  };
  EditSession(name, {check, /*edits_contents=*/false}, SessionChange::Then::kStaysOpen, context,
              std::move(done));
}

void CloseSession(const SessionName& name, SessionContext& context, SummaryDone done) {
  const auto nothing = [](ServedSession&, SessionTable&) { return absl::OkStatus(); };
  EditSession(name, {nothing, /*edits_contents=*/false}, SessionChange::Then::kCloses, context,
              std::move(done));
}

void CloseSessionsOfStream(uint64_t stream_id, SessionContext& context) {
  const auto close = [stream_id](const absl::StatusOr<ServedSession*>& session,
                                 SessionContext& own) {
    if (!session.ok()) return;
    // The id may have been closed and opened again since it was listed.
    if ((*session)->owning_stream_id == stream_id) {
      own.table().ResetToPlaceholder(**session, SessionTable::EndReason::kClosed);
    }
    own.Release(**session, own.table().Now(), /*used=*/false);
  };
  for (const SessionSummary& session : context.table().SessionsOfStream(stream_id)) {
    WhenAcquired(session.name(), context, close);
  }
}

}  // namespace gruve
