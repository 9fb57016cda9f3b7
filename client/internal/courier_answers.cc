// What the Courier does with each answer, and with the lack of one.

#include <algorithm>
#include <map>
#include <utility>

#include "gruve/client/internal/courier.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr size_t kCheckpointsPerCall = 4096;
// A session keeps the memory of its last step for the next, up to this much.
constexpr size_t kMaxSpareBytes = 64 << 10;

double InSeconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

void NoteDurable(Cursor& cursor, uint64_t durable) {
  cursor.durable = std::max<uint64_t>(cursor.durable, durable);
  cursor.kept.DropUpTo(durable);
}

// Where to replay from, for a server that is found at `position`. That is a step early if it can
// be, since the server refuses the repeat if it got there by another client's inputs.
uint64_t ReplayStart(const Cursor& cursor, uint64_t position) {
  const PackedStep* last = cursor.kept.EndingAt(position);
  return last != nullptr ? last->start : position;
}

// The cursors share a replica and a model. The position in each answer is the durable one.
std::vector<RowAnswer> AskForCheckpoints(std::span<const std::shared_ptr<Cursor>> cursors) {
  v1::CheckpointSessionsRequest request;
  request.set_model(cursors.front()->model);
  for (const auto& cursor : cursors) request.add_ids(cursor->id);
  Connection& connection = *cursors.front()->errand.replica->connection;
  v1::CheckpointSessionsResponse response;
  Attempt attempt = connection.Call("CheckpointSessions", request, response);
  if (attempt.fate == Attempt::Fate::kLost) {
    attempt = connection.Call("CheckpointSessions", request, response);
  }
  if (absl::IsDeadlineExceeded(attempt.status)) {
    attempt.status = absl::UnavailableError(attempt.status.message());
  } else if (attempt.status.ok() && (response.generations_size() != request.ids_size() ||
                                     response.durable_positions_size() != request.ids_size())) {
    attempt.status =
        absl::DataLossError("the server's answer does not have a row for each session");
  }
  const bool lost =
      attempt.fate == Attempt::Fate::kUnsent || attempt.fate == Attempt::Fate::kSilent;
  std::vector<RowAnswer> answers(cursors.size(), {.status = attempt.status, .lost = lost});
  if (!attempt.status.ok()) return answers;
  for (int i = 0; i < request.ids_size(); ++i) {
    answers[i].generation = response.generations(i);
    answers[i].position = response.durable_positions(i);
  }
  for (const v1::RowError& error : response.errors()) {
    if (error.row() >= answers.size()) continue;
    answers[error.row()].status = StatusFromProto(error.code(), error.message());
  }
  return answers;
}

}  // namespace

void Courier::OnStepAnswer(const CursorPtr& cursor, RowAnswer answer) {
  Errand& errand = cursor->errand;
  if (absl::IsOutOfRange(answer.status) && answer.generation == cursor->generation &&
      cursor->stored) {
    // A replay can also find the session further on, at a replica that had it before.
    const uint64_t start = ReplayStart(*cursor, answer.position);
    const bool misplaced =
        errand.replay_at ? start != *errand.replay_at : answer.position < cursor->position;
    if (misplaced) return ReplayFrom(cursor, start);
    cursor->diverged = errand.replay_at.has_value();
  }
  if (!answer.status.ok()) return OnFailure(cursor, answer);

  Settle(*cursor, errand.replica);
  if (errand.replay_at) {
    ++replayed_steps_;
    errand.failing_since.reset();
    NoteDurable(*cursor, answer.durable.value_or(0));
    return ReplayFrom(cursor, answer.position);
  }
  PackedStep& step = cursor->step;
  cursor->position.store(answer.position, std::memory_order_relaxed);
  if (cursor->stored) {
    if (answer.position > step.start) {
      cursor->kept.Add({step.form, std::move(step.bytes), step.start, answer.position});
    }
    NoteDurable(*cursor, answer.durable.value_or(0));
  } else if (step.bytes.capacity() > kMaxSpareBytes) {
    std::string().swap(step.bytes);
  }
  Finish(cursor, std::move(answer.outputs));
}

void Courier::Checkpoint(const std::vector<CursorPtr>& cursors) {
  std::map<std::pair<const Replica*, std::string>, std::vector<CursorPtr>> groups;
  for (const CursorPtr& cursor : cursors) {
    groups[{cursor->errand.replica.get(), cursor->model}].push_back(cursor);
  }
  for (const auto& [key, group] : groups) {
    for (size_t first = 0; first < group.size(); first += kCheckpointsPerCall) {
      const auto some =
          std::span(group).subspan(first, std::min(kCheckpointsPerCall, group.size() - first));
      const std::vector<RowAnswer> answers =
          stopping_ ? std::vector<RowAnswer>(some.size(), {.status = ClientDestroyed()})
                    : AskForCheckpoints(some);
      for (size_t i = 0; i < some.size(); ++i) OnCheckpointAnswer(some[i], answers[i]);
    }
  }
}

