#include "gruve/session/session_listing.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "gruve/session/keeper.h"
#include "gruve/session/record.h"
#include "gruve/session/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A token is the table's cursor, or this and the last key that was listed.
constexpr char kStoreTokenMark = 'k';

SessionFacts FactsOfListed(Owner owner, const StateStore::Listed& listed, SessionTable& table) {
  // One that is damaged is listed, so that it can be found and closed.
  const RecordHead head = DecodeRecordStart(listed.head).value_or(Record()).head;
  SessionFacts facts = {.generation = head.generation,
                        .position = head.position,
                        .state_bytes = head.state_bytes,
                        .idle = table.keeper()->IdleOf(head.idle_timeout, listed.lifetime),
                        .idle_timeout = head.idle_timeout,
                        .model_version = head.model_version,
                        .durable_position = head.position,
                        .owner = owner};
  ReadStoreKey(listed.key, facts);
  table.Freshen(facts, listed.epoch);
  return facts;
}

absl::Status ListStored(Owner owner, const std::string& prefix, std::string after, size_t page_size,
                        StateStore& store, SessionTable& table, SessionListing& listing) {
  constexpr size_t kAtOnce = 2048;
  do {
    // One more shows whether this page is the last.
    const size_t count = std::min(page_size - listing.sessions.size() + 1, kAtOnce);
    GRUVE_ASSIGN_OR_RETURN(const StateStore::Page page,
                           store.List(prefix, after, static_cast<int>(count)));
    for (const StateStore::Listed& listed : page.records) {
      if (listing.sessions.size() == page_size) {
        listing.next_token = kStoreTokenMark + absl::WebSafeBase64Escape(after);
        return absl::OkStatus();
      }
      listing.sessions.push_back(FactsOfListed(owner, listed, table));
      after = listed.key;
    }
    after = page.last_key;
  } while (!after.empty());
  return absl::OkStatus();
}

}  // namespace

void ListSessions(Owner owner, const std::string& model, const std::string& token, size_t page_size,
                  Worker& worker, std::function<void(absl::StatusOr<SessionListing>)> done) {
  SessionTable& table = worker.sessions();
  const bool is_in_store = table.keeper() != nullptr && token.starts_with(kStoreTokenMark);
  uint64_t cursor = 0;
  std::string after;
  if (!token.empty() && !(is_in_store ? absl::WebSafeBase64Unescape(token.substr(1), &after)
                                      : absl::SimpleAtoi(token, &cursor))) {
    return done(Invalid("page_token ", Quoted(token), " is not one that the server gave"));
  }
  const auto listing = std::make_shared<SessionListing>();
  if (!is_in_store) {
    SessionTable::Page page = table.List(owner, model, cursor, page_size);
    listing->sessions = std::move(page.sessions);
    if (page.next_cursor != 0) listing->next_token = absl::StrCat(page.next_cursor);
    if (page.next_cursor != 0 || table.keeper() == nullptr) return done(std::move(*listing));
  }
  // No key is this long, and the store should not be sent more.
  constexpr size_t kPastAnyKey = 1024;
  after.resize(std::min(after.size(), kPastAnyKey));
  Errand errand = {
      .visit =
          [=, &table,
           prefix = StoreKeyPrefix(owner, model.substr(0, kPastAnyKey))](StateStore& store) {
            return ListStored(owner, prefix, after, page_size, store, table, *listing);
          },
      .mailbox = worker.mailbox(),
      .done =
          [listing, done = std::move(done)](const absl::Status& status, StoreOperation&, Worker&) {
            if (!status.ok()) return done(status);
            done(std::move(*listing));
          }};
  table.keeper()->Submit({&errand, 1});
}

}  // namespace gruve
