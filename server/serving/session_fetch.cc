#include "gruve/serving/session_fetch.h"

#include "gruve/base/error_reasons.h"
#include "gruve/persistence/session_record.h"
#include "gruve/persistence/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Receives the contents of a record, or an error.
using RecordCallback = std::function<void(const StoreOperation& read,
                                          absl::StatusOr<SessionContents>, SessionContext&)>;

// Fills a placeholder with the contents of its record, which this server has just taken.
absl::Status Adopt(ServedSession& session, const StoreOperation& taken,
                   absl::StatusOr<SessionContents> contents, SessionContext& context) {
  SessionTable& table = context.table();
  const TimePoint now = table.Now();
  if (!contents.ok()) {
    table.EndChange(session, taken.epoch, now);
    return contents.status();
  }
  const auto idle = context.persister()->IdleTimeOf(contents->idle_timeout, taken.lifetime);
  if (const absl::Status full = table.Fill(session, *std::move(contents)); !full.ok()) {
    // The record is this server's now, so the session can still be closed.
    table.EndChange(session, taken.epoch, now);
    // The client may retry, since the next checkpoint lets other sessions be parked.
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

void LoadRecord(const ServedSession& session, StoreOperation& read, const RecordCallback& use,
                SessionContext& context) {
  const auto finish = [&session, use](const StoreOperation& operation,
                                      absl::StatusOr<SessionContents> contents,
                                      SessionContext& own) {
    if (!contents.ok()) {
      if (!absl::IsUnavailable(contents.status())) {
        own.persister()->CountRefusedRecord();
        contents = WithReason(kReasonRecordUnusable, contents.status());
      }
      contents = Within(DescribeSession(session.name()), contents.status());
    }
    use(operation, std::move(contents), own);
  };
  const absl::StatusOr<Record> record = RecordOfSession(session, read);
  if (!record.ok()) return finish(read, record.status(), context);
  if (auto served = context.table().pins().Find(record->model, record->fingerprint)) {
    return finish(read, RestoreRecord(*record, std::move(served)), context);
  }
  // This goes to the bulk pool, since the model may have to be read from disk or from the store.
  const auto find_and_finish = [&session, read = std::move(read), finish](SessionContext& own) {
    auto contents = RestoreRecord(*RecordOfSession(session, read), own.persister()->find_model());
    if (contents.ok()) {
      own.table().pins().Pin(contents->served, own.table().Now() + std::chrono::minutes(1));
    }
    finish(read, std::move(contents), own);
  };
  context.worker().Schedule(context.Bind(find_and_finish), /*is_long=*/true, session.owner);
}

// Asks the store about a held session. If the store has a newer record, this resets the session to
// a placeholder and calls `use`. Otherwise it calls `done`.
void ConsultStore(ServedSession& session, StoreOperation::Kind kind, SessionContext& context,
                  RecordCallback use, SessionDone done) {
  using Outcome = StoreOperation::Outcome;
  SessionTable& table = context.table();
  if (context.persister() == nullptr) return done(table.MissingError(session.name()), context);
  const auto finish = [&session, &table, use = std::move(use), done = std::move(done)](
                          const absl::Status& status, StoreOperation& read, SessionContext& own) {
    if (!status.ok() || read.outcome == Outcome::kHeld) return done(status, own);
    if (read.outcome == Outcome::kMissing && !session.is_placeholder) {
      // The store has lost the record, so this copy is the best there is.
      table.NoteUnsaved(session);
      return done(absl::OkStatus(), own);
    }
    table.ResetToPlaceholder(session);
    if (read.outcome == Outcome::kDone) return LoadRecord(session, read, use, own);
    done(read.outcome == Outcome::kClosed    ? SessionClosedError(session.name())
         : read.outcome == Outcome::kExpired ? SessionExpiredError(session.name())
                                             : table.MissingError(session.name()),
         own);
  };
  context.AddStoreRequest({.kind = kind,
                           .key = StoreKeyOf(session.name()),
                           .epoch = table.NewUniqueNumber(),
                           .held_epoch = session.is_placeholder ? 0 : session.epoch},
                          finish);
}

}  // namespace

bool MayBeStale(const ServedSession& session, SessionStorage storage) {
  return session.epoch != 0 && storage.persister->is_shared();
}

void FetchSession(ServedSession& session, SessionContext& context, SessionDone done) {
  const auto adopt = [&session, done](const StoreOperation& taken,
                                      absl::StatusOr<SessionContents> contents,
                                      SessionContext& own) {
    done(Adopt(session, taken, std::move(contents), own), own);
  };
  ConsultStore(session, StoreOperation::Kind::kTakeOver, context, adopt, std::move(done));
}

void LookUpSession(ServedSession& session, SessionContext& context, SessionAction action) {
  const auto show_record = [&session, action](const StoreOperation& read,
                                              absl::StatusOr<SessionContents> contents,
                                              SessionContext& own) {
    if (!contents.ok()) return action(contents.status(), own);
    ServedSession copy = {*std::move(contents), session.id, session.owner};
    copy.epoch = read.epoch;
    copy.durable_position = copy.position;
    copy.last_used =
        own.table().Now() - own.persister()->IdleTimeOf(copy.idle_timeout, read.lifetime);
    copy.is_placeholder = false;
    action(&copy, own);
  };
  // While the store is down, a copy that may be stale is still the best answer.
  const auto show_own = [&session, action = std::move(action)](const absl::Status& status,
                                                               SessionContext& own) {
    action(session.is_placeholder ? absl::StatusOr<const ServedSession*>(status) : &session, own);
  };
  ConsultStore(session, StoreOperation::Kind::kRead, context, show_record, show_own);
}

}  // namespace gruve
