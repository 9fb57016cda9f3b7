#include "gruve/session/session_fetch.h"

#include "gruve/session/record.h"
#include "gruve/session/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Makes `contents` those of the vacant session whose record has just been taken.
absl::Status Adopt(ServedSession& session, const StoreOperation& taken,
                   absl::StatusOr<SessionContents> contents, SessionTable& table) {
  const SessionTable::TimePoint now = table.Now();
  if (!contents.ok()) {
    table.keeper()->CountRefusedRecord();
    table.EndChange(session, taken.epoch, now);
    return Within(DescribeSession(session.name()), contents.status());
  }
  const auto idle = table.keeper()->IdleOf(contents->idle_timeout, taken.lifetime);
  if (const absl::Status full = table.Fill(session, *std::move(contents)); !full.ok()) {
    // The next checkpoint makes room, and clients wait for a refusal that ends so.
    return TooLarge(full.message(), " in memory; try again");
  }
  table.EndChange(session, taken.epoch, now - idle);
  return absl::OkStatus();
}

absl::StatusOr<Record> RecordOfSession(const ServedSession& session, const StoreOperation& taken) {
  GRUVE_ASSIGN_OR_RETURN(Record record, DecodeRecord(taken.record));
  if (record.model != session.served->name || record.id != session.id) {
    return absl::DataLossError("its record is damaged: it is another session's");
  }
  return record;
}

void LoadRecord(ServedSession& session, StoreOperation& taken, const SessionDone& done,
                Worker& worker) {
  SessionTable& table = worker.sessions();
  const absl::StatusOr<Record> record = RecordOfSession(session, taken);
  if (!record.ok()) return done(Adopt(session, taken, record.status(), table), worker);
  if (auto served = table.pins().Find(record->model, record->fingerprint)) {
    return done(Adopt(session, taken, RestoreRecord(*record, std::move(served)), table), worker);
  }
  // The repository may have to read the model from disk.
  const auto find_and_adopt = [&session, taken = std::move(taken), done](Worker& bulk) {
    SessionTable& sessions = bulk.sessions();
    auto contents =
        RestoreRecord(*RecordOfSession(session, taken), sessions.keeper()->find_model());
    if (contents.ok()) {
      sessions.pins().Pin(contents->served, sessions.Now() + std::chrono::minutes(1));
    }
    done(Adopt(session, taken, std::move(contents), sessions), bulk);
  };
  worker.Schedule(find_and_adopt, /*is_long=*/true);
}

void FinishFetch(ServedSession& session, StoreOperation& taken, const SessionDone& done,
                 Worker& worker) {
  using Outcome = StoreOperation::Outcome;
  SessionTable& table = worker.sessions();
  if (taken.outcome == Outcome::kHeld) return done(absl::OkStatus(), worker);
  if (taken.outcome == Outcome::kMissing && !session.vacant) {
    // The store has lost the record, so this copy is the best there is.
    table.NoteUnsaved(session);
    return done(absl::OkStatus(), worker);
  }
  table.Vacate(session);
  if (taken.outcome == Outcome::kDone) return LoadRecord(session, taken, done, worker);
  done(taken.outcome == Outcome::kClosed    ? SessionClosedError(session.name())
       : taken.outcome == Outcome::kExpired ? SessionExpiredError(session.name())
                                            : table.MissingError(session.name()),
       worker);
}

}  // namespace

bool MayBeStale(const ServedSession& session, const SessionTable& table) {
  return session.epoch != 0 && table.keeper()->is_shared();
}

void FetchSession(ServedSession& session, Errands& errands, SessionDone done) {
  SessionTable& table = errands.worker().sessions();
  if (table.keeper() == nullptr) return done(table.MissingError(session.name()), errands.worker());
  errands.Add({.kind = StoreOperation::Kind::kTake,
               .key = StoreKeyOf(session.name()),
               .epoch = table.NewGeneration(),
               .held_epoch = session.vacant ? 0 : session.epoch},
              [&session, done = std::move(done)](const absl::Status& status, StoreOperation& taken,
                                                 Worker& worker) {
                if (!status.ok()) return done(status, worker);
                FinishFetch(session, taken, done, worker);
              });
}

}  // namespace gruve
