// Bearer tokens, and the files that hold them. No message here ever shows a token.

#ifndef GRUVE_ACCESS_TOKENS_H_
#define GRUVE_ACCESS_TOKENS_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace gruve {

struct Identity {
  // Derived from the token's name, or else from the token. It is 0 only without a token.
  uint64_t owner = 0;
  bool is_admin = false;

  bool operator==(const Identity&) const = default;
};

// It keeps only digests. Its const members are thread-safe.
class TokenSet {
 public:
  // Adds the tokens of a file: one a line, as TOKEN or NAME TOKEN, with blank lines and # comments.
  // After an error it may have taken some.
  absl::Status Add(std::string_view text, bool is_admin);
  // Only SHA-256 digests are compared, so the time that this takes says nothing of how near a wrong
  // token is to a right one.
  std::optional<Identity> Find(std::string_view token) const;

 private:
  absl::Status AddToken(std::string_view name, std::string_view token, bool is_admin);

  std::map<std::array<unsigned char, 32>, Identity> by_digest_;
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_TOKENS_H_
