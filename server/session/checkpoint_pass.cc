#include "gruve/session/checkpoint_pass.h"

#include <algorithm>

#include "gruve/session/record.h"
#include "gruve/session/session_shard.h"
#include "gruve/session/store_key.h"

namespace gruve {

StoreOperation WriteOf(const ServedSession& session, std::chrono::nanoseconds idle,
                       std::chrono::nanoseconds grace) {
  const auto left = std::max(session.idle_timeout - idle, {});
  return {.kind = StoreOperation::Kind::kPut,
          .key = StoreKeyOf(session.name()),
          .epoch = session.epoch,
          .lifetime = std::chrono::ceil<std::chrono::milliseconds>(left + grace)};
}

CheckpointPass::CheckpointPass(SessionTable& table, std::chrono::nanoseconds grace)
    : table_(table), grace_(grace) {
  for (int index = 0; index < 1 << SessionTable::kShardBits; ++index) {
    SessionTable::Shard& shard = table.shards_[index];
    const std::lock_guard lock(shard.mutex);
    for (ServedSession* session : shard.unsaved)
      due_.push_back({session->epoch, session->hash, session});
  }
  // Sessions that were opened together lie together, in memory and in the store's pages.
  std::ranges::sort(due_, {}, &Due::epoch);
}

int64_t CheckpointPass::CountUnsaved(const SessionTable& table) {
  int64_t count = 0;
  for (int index = 0; index < 1 << SessionTable::kShardBits; ++index) {
    const std::lock_guard lock(table.shards_[index].mutex);
    count += std::ssize(table.shards_[index].unsaved);
  }
  return count;
}

std::span<StoreOperation> CheckpointPass::Snapshot(ArchiveWriter& archives) {
  // Each batch costs a sync, but others who need the store wait for it.
  constexpr size_t kMaxWrites = 2048;
  constexpr size_t kMaxBytes = 8 << 20;
  const SessionTable::TimePoint now = table_.Now();
  batch_.clear();
  writes_.clear();
  for (size_t bytes = 0; !is_finished() && writes_.size() < kMaxWrites && bytes < kMaxBytes;) {
    const Due& due = due_[next_++];
    SessionTable::Shard& shard = table_.ShardOf(due.hash);
    const std::lock_guard lock(shard.mutex);
    if (!shard.unsaved.contains(due.session)) continue;
    ServedSession& session = *due.session;
    if (session.provisional || session.fenced) continue;
    session.changed = false;
    batch_.push_back({session.epoch, due.hash, &session, session.position});
    writes_.push_back(WriteOf(session, std::max(now - session.last_used, {}), grace_));
    writes_.back().record = EncodeRecord(session.id, session);
    archives.Need(session.served, writes_.back().lifetime);
    bytes += writes_.back().record.size();
  }
  return writes_;
}

void CheckpointPass::Settle(bool was_applied) {
  for (size_t index = 0; index < batch_.size(); ++index) {
    const Due& written = batch_[index];
    SessionTable::Shard& shard = table_.ShardOf(written.hash);
    const std::lock_guard lock(shard.mutex);
    const auto found = shard.unsaved.find(written.session);
    if (found == shard.unsaved.end() || written.session->epoch != written.epoch) continue;
    ServedSession& session = *written.session;
    if (!was_applied || writes_[index].outcome == StoreOperation::Outcome::kFull) {
      session.changed = true;
    } else if (writes_[index].outcome == StoreOperation::Outcome::kDone) {
      session.durable_position = written.position;
      if (!session.changed) shard.unsaved.erase(found);
    } else {
      session.fenced = true;
      if (!session.held) table_.Remove(shard, session);
    }
  }
}

}  // namespace gruve
