// Changes to a session that must be in the store before they are answered. Such a change is made in
// memory, hidden from checkpoints, and undone if the store fails.

#ifndef GRUVE_SERVING_SESSION_CHANGE_H_
#define GRUVE_SERVING_SESSION_CHANGE_H_

#include <memory>
#include <optional>

#include "gruve/serving/session_fetch.h"

namespace gruve {

// The number of times that a request takes a session back from other servers before it gives up.
inline constexpr int kMaxTakeovers = 3;
absl::Status SessionContestedError(const SessionName& name);

// A change to a held session. It begins when this is constructed, and must end with Undo or Commit.
class SessionChange {
 public:
  enum class Then : uint8_t { kStaysOpen, kCloses };

  // A change that leaves the contents alone, such as a close, needs no copy of them for Undo.
  SessionChange(ServedSession& session, SessionTable& table, bool edits_contents = true);

  // Makes Commit fail if the store may have lost earlier writes. It is for a change that builds on
  // steps that no client can replay.
  void RequireWholeHistory() { needs_whole_history_ = true; }

  void Undo() { table_.UndoChange(session_, std::move(before_)); }
  // Writes the change, which counts as a use of the session. After UNAVAILABLE or DATA_LOSS the
  // change is undone. After ABORTED another server owns the record, and the session is a
  // placeholder.
  static void Commit(std::shared_ptr<SessionChange> change, Then then, SessionContext& context,
                     SessionDone done);

 private:
  StoreOperation::History HistoryNeeded() const;
  void End(Then then, uint64_t epoch);

  ServedSession& session_;
  SessionTable& table_;
  std::optional<SessionContents> before_;
  bool needs_whole_history_ = false;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_SESSION_CHANGE_H_
