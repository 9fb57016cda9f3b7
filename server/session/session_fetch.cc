#include "gruve/session/session_fetch.h"

#include "gruve/base/error_reasons.h"
#include "gruve/session/record.h"
#include "gruve/session/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// It gets the record's contents, or the reason that they cannot be used.
using RecordUse =
    std::function<void(const StoreOperation& read, absl::StatusOr<SessionContents>, Worker&)>;

// Makes `contents` those of the vacant session whose record has just been taken.
absl::Status Adopt(ServedSession& session, const StoreOperation& taken,
                   absl::StatusOr<SessionContents> contents, SessionTable& table) {
  const SessionTable::TimePoint now = table.Now();
  if (!contents.ok()) {
    table.EndChange(session, taken.epoch, now);
    return contents.status();
  }
  const auto idle = table.keeper()->IdleOf(contents->idle_timeout, taken.lifetime);
  if (const absl::Status full = table.Fill(session, *std::move(contents)); !full.ok()) {
    // The next checkpoint makes room.
    return WithReason(kReasonOverloaded, TooLarge(full.message(), " in memory; try again"));
  }
  table.EndChange(session, taken.epoch, now - idle);
  return absl::OkStatus();
}

absl::StatusOr<Record> RecordOfSession(const ServedSession& session, const StoreOperation& read) {
  GRUVE_ASSIGN_OR_RETURN(Record record, DecodeRecord(read.record));
  if (record.model != session.served->name || record.id != session.id) {
    return absl::DataLossError("its record is damaged: it is another session's");
  }
  return record;
}

void LoadRecord(const ServedSession& session, StoreOperation& read, const RecordUse& use,
                Worker& worker) {
  const auto finish = [&session, use](const StoreOperation& operation,
                                      absl::StatusOr<SessionContents> contents, Worker& runner) {
    if (!contents.ok()) {
      if (!absl::IsUnavailable(contents.status())) {
        runner.sessions().keeper()->CountRefusedRecord();
        contents = WithReason(kReasonRecordUnusable, contents.status());
      }
      contents = Within(DescribeSession(session.name()), contents.status());
    }
    use(operation, std::move(contents), runner);
  };
  const absl::StatusOr<Record> record = RecordOfSession(session, read);
  if (!record.ok()) return finish(read, record.status(), worker);
  if (auto served = worker.sessions().pins().Find(record->model, record->fingerprint)) {
    return finish(read, RestoreRecord(*record, std::move(served)), worker);
  }
  // The repository may have to read the model from disk, or from the store.
  const auto find_and_finish = [&session, read = std::move(read), finish](Worker& bulk) {
    SessionTable& sessions = bulk.sessions();
    auto contents = RestoreRecord(*RecordOfSession(session, read), sessions.keeper()->find_model());
    if (contents.ok()) {
      sessions.pins().Pin(contents->served, sessions.Now() + std::chrono::minutes(1));
    }
    finish(read, std::move(contents), bulk);
  };
  worker.Schedule(find_and_finish, /*is_long=*/true);
}

// Asks the store about a held session. If that has a newer record, this vacates the session and
// calls `use`. Otherwise it calls `done`.
void ConsultStore(ServedSession& session, StoreOperation::Kind kind, Errands& errands,
                  RecordUse use, SessionDone done) {
  using Outcome = StoreOperation::Outcome;
  SessionTable& table = errands.worker().sessions();
  if (table.keeper() == nullptr) return done(table.MissingError(session.name()), errands.worker());
  const auto finish = [&session, &table, use = std::move(use), done = std::move(done)](
                          const absl::Status& status, StoreOperation& read, Worker& worker) {
    if (!status.ok() || read.outcome == Outcome::kHeld) return done(status, worker);
    if (read.outcome == Outcome::kMissing && !session.vacant) {
      // The store has lost the record, so this copy is the best there is.
      table.NoteUnsaved(session);
      return done(absl::OkStatus(), worker);
    }
    table.Vacate(session);
    if (read.outcome == Outcome::kDone) return LoadRecord(session, read, use, worker);
    done(read.outcome == Outcome::kClosed    ? SessionClosedError(session.name())
         : read.outcome == Outcome::kExpired ? SessionExpiredError(session.name())
                                             : table.MissingError(session.name()),
         worker);
  };
  errands.Add({.kind = kind,
               .key = StoreKeyOf(session.name()),
               .epoch = table.NewGeneration(),
               .held_epoch = session.vacant ? 0 : session.epoch},
              finish);
}

}  // namespace

bool MayBeStale(const ServedSession& session, const SessionTable& table) {
  return session.epoch != 0 && table.keeper()->is_shared();
}

void FetchSession(ServedSession& session, Errands& errands, SessionDone done) {
  const auto adopt = [&session, done](const StoreOperation& taken,
                                      absl::StatusOr<SessionContents> contents, Worker& worker) {
    done(Adopt(session, taken, std::move(contents), worker.sessions()), worker);
  };
  ConsultStore(session, StoreOperation::Kind::kTake, errands, adopt, std::move(done));
}

void LookUpSession(ServedSession& session, Errands& errands, SessionAction action) {
  const auto show_record = [&session, action](const StoreOperation& read,
                                              absl::StatusOr<SessionContents> contents,
                                              Worker& worker) {
    if (!contents.ok()) return action(contents.status(), worker);
    const SessionTable& table = worker.sessions();
    ServedSession copy = {*std::move(contents), session.id, session.owner};
    copy.epoch = read.epoch;
    copy.durable_position = copy.position;
    copy.last_used = table.Now() - table.keeper()->IdleOf(copy.idle_timeout, read.lifetime);
    copy.vacant = false;
    action(&copy, worker);
  };
  // While the store is down, a copy that may be stale is still the best answer.
  const auto show_own = [&session, action = std::move(action)](const absl::Status& status,
                                                               Worker& worker) {
    action(session.vacant ? absl::StatusOr<const ServedSession*>(status) : &session, worker);
  };
  ConsultStore(session, StoreOperation::Kind::kRead, errands, show_record, show_own);
}

}  // namespace gruve
