#include "gruve/session/session_table.h"

#include <algorithm>
#include <random>

#include "gruve/session/session_shard.h"

namespace gruve {
namespace {

// Below 2^52, so that a client whose numbers are doubles holds it exactly.
uint64_t FirstGeneration() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, uint64_t{1} << 52)(device);
}

void CopyForListings(ServedSession& session) {
  session.listed_generation = session.generation;
  session.listed_position = session.position;
  session.listed_state_bytes = static_cast<int32_t>(session.format->bytes());
}

SessionFacts ListedFacts(const ServedSession& session, SessionTable::TimePoint now) {
  return {.model = session.served->name,
          .id = session.id,
          .generation = session.listed_generation,
          .position = session.listed_position,
          .state_bytes = session.listed_state_bytes,
          .idle = std::max(now - session.last_used, {}),
          .idle_timeout = session.idle_timeout,
          .model_version = session.served->version,
          .owner = session.owner};
}

// Whether a session of that name can ever have been opened. A model is named after a file.
bool IsPossibleName(const SessionName& name) {
  return !name.id.empty() && name.id.size() <= SessionTable::kMaxIdBytes && !name.model.empty() &&
         name.model.size() <= 255;
}

}  // namespace

SessionTable::SessionTable(const SessionLimits& limits, Clock clock)
    : limits_(limits),
      clock_(std::move(clock)),
      shards_(std::make_unique<Shard[]>(1 << kShardBits)),
      last_generation_(FirstGeneration()) {}

SessionTable::~SessionTable() {
  for (int index = 0; index < 1 << kShardBits; ++index) {
    for (const ServedSession* session : shards_[index].sessions) delete session;
  }
}

SessionTable::Shard& SessionTable::ShardOf(uint64_t hash) const {
  return shards_[hash >> (64 - kShardBits)];
}

absl::StatusOr<ServedSession*> SessionTable::Acquire(
    const SessionName& name, TimePoint now, absl::FunctionRef<SessionWaiter()> make_waiter,
    const std::shared_ptr<const ServedModel>& opening) {
  const SessionKey key = SessionKey::Of(name);
  Shard& shard = ShardOf(key.hash);
  const std::lock_guard lock(shard.mutex);
  if (const auto found = shard.sessions.find(key); found != shard.sessions.end()) {
    ServedSession& session = **found;
    if (session.held) {
      if (SessionWaiter waiter = make_waiter()) {
        if (!session.waiters) session.waiters = std::make_unique<std::list<SessionWaiter>>();
        session.waiters->push_back(std::move(waiter));
      }
      return nullptr;
    }
    if (!Shard::HasExpired(session, now)) {
      session.held = true;
      return &session;
    }
    Expire(shard, session);
  }
  if (opening && (name.id.empty() || name.id.size() > kMaxIdBytes)) {
    return Invalid("a session id has ", name.id.size(), " bytes, expected at ",
                   name.id.empty() ? "least 1" : absl::StrCat("most ", kMaxIdBytes));
  }
  if (!opening && !(keeper() && IsPossibleName(name))) return shard.MissingError(key, keeper());
  auto vacancy = std::make_unique<ServedSession>();
  vacancy->served = opening ? opening
                            : std::make_shared<const ServedModel>(ServedModel{
                                  .name = std::string(name.model), .counters = nullptr});
  vacancy->id = name.id;
  vacancy->owner = name.owner;
  vacancy->hash = key.hash;
  vacancy->last_used = now;
  vacancy->held = true;
  return *shard.sessions.insert(vacancy.release()).first;
}

absl::Status SessionTable::MissingError(const SessionName& name) const {
  const SessionKey key = SessionKey::Of(name);
  Shard& shard = ShardOf(key.hash);
  const std::lock_guard lock(shard.mutex);
  return shard.MissingError(key, keeper());
}

SessionWaiter SessionTable::Release(ServedSession& session, TimePoint now, bool used) {
  Shard& shard = ShardOf(session.hash);
  const std::lock_guard lock(shard.mutex);
  if (session.fenced) Empty(shard, session);
  if (!session.vacant) {
    CopyForListings(session);
    if (used) {
      session.last_used = now;
      shard.NoteChanged(session);
    }
  }
  if (session.waiters) {
    SessionWaiter next = std::move(session.waiters->front());
    session.waiters->pop_front();
    if (session.waiters->empty()) session.waiters.reset();
    return next;
  }
  if (session.vacant) {
    Remove(shard, session);
  } else {
    session.held = false;
    shard.next_expiry = std::min(shard.next_expiry, session.last_used + StayOf(session));
  }
  return nullptr;
}

// Leaves the old contents in `contents`. The counts are the caller's to keep.
void SessionTable::Replace(ServedSession& session, SessionContents& contents) {
  std::unique_lock ties_lock(ties_mutex_, std::defer_lock);
  if (session.tie != 0 || contents.tie != 0) ties_lock.lock();
  if (session.tie != 0) {
    const auto tied = ties_.find(session.tie);
    tied->second.erase(&session);
    if (tied->second.empty()) ties_.erase(tied);
  }
  std::swap<SessionContents>(session, contents);
  if (session.tie != 0) ties_[session.tie].insert(&session);
  session.vacant = session.format == nullptr;
  if (!session.vacant) CopyForListings(session);
}

