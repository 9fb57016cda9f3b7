#ifndef GRUVE_SESSION_SESSION_LISTING_H_
#define GRUVE_SESSION_SESSION_LISTING_H_

#include <functional>
#include <string>
#include <vector>

#include "gruve/session/scheduler.h"

namespace gruve {

struct SessionListing {
  std::vector<SessionFacts> sessions;
  // Empty after the last page.
  std::string next_token;
};

// One page of an owner's sessions, of one model or of all if `model` is empty: first those that are
// only in memory, and then those in the store, whichever server has them. The first token is empty.
// `done` is called at once, or later on any thread.
void ListSessions(Owner owner, const std::string& model, const std::string& token, size_t page_size,
                  Worker& worker, std::function<void(absl::StatusOr<SessionListing>)> done);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_LISTING_H_
