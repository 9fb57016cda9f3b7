#include "gruve/session/session_control.h"

#include "gruve/session/session_change.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// `use` gets the session, which may be vacant, and must release it.
using SessionUse = std::function<void(absl::StatusOr<ServedSession*>, Errands&)>;

void InTurn(const SessionName& name, Errands& errands, const SessionUse& use) {
  SessionTable& table = errands.worker().sessions();
  const absl::StatusOr<ServedSession*> found = table.Acquire(name, table.Now(), [&] {
    return [use](ServedSession& session, Worker& later) {
      Errands later_errands(later);
      use(&session, later_errands);
    };
  });
  if (!found.ok() || *found != nullptr) use(found, errands);
}

// Edits a session and commits that, as often as another server is found to have it.
class SessionEditor : public std::enable_shared_from_this<SessionEditor> {
 public:
  struct Edit {
    std::function<absl::Status(ServedSession&, SessionTable&)> apply;
    bool edits_contents;
  };

  SessionEditor(Edit edit, SessionChange::Then then, FactsDone done)
      : edit_(std::move(edit)), then_(then), done_(std::move(done)) {}

  void Start(const SessionName& name, Errands& errands) {
    InTurn(
        name, errands,
        [self = shared_from_this()](const absl::StatusOr<ServedSession*>& session, Errands& own) {
          if (!session.ok()) return self->done_(session.status());
          self->session_ = *session;
          self->Attempt(own);
        });
  }

 private:
  void Attempt(Errands& errands) {
    if (!session_->vacant) return Apply(errands);
    FetchSession(*session_, errands,
                 [self = shared_from_this()](const absl::Status& status, Worker& worker) {
                   const bool closes_a_record =
                       self->then_ == SessionChange::Then::kCloses && self->session_->epoch != 0;
                   if (!status.ok() && !closes_a_record) return self->Finish(status, worker);
                   Errands own(worker);
                   self->Apply(own);
                 });
  }

  void Apply(Errands& errands) {
    SessionTable& table = errands.worker().sessions();
    auto change = std::make_shared<SessionChange>(*session_, table, edit_.edits_contents);
    if (const absl::Status status = edit_.apply(*session_, table); !status.ok()) {
      change->Undo();
      return Finish(status, errands.worker());
    }
    SessionChange::Commit(std::move(change), then_, errands,
                          [self = shared_from_this()](const absl::Status& status, Worker& worker) {
                            if (!absl::IsAborted(status)) return self->Finish(status, worker);
                            if (++self->attempts_ > kMaxTakeovers) {
                              return self->Finish(SessionContestedError(self->session_->name()),
                                                  worker);
                            }
                            Errands own(worker);
                            self->Attempt(own);
                          });
  }

  void Finish(const absl::Status& status, Worker& worker) {
    const SessionTable::TimePoint now = worker.sessions().Now();
    SessionFacts facts = session_->vacant ? SessionFacts() : FactsOf(*session_, now);
    // A commit has counted as a use already. So must a failure, or an outage would expire sessions.
    worker.Release(*session_, now, /*used=*/!status.ok());
    if (!status.ok()) return done_(status);
    done_(std::move(facts));
  }

  const Edit edit_;
  const SessionChange::Then then_;
  const FactsDone done_;
  ServedSession* session_ = nullptr;
  int attempts_ = 0;
};

void EditSession(const SessionName& name, SessionEditor::Edit edit, SessionChange::Then then,
                 Errands& errands, FactsDone done) {
  std::make_shared<SessionEditor>(std::move(edit), then, std::move(done))->Start(name, errands);
}

}  // namespace

void WithSession(const SessionName& name, Access access, Errands& errands, SessionAction action) {
  const auto use = [access, action = std::move(action)](const absl::StatusOr<ServedSession*>& found,
                                                        Errands& own) {
    if (!found.ok()) return action(found.status(), own.worker());
    ServedSession& session = **found;
    const auto act = [&session, access, action](const absl::StatusOr<const ServedSession*>& seen,
                                                Worker& worker) {
      action(seen, worker);
      worker.Release(session, worker.sessions().Now(), access == Access::kUse);
    };
    if (!session.vacant && !MayBeStale(session, own.worker().sessions())) {
      return act(&session, own.worker());
    }
    if (access == Access::kLook) return LookUpSession(session, own, act);
    FetchSession(session, own, [&session, act](const absl::Status& status, Worker& worker) {
      act(session.vacant ? absl::StatusOr<const ServedSession*>(status) : &session, worker);
    });
  };
  InTurn(name, errands, use);
}

void SetSessionState(const SessionName& name, NamedTensors state, Errands& errands,
                     FactsDone done) {
  const auto restart = [state = std::move(state)](ServedSession& session, SessionTable& table) {
    absl::StatusOr<SessionContents> contents = StartingContents(session.served, state);
    if (!contents.ok()) return contents.status();
    contents->idle_timeout = session.idle_timeout;
    contents->tie = session.tie;
    contents->generation = table.NewGeneration();
    return table.Fill(session, *std::move(contents));
  };
  EditSession(name, {restart, /*edits_contents=*/true}, SessionChange::Then::kStaysOpen, errands,
              std::move(done));
}

void ForkSession(const SessionName& name, std::string_view new_id, Errands& errands,
                 FactsDone done) {
  const auto fork = [new_id, done = std::move(done)](
                        const absl::StatusOr<const ServedSession*>& session, Worker& worker) {
    if (!session.ok()) return done(session.status());
    SessionContents contents = (*session)->Copy();
    contents.tie = contents.generation = 0;
    contents.last_step = {};
    Errands own(worker);
    OpenSessionWith((*session)->owner, new_id, std::move(contents), own, done);
  };
  WithSession(name, Access::kUse, errands, fork);
}

void CheckpointSession(const SessionName& name, Errands& errands, FactsDone done) {
  const auto check = [](const ServedSession& session, const SessionTable& table) {
    if (session.epoch != 0) return absl::OkStatus();
    return absl::FailedPreconditionError(
        DescribeSession(session.name()) + " is not stored: " +
        (table.keeper() ? "it closes with its stream" : "the server has no state store"));
  };
  EditSession(name, {check, /*edits_contents=*/false}, SessionChange::Then::kStaysOpen, errands,
              std::move(done));
}

void CloseSession(const SessionName& name, Errands& errands, FactsDone done) {
  const auto nothing = [](ServedSession&, SessionTable&) { return absl::OkStatus(); };
  EditSession(name, {nothing, /*edits_contents=*/false}, SessionChange::Then::kCloses, errands,
              std::move(done));
}

void CloseTiedSessions(uint64_t tie, Worker& worker) {
  const auto close = [tie](const absl::StatusOr<ServedSession*>& session, Errands& own) {
    if (!session.ok()) return;
    SessionTable& table = own.worker().sessions();
    // The id may have been closed and opened again since it was listed.
    if ((*session)->tie == tie) table.Vacate(**session, SessionTable::Ending::kClosed);
    own.worker().Release(**session, table.Now(), /*used=*/false);
  };
  Errands errands(worker);
  for (const SessionFacts& tied : worker.sessions().TiedTo(tie))
    InTurn(tied.name(), errands, close);
}

}  // namespace gruve
