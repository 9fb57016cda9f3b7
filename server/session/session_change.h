#ifndef GRUVE_SESSION_SESSION_CHANGE_H_
#define GRUVE_SESSION_SESSION_CHANGE_H_

#include <memory>
#include <optional>

#include "gruve/session/session_fetch.h"

namespace gruve {

// How often a request takes a session from other servers before it gives up.
inline constexpr int kMaxTakeovers = 3;
absl::Status SessionContestedError(const SessionName& name);

// A change to a held session that counts only once it is in the store. It begins when this is made,
// and must end with Undo or Commit.
class SessionChange {
 public:
  enum class Then : uint8_t { kStaysOpen, kCloses };

  // One that will not touch the contents, such as a close, needs no copy of them to undo.
  SessionChange(ServedSession& session, SessionTable& table, bool edits_contents = true);

  // The change builds on steps that no client can replay, so it must not be committed if the store
  // may have lost any of them.
  void RequireWholeHistory() { needs_whole_history_ = true; }

  void Undo() { table_.UndoChange(session_, std::move(before_)); }
  // It counts as a use. After UNAVAILABLE or DATA_LOSS the change is undone. After ABORTED the
  // store has another server's record, and the session is vacant.
  static void Commit(std::shared_ptr<SessionChange> change, Then then, Errands& errands,
                     SessionDone done);

 private:
  StoreOperation::History HistoryNeeded() const;
  void End(Then then, uint64_t epoch);

  ServedSession& session_;
  SessionTable& table_;
  std::optional<SessionContents> before_;
  bool needs_whole_history_ = false;
};

// What a session on `served` starts with. Pieces that are left out start as the model starts them,
// and without any, the format stays open until the first step. It has no generation yet.
absl::StatusOr<SessionContents> StartingContents(const std::shared_ptr<const ServedModel>& served,
                                                 std::span<const NamedTensor> pieces,
                                                 bool allows_non_finite = false);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_CHANGE_H_
