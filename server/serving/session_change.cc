#include "gruve/serving/session_change.h"

#include "gruve/tensor/status.h"

namespace gruve {

absl::Status SessionContestedError(const SessionName& name) {
  return absl::UnavailableError(DescribeSession(name) + " is being used on another server too");
}

SessionChange::SessionChange(ServedSession& session, SessionTable& table, bool edits_contents)
    : session_(session), table_(table) {
  if (edits_contents) before_ = session.Copy();
  table.BeginChange(session);
}

StoreOperation::History SessionChange::HistoryNeeded() const {
  using History = StoreOperation::History;
  if (session_.epoch == 0 || (before_ && before_->generation != session_.generation)) {
    return History::kBegins;
  }
  return needs_whole_history_ ? History::kMustBeWhole : History::kAny;
}

void SessionChange::End(Then then, uint64_t epoch) {
  if (then == Then::kCloses)
    return table_.ResetToPlaceholder(session_, SessionTable::EndReason::kClosed);
  table_.EndChange(session_, epoch, table_.Now());
}

void SessionChange::Commit(std::shared_ptr<SessionChange> change, Then then,
                           SessionContext& context, SessionDone done) {
  const ServedSession& session = change->session_;
  const SessionPersister* persister = context.persister();
  if (persister == nullptr || session.owning_stream_id != 0 ||
      (then == Then::kCloses && session.epoch == 0)) {
    change->End(then, 0);
    return done(absl::OkStatus(), context);
  }
  StoreOperation write = then == Then::kCloses
                             ? TombstoneOf(session, SessionTable::EndReason::kClosed)
                             : persister->MakeWrite(session, /*idle=*/{});
  if (session.epoch == 0) {
    write.kind = StoreOperation::Kind::kCreate;
    write.epoch = change->table_.NewUniqueNumber();
  }
  write.history = change->HistoryNeeded();
  context.AddStoreRequest(
      std::move(write),
      [change = std::move(change), then, done = std::move(done)](
          const absl::Status& status, const StoreOperation& written, SessionContext& own) {
        if (!status.ok()) {
          change->Undo();
          done(status, own);
        } else if (written.outcome == StoreOperation::Outcome::kWritesMayBeLost) {
          change->Undo();
          done(absl::DataLossError(DescribeSession(change->session_.name()) +
                                   " may have lost steps, since the state store went back to an "
                                   "earlier state: start the sequence again"),
               own);
        } else if (written.outcome == StoreOperation::Outcome::kRefused) {
          change->table_.ResetToPlaceholder(change->session_);
          done(absl::AbortedError("another server has the session"), own);
        } else {
          change->End(then, written.epoch);
          done(status, own);
        }
      },
      then == Then::kCloses ? nullptr : &session);
}

}  // namespace gruve
