#include "gruve/access/identity.h"

#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "gruve/tensor/status.h"

namespace gruve {

Sha256Digest DigestOf(std::string_view text) {
  Sha256Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

Owner OwnerOf(std::string_view kind, std::string_view credential) {
  const Sha256Digest digest = DigestOf(absl::StrCat("gruve ", Piece(kind), " ", Piece(credential)));
  uint64_t owner = 0;
  for (size_t index = 0; index < sizeof owner; ++index) owner = owner << 8 | digest[index];
  return std::max<uint64_t>(owner, 1);
}

std::string OwnerNumberText(Owner owner) {
  return absl::StrCat("0x", absl::Hex(owner, absl::kZeroPad16));
}

Owner ParseOwner(std::string_view text) {
  Owner owner = 0;
  const bool is_number = text.size() == OwnerNumberText(0).size() && text.starts_with("0x") &&
                         absl::SimpleHexAtoi(Piece(text), &owner);
  return is_number ? owner : OwnerOf("name", text);
}

}  // namespace gruve
