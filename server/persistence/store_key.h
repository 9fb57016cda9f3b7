// A session's key in the store: OWNER:MODEL:ID, with the owner in hexadecimal, and % and : in the
// model's name escaped as in a URL.

#ifndef GRUVE_PERSISTENCE_STORE_KEY_H_
#define GRUVE_PERSISTENCE_STORE_KEY_H_

#include <string>
#include <string_view>

#include "gruve/session/session.h"

namespace gruve {

std::string StoreKeyOf(const SessionName& name);
// Returns the prefix of the keys of one model's sessions, or of all if `model` is empty.
std::string StoreKeyPrefix(Owner owner, std::string_view model);
// Sets the owner, the model and the id of `summary` from a key.
void ReadStoreKey(const std::string& key, SessionSummary& summary);

}  // namespace gruve

#endif  // GRUVE_PERSISTENCE_STORE_KEY_H_
