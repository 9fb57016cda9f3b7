#include "gruve/session/session_change.h"

#include "gruve/session/checkpoint_pass.h"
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
  if (then == Then::kCloses) return table_.Vacate(session_, SessionTable::Ending::kClosed);
  table_.EndChange(session_, epoch, table_.Now());
}

void SessionChange::Commit(std::shared_ptr<SessionChange> change, Then then, Errands& errands,
                           SessionDone done) {
  const ServedSession& session = change->session_;
  const Keeper* keeper = change->table_.keeper();
  if (keeper == nullptr || session.tie != 0 || (then == Then::kCloses && session.epoch == 0)) {
    change->End(then, 0);
    return done(absl::OkStatus(), errands.worker());
  }
  StoreOperation write = then == Then::kCloses ? TombstoneOf(session, SessionTable::Ending::kClosed)
                                               : WriteOf(session, /*idle=*/{}, keeper->grace());
  if (session.epoch == 0) {
    write.kind = StoreOperation::Kind::kCreate;
    write.epoch = change->table_.NewGeneration();
  }
  write.history = change->HistoryNeeded();
  errands.Add(
      std::move(write),
      [change = std::move(change), then, done = std::move(done)](
          const absl::Status& status, const StoreOperation& written, Worker& worker) {
        if (!status.ok()) {
          change->Undo();
          done(status, worker);
        } else if (written.outcome == StoreOperation::Outcome::kWritesMayBeLost) {
          change->Undo();
          done(absl::DataLossError(DescribeSession(change->session_.name()) +
                                   " may have lost steps, since the state store went back to an "
                                   "earlier state: start the sequence again"),
               worker);
        } else if (written.outcome == StoreOperation::Outcome::kRefused) {
          change->table_.Vacate(change->session_);
          done(absl::AbortedError("another server has the session"), worker);
        } else {
          change->End(then, written.epoch);
          done(status, worker);
        }
      },
      then == Then::kCloses ? nullptr : &session);
}

absl::StatusOr<SessionContents> StartingContents(const std::shared_ptr<const ServedModel>& served,
                                                 std::span<const NamedTensor> pieces,
                                                 bool allows_non_finite) {
  const Streamer* streamer = served->model->streamer();
  if (streamer == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "model ", Quoted(served->name), " does not stream: ", served->model->analysis().obstacle));
  }
  if (pieces.empty()) return SessionContents{streamer->default_format(), served};
  absl::StatusOr<StreamState> state = streamer->BuildState(pieces);
  if (state.ok() && !allows_non_finite && !state->format->IsFinite(state->bytes.data())) {
    state = Invalid("the state holds NaN or infinity");
  }
  if (!state.ok()) return Within("model " + Quoted(served->name), state.status());
  return SessionContents{.format = state->format,
                         .served = served,
                         .state = CopyOfBytes(state->bytes.data(), state->format->bytes())};
}

}  // namespace gruve