void SessionTable::Empty(Shard& shard, ServedSession& session) {
  if (!session.vacant) {
    --session_count_;
    state_bytes_ -= session.format->bytes();
    SessionContents nothing = {.served = session.served};
    Replace(session, nothing);
  }
  shard.unsaved.erase(&session);
  session.epoch = session.durable_position = 0;
  session.changed = session.provisional = session.fenced = false;
}

void SessionTable::Remove(Shard& shard, ServedSession& session) {
  Empty(shard, session);
  shard.sessions.erase(&session);
  delete &session;
}

absl::Status SessionTable::Fill(ServedSession& session, SessionContents contents) {
  GRUVE_RETURN_IF_ERROR(
      Reserve(session.vacant ? 1 : 0,
              contents.format->bytes() - (session.vacant ? 0 : session.format->bytes()),
              keeper() && contents.tie == 0));
  const std::lock_guard lock(ShardOf(session.hash).mutex);
  Replace(session, contents);
  return absl::OkStatus();
}

void SessionTable::Vacate(ServedSession& session, std::optional<Ending> ending) {
  Shard& shard = ShardOf(session.hash);
  const std::lock_guard lock(shard.mutex);
  Empty(shard, session);
  if (ending) shard.NoteEnding(session.hash, *ending);
}

absl::Status SessionTable::ChangeFormat(ServedSession& session,
                                        const std::shared_ptr<const StateFormat>& format) {
  GRUVE_RETURN_IF_ERROR(Reserve(0, format->bytes() - session.format->bytes(), session.epoch != 0));
  const auto lock = LockContents(session);
  session.format = format;
  return absl::OkStatus();
}

std::unique_lock<std::mutex> SessionTable::LockContents(const ServedSession& session) const {
  if (session.epoch == 0) return {};
  return std::unique_lock(ShardOf(session.hash).mutex);
}

void SessionTable::BeginChange(ServedSession& session) {
  const std::lock_guard lock(ShardOf(session.hash).mutex);
  session.provisional = true;
}

void SessionTable::EndChange(ServedSession& session, uint64_t epoch, TimePoint last_used) {
  Shard& shard = ShardOf(session.hash);
  const std::lock_guard lock(shard.mutex);
  shard.unsaved.erase(&session);
  session.changed = session.provisional = session.fenced = false;
  session.epoch = epoch;
  session.durable_position = epoch == 0 ? 0 : session.position;
  session.last_used = last_used;
}

void SessionTable::UndoChange(ServedSession& session, std::optional<SessionContents> before) {
  Shard& shard = ShardOf(session.hash);
  const std::lock_guard lock(shard.mutex);
  if ((before && before->format == nullptr) || session.vacant) return Empty(shard, session);
  if (before) {
    state_bytes_ += before->format->bytes() - session.format->bytes();
    Replace(session, *before);
  }
  session.provisional = false;
  // The change may have reached the store.
  shard.NoteChanged(session);
}

void SessionTable::NoteUnsaved(ServedSession& session) {
  Shard& shard = ShardOf(session.hash);
  const std::lock_guard lock(shard.mutex);
  shard.NoteChanged(session);
}

std::vector<SessionFacts> SessionTable::TiedTo(uint64_t tie) const {
  std::vector<SessionFacts> names;
  const std::lock_guard lock(ties_mutex_);
  if (const auto tied = ties_.find(tie); tied != ties_.end()) {
    for (const ServedSession* session : tied->second) {
      names.push_back({.model = session->served->name, .id = session->id, .owner = session->owner});
    }
  }
  return names;
}

// Pages follow the order of the hashes, which no opening or closing disturbs.
SessionTable::Page SessionTable::List(Owner owner, std::string_view model, uint64_t cursor,
                                      size_t page_size) const {
  const TimePoint now = Now();
  const bool only_tied = keeper() != nullptr;
  Page page;
  for (uint64_t index = cursor >> (64 - kShardBits); index < 1 << kShardBits; ++index) {
    Shard& shard = shards_[index];
    const std::lock_guard lock(shard.mutex);
    std::vector<const ServedSession*> chosen;
    for (const ServedSession* session : shard.sessions) {
      if (session->hash >= cursor && session->owner == owner && !session->vacant &&
          (!only_tied || session->tie != 0) && !Shard::HasExpired(*session, now) &&
          (model.empty() || session->served->name == model)) {
        chosen.push_back(session);
      }
    }
    std::ranges::sort(chosen, {}, &ServedSession::hash);
    for (const ServedSession* session : chosen) {
      if (page.sessions.size() == page_size) {
        page.next_cursor = session->hash;
        return page;
      }
      page.sessions.push_back(ListedFacts(*session, now));
    }
  }
  return page;
}

void SessionTable::Freshen(SessionFacts& facts, uint64_t epoch) const {
  const SessionKey key = SessionKey::Of(facts.name());
  Shard& shard = ShardOf(key.hash);
  const std::lock_guard lock(shard.mutex);
  const auto found = shard.sessions.find(key);
  if (found == shard.sessions.end() || (*found)->vacant || (*found)->epoch != epoch) return;
  facts = ListedFacts(**found, Now());
  facts.durable_position = (*found)->durable_position;
}

}  // namespace gruve
