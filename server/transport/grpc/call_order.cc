#include "gruve/transport/grpc/call_order.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "absl/hash/hash.h"
#include "gruve/base/mutex.h"

namespace gruve {
namespace {

struct QueuedCall {
  enum class State : uint8_t { kArriving, kLost, kWaiting, kInTurn };

  State state = State::kArriving;
  uint64_t owner = 0;
  // For a lost call, the number of the last call that had begun when it was lost.
  uint64_t last_overlapping = 0;
  // These two are set while the call is waiting.
  Turn turn;
  std::shared_ptr<Mailbox> mailbox;
};

// What remains of one owner's lost calls, once they have left the front of the queue.
struct LostCalls {
  uint64_t last_overlapping = 0;
  // The sequences that have started afresh since, which no lost call can be part of.
  std::set<uint64_t> restarted;
};

// The calls of one connection, keyed by their numbers. It exists only while it has any.
struct ConnectionQueue {
  std::map<uint64_t, QueuedCall> calls;
  std::map<uint64_t, TimePoint> waiting_since;
  std::map<uint64_t, LostCalls> lost_by_owner;

  // The opening calls are the connection's first, and those that begin while it has its ticket.
  // None gets a turn until all are known.
  bool is_opening = false;
  uint64_t last_opening = 0;
  int64_t unknown_opening_calls = 0;
  std::map<uint64_t, int64_t> opening_steps_by_sequence;

  void NoteTicketGivenUp(uint64_t number, bool is_first) {
    if (is_first) is_opening = false;
    if (number <= last_opening) --unknown_opening_calls;
  }

  StepOrder OrderOf(uint64_t number, const QueuedCall& call) {
    if (number <= last_opening && opening_steps_by_sequence[call.turn.sequence] > 1) {
      return StepOrder::kShuffled;
    }
    const auto found = lost_by_owner.find(call.owner);
    if (found == lost_by_owner.end()) return StepOrder::kKnown;
    LostCalls& lost = found->second;
    if (number > lost.last_overlapping) {
      lost_by_owner.erase(found);
      return StepOrder::kKnown;
    }
    if (call.turn.starts) lost.restarted.insert(call.turn.sequence);
    return lost.restarted.contains(call.turn.sequence) ? StepOrder::kKnown
                                                       : StepOrder::kAfterLostCall;
  }
};

struct alignas(64) ConnectionShard {
  Mutex mutex;
  uint64_t last_number ABSL_GUARDED_BY(mutex) = 0;
  std::map<const void*, ConnectionQueue> queues ABSL_GUARDED_BY(mutex);
};

// The queues belong to the process, since gRPC's threads make tickets without knowing the server.
// They are never destroyed, since those threads can outlast main.
ConnectionShard& ShardOfConnection(const void* connection) {
  static auto& shards = *new std::array<ConnectionShard, 64>;
  return shards[absl::HashOf(connection) % shards.size()];
}

// Gives turns from the front of the queue, until it comes to a call that is not ready for one. Each
// turn runs on the worker that asked for it. `worker` is this thread's, or null.
void GiveTurnsAndUnlock(ConnectionShard& shard, const void* connection, Worker* worker)
    ABSL_UNLOCK_FUNCTION(shard.mutex) {
  // The call that is in its turn keeps the queue alive while the lock is released.
  ConnectionQueue& queue = shard.queues[connection];
  for (; !queue.calls.empty(); queue.calls.erase(queue.calls.begin())) {
    auto& [number, call] = *queue.calls.begin();
    if (call.state == QueuedCall::State::kLost) {
      LostCalls& lost = queue.lost_by_owner[call.owner];
      lost = {std::max(lost.last_overlapping, call.last_overlapping)};
      continue;
    }
    if (call.state != QueuedCall::State::kWaiting || queue.unknown_opening_calls > 0) {
      shard.mutex.Unlock();
      return;
    }
    call.state = QueuedCall::State::kInTurn;
    queue.waiting_since.erase(number);
    const StepOrder order = queue.OrderOf(number, call);
    const std::shared_ptr<Mailbox> mailbox = std::move(call.mailbox);
    auto run = std::move(call.turn.run);
    shard.mutex.Unlock();
    if (worker == nullptr || worker->mailbox() != mailbox) {
      return mailbox->Post([&shard, connection, &queue, order, run = std::move(run)](Worker& own) {
        run(order, own);
        shard.mutex.Lock();
        queue.calls.erase(queue.calls.begin());
        GiveTurnsAndUnlock(shard, connection, &own);
      });
    }
    std::exchange(run, nullptr)(order, *worker);
    shard.mutex.Lock();
  }
  shard.queues.erase(connection);
  shard.mutex.Unlock();
}

}  // namespace

CallTicket::CallTicket(const void* connection, bool is_first)
    : connection_(connection), is_first_(is_first), began_at_(std::chrono::steady_clock::now()) {
  ConnectionShard& shard = ShardOfConnection(connection_);
  const MutexLock lock(shard.mutex);
  ConnectionQueue& queue = shard.queues[connection_];
  number_ = ++shard.last_number;
  // A closed connection that had the same address may have left calls in the queue.
  if (is_first && queue.calls.empty()) queue.is_opening = true;
  queue.calls.try_emplace(number_);
  if (queue.is_opening) {
    queue.last_opening = number_;
    ++queue.unknown_opening_calls;
  }
}

std::optional<TimePoint> CallTicket::BlockingSince() const {
  ConnectionShard& shard = ShardOfConnection(connection_);
  const MutexLock lock(shard.mutex);
  const ConnectionQueue& queue = shard.queues[connection_];
  const auto next = queue.waiting_since.upper_bound(number_ <= queue.last_opening ? 0 : number_);
  return next == queue.waiting_since.end() ? std::nullopt : std::optional(next->second);
}

void CallTicket::Withdraw() const {
  ConnectionShard& shard = ShardOfConnection(connection_);
  shard.mutex.Lock();
  ConnectionQueue& queue = shard.queues[connection_];
  queue.NoteTicketGivenUp(number_, is_first_);
  queue.calls.erase(number_);
  GiveTurnsAndUnlock(shard, connection_, nullptr);
}

void CallTicket::Lose(uint64_t owner) const {
  ConnectionShard& shard = ShardOfConnection(connection_);
  shard.mutex.Lock();
  ConnectionQueue& queue = shard.queues[connection_];
  queue.NoteTicketGivenUp(number_, is_first_);
  queue.calls[number_] = {QueuedCall::State::kLost, owner, shard.last_number};
  GiveTurnsAndUnlock(shard, connection_, nullptr);
}

void CallTicket::TakeTurn(uint64_t owner, Turn turn, Worker& worker) const {
  ConnectionShard& shard = ShardOfConnection(connection_);
  shard.mutex.Lock();
  ConnectionQueue& queue = shard.queues[connection_];
  queue.NoteTicketGivenUp(number_, is_first_);
  if (number_ <= queue.last_opening) ++queue.opening_steps_by_sequence[turn.sequence];
  queue.calls[number_] = {.state = QueuedCall::State::kWaiting,
                          .owner = owner,
                          .turn = std::move(turn),
                          .mailbox = worker.mailbox()};
  if (queue.calls.begin()->first != number_ || queue.unknown_opening_calls > 0) {
    queue.waiting_since[number_] = std::chrono::steady_clock::now();
  }
  GiveTurnsAndUnlock(shard, connection_, &worker);
}

}  // namespace gruve
