// Bearer tokens, and the files that hold them. No message here ever shows a token.

#ifndef GRUVE_ACCESS_TOKENS_H_
#define GRUVE_ACCESS_TOKENS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gruve/access/identity.h"

namespace gruve {

// The valid tokens, held only as digests. Its const members are thread-safe.
class TokenSet {
 public:
  // Adds the tokens of a file: one per line, as TOKEN or NAME TOKEN, with blank lines and #
  // comments. An invalid line gives an error, but every valid line is still added.
  absl::Status Add(std::string_view text, bool is_admin);
  // Compares only SHA-256 digests, to prevent timing attacks.
  std::optional<Identity> Find(std::string_view token) const;
  bool has_several_users() const { return users_.size() > 1; }
  // Returns the name of an owner's tokens or, if they have none or are gone, its number.
  std::string NameOf(Owner owner) const;

  bool operator==(const TokenSet&) const = default;

 private:
  absl::Status AddToken(std::string_view token, const Identity& identity);

  // A token that is listed under two identities maps to nullopt, and is refused.
  std::map<Sha256Digest, std::optional<Identity>> by_digest_;
  std::set<Owner> users_;
  std::map<Owner, std::string> names_;
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_TOKENS_H_
