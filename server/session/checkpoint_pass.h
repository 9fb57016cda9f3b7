#ifndef GRUVE_SESSION_CHECKPOINT_PASS_H_
#define GRUVE_SESSION_CHECKPOINT_PASS_H_

#include <chrono>
#include <span>
#include <vector>

#include "gruve/session/model_archives.h"
#include "gruve/session/session_table.h"
#include "gruve/store/state_store.h"

namespace gruve {

// One pass over the sessions whose records are behind them, a batch at a time. It never holds a
// session, so it delays no step for longer than it takes to copy a state. One thread uses it, and
// must settle each batch before that thread writes anything else.
class CheckpointPass {
 public:
  // A record lives for `grace` longer than its session may be idle.
  CheckpointPass(SessionTable& table, std::chrono::nanoseconds grace);

  static int64_t CountUnsaved(const SessionTable& table);

  bool is_finished() const { return next_ == due_.size(); }
  // Returns writes of the next sessions, as they are now, and tells `archives` of their models.
  std::span<StoreOperation> Snapshot(ArchiveWriter& archives);
  // Takes in the outcomes of those, unless they failed.
  void Settle(bool was_applied);

 private:
  // The session may have gone, unless its shard still counts it as unsaved.
  struct Due {
    uint64_t epoch;
    uint64_t hash;
    ServedSession* session;
    uint64_t position;
  };

  SessionTable& table_;
  const std::chrono::nanoseconds grace_;
  std::vector<Due> due_;
  size_t next_ = 0;
  // Side by side.
  std::vector<Due> batch_;
  std::vector<StoreOperation> writes_;
};

// The write of a session that has been idle for `idle`. It has no record yet.
StoreOperation WriteOf(const ServedSession& session, std::chrono::nanoseconds idle,
                       std::chrono::nanoseconds grace);

}  // namespace gruve

#endif  // GRUVE_SESSION_CHECKPOINT_PASS_H_