void Courier::OnCheckpointAnswer(const CursorPtr& cursor, const RowAnswer& answer) {
  Errand& errand = cursor->errand;
  const Clock::time_point now = Clock::now();
  if (absl::IsUnavailable(answer.status) && !answer.lost && !stopping_) {
    errand.failing_since.reset();
    if (errand.has_step) {
      // Giving up would leave the caller with a frame that it has nowhere to put.
      errand.deadline = now + options_.timeout;
      if (!errand.stalled_since && options_.on_replay_buffer_full) {
        RunCallback(
            [&] { options_.on_replay_buffer_full(cursor->model, cursor->id, answer.status); });
      }
    } else if (now >= errand.deadline) {
      return Finish(cursor, absl::UnavailableError(absl::StrCat(
                                "session ", Quoted(cursor->id), " did not become durable within ",
                                InSeconds(options_.timeout), " s: ", answer.status.message())));
    }
    const Clock::time_point since = errand.stalled_since.value_or(now);
    errand.stalled_since = since;
    return DispatchAt(cursor, std::min(now + PauseAfter(now - since), errand.deadline));
  }
  if (!answer.status.ok()) return OnFailure(cursor, answer);
  if (answer.generation != cursor->generation) {
    return Finish(cursor, absl::AbortedError(absl::StrCat(
                              "session ", Quoted(cursor->id),
                              " was reset, given a state or opened again by another client")));
  }
  Settle(*cursor, errand.replica);
  if (errand.has_step) errand.deadline = now + options_.timeout;
  if (answer.position < cursor->position) {
    return ReplayFrom(cursor, ReplayStart(*cursor, answer.position));
  }
  NoteDurable(*cursor, answer.position);
  ReplayFrom(cursor, answer.position);
}

void Courier::OnFailure(const CursorPtr& cursor, const RowAnswer& answer) {
  Errand& errand = cursor->errand;
  if (stopping_) return Finish(cursor, ClientDestroyed());
  if (absl::IsUnavailable(answer.status) || IsOverload(answer.status)) {
    return Retry(cursor, answer.status, answer.lost);
  }
  if (!absl::IsNotFound(answer.status)) return Finish(cursor, answer.status);

  if (const std::shared_ptr<Replica> home = cursor->home(); errand.replica != home) {
    // These replicas do not share a store, so only the session's own can go on with it.
    errand.replica = home;
    errand.pinned = true;
    return Dispatch(cursor);
  }
  if (cursor->stored) return Finish(cursor, answer.status);
  Finish(cursor, absl::NotFoundError(absl::StrCat(answer.status.message(),
                                                  "; it was not stored, so a restart loses it")));
}

void Courier::ReplayFrom(const CursorPtr& cursor, uint64_t position) {
  Errand& errand = cursor->errand;
  errand.replay_at.reset();
  if (position < cursor->position) {
    if (cursor->kept.StartingAt(position) == nullptr) {
      return Finish(cursor, absl::DataLossError(absl::StrCat(
                                "session ", Quoted(cursor->id), " went back from position ",
                                cursor->position.load(), " to ", position,
                                ", and this client does not have the steps from there")));
    }
    errand.replay_at = position;
  }
  if (errand.replay_at && Clock::now() >= errand.deadline) {
    return Finish(cursor, NoAnswer(errand.replica->connection->address(), options_.timeout));
  }
  Dispatch(cursor);
}

void Courier::Retry(const CursorPtr& cursor, const absl::Status& cause, bool lost) {
  Errand& errand = cursor->errand;
  const Clock::time_point now = Clock::now();
  const Clock::time_point since = errand.failing_since.value_or(now);
  errand.failing_since = since;
  const Clock::time_point give_up = since + options_.resume_timeout;
  errand.in_doubt |= lost;
  if (now >= give_up) {
    const char* what = lost              ? "the connection did not return"
                       : errand.in_doubt ? "the step was not answered"
                                         : "the step was not taken";
    return Finish(cursor,
                  absl::Status(errand.in_doubt ? absl::StatusCode::kUnavailable : cause.code(),
                               absl::StrCat(what, " within ", InSeconds(options_.resume_timeout),
                                            " s: ", cause.message())));
  }
  if (now >= errand.deadline) {
    return Finish(cursor, absl::DeadlineExceededError(absl::StrCat("no server answered within ",
                                                                   InSeconds(options_.timeout),
                                                                   " s: ", cause.message())));
  }
  Reroute(*cursor);
  // Sessions that wait for a replica share its time, and so its one attempt to connect.
  const Connection& connection = *errand.replica->connection;
  Clock::time_point due = now;
  if (connection.down()) {
    due = connection.retry_at();
  } else if (!lost || since != now) {
    due += PauseAfter(lost ? Clock::duration(0) : now - since);
  }
  if (due <= now) return Dispatch(cursor);
  DispatchAt(cursor, std::min({due, give_up, errand.deadline}));
}

}  // namespace gruve::internal
