// Who a caller is, and how the owner of sessions is derived from a credential.

#ifndef GRUVE_ACCESS_IDENTITY_H_
#define GRUVE_ACCESS_IDENTITY_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace gruve {

// Identifies the user who owns a session, with the same value on every server. It is 0 only on a
// server that has neither users' tokens nor client certificates.
using Owner = uint64_t;

struct Identity {
  Owner owner = 0;
  bool is_admin = false;

  bool operator==(const Identity&) const = default;
};

using Sha256Digest = std::array<unsigned char, 32>;
Sha256Digest DigestOf(std::string_view text);

// Returns the owner for a credential of some kind: "name", "token" or "certificate". It is never 0.
// Stored sessions carry it, so the way that it is computed must never change.
Owner OwnerOf(std::string_view kind, std::string_view credential);

// Returns 0x and 16 hexadecimal digits.
std::string OwnerNumberText(Owner owner);
// Reads that form, or else a token's name.
Owner ParseOwner(std::string_view text);

}  // namespace gruve

#endif  // GRUVE_ACCESS_IDENTITY_H_
