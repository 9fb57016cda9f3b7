#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "gruve/persistence/session_record.h"
#include "gruve/persistence/store_key.h"
#include "gruve/serving/session_control.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A page token is either the table's cursor, or this mark and the last key that was listed.
constexpr char kStoreTokenMark = 'k';

SessionSummary SummaryOfListed(const StateStore::Listed& listed, SessionStorage storage) {
  // A damaged record is listed too, so that it can be found and closed.
  const RecordHead head = DecodeRecordStart(listed.head).value_or(Record()).head;
  SessionSummary summary = {
      .generation = head.generation,
      .position = head.position,
      .state_bytes = head.state_bytes,
      .idle = storage.persister->IdleTimeOf(head.idle_timeout, listed.lifetime),
      .idle_timeout = head.idle_timeout,
      .model_version = head.model_version,
      .durable_position = head.position};
  ReadStoreKey(listed.key, summary);
  storage.table->UpdateSummary(summary, listed.epoch);
  return summary;
}

absl::Status ListStored(const std::string& prefix, std::string after, size_t page_size,
                        StateStore& store, SessionStorage storage, SessionListing& listing) {
  constexpr size_t kMaxPerCall = 2048;
  do {
    // Asking for one more shows whether this page is the last.
    const size_t count = std::min(page_size - listing.sessions.size() + 1, kMaxPerCall);
    GRUVE_ASSIGN_OR_RETURN(const StateStore::Page page,
                           store.List(prefix, after, static_cast<int>(count)));
    for (const StateStore::Listed& listed : page.records) {
      if (listing.sessions.size() == page_size) {
        listing.next_token = kStoreTokenMark + absl::WebSafeBase64Escape(after);
        return absl::OkStatus();
      }
      listing.sessions.push_back(SummaryOfListed(listed, storage));
      after = listed.key;
    }
    after = page.last_key;
  } while (!after.empty());
  return absl::OkStatus();
}

}  // namespace

void ListSessions(std::optional<Owner> owner, const std::string& model, const std::string& token,
                  size_t page_size, SessionContext& context,
                  std::function<void(absl::StatusOr<SessionListing>)> done) {
  const bool is_in_store = context.persister() != nullptr && token.starts_with(kStoreTokenMark);
  uint64_t cursor = 0;
  std::string after;
  if (!token.empty() && !(is_in_store ? absl::WebSafeBase64Unescape(token.substr(1), &after)
                                      : absl::SimpleAtoi(token, &cursor))) {
    return done(Invalid("page_token ", Quoted(token), " is not one that the server gave"));
  }
  const auto listing = std::make_shared<SessionListing>();
  if (!is_in_store) {
    SessionTable::Page page = context.table().List(owner, model, cursor, page_size);
    listing->sessions = std::move(page.sessions);
    if (page.next_cursor != 0) listing->next_token = absl::StrCat(page.next_cursor);
    if (page.next_cursor != 0 || context.persister() == nullptr) return done(std::move(*listing));
  }
  // No real key is this long, so the store need not be sent more.
  constexpr size_t kMaxKeyBytes = 1024;
  after.resize(std::min(after.size(), kMaxKeyBytes));
  StoreRequest request = {
      .call =
          [=, storage = context.storage(),
           prefix = owner ? StoreKeyPrefix(*owner, model.substr(0, kMaxKeyBytes))
                          : ""](StateStore& store) {
            return ListStored(prefix, after, page_size, store, storage, *listing);
          },
      .mailbox = context.worker().mailbox(),
      .done =
          [listing, model, done = std::move(done)](const absl::Status& status, StoreOperation&,
                                                   Worker&) {
            if (!status.ok()) return done(status);
            // Keys start with the owner, so the store cannot pick one model of all owners.
            std::erase_if(listing->sessions, [&model](const SessionSummary& session) {
              return !model.empty() && session.model != model;
            });
            done(std::move(*listing));
          }};
  context.persister()->Submit({&request, 1});
}

}  // namespace gruve
