#include "gruve/access/tokens.h"

#include <openssl/sha.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

// Stored sessions carry this, so it can never change.
uint64_t OwnerOf(std::string_view name, std::string_view token) {
  const auto digest = DigestOf(name.empty() ? absl::StrCat("gruve token ", Piece(token))
                                            : absl::StrCat("gruve name ", Piece(name)));
  uint64_t owner = 0;
  for (size_t index = 0; index < sizeof owner; ++index) owner = owner << 8 | digest[index];
  return std::max<uint64_t>(owner, 1);
}

absl::Status CheckToken(std::string_view token) {
  constexpr size_t kShortest = 8;
  // It travels in a header, and gRPC takes 8 KiB of those.
  constexpr size_t kLongest = 4096;
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("the token has a character that is not printable ASCII");
  }
  // These are how other layouts show. Base64 has '=' only at its end.
  const std::string_view unpadded = token.substr(0, token.find_last_not_of('=') + 1);
  if (const size_t at = unpadded.find_first_of("\"',;:="); at != std::string_view::npos) {
    return Invalid("the token holds ", Quoted(token.substr(at, 1)),
                   "; expected TOKEN, or NAME and TOKEN with a space between, without quotes");
  }
  if (token.size() < kShortest || token.size() > kLongest) {
    return Invalid("the token has ", token.size(), " characters, expected ", kShortest, " to ",
                   kLongest);
  }
  return absl::OkStatus();
}

// A line that has lost its token must not let in whoever knows the name.
absl::Status CheckIsNoName(std::string_view token) {
  const size_t shortest = std::ranges::any_of(token, absl::ascii_isdigit) ? 16 : 24;
  if (token.size() >= shortest && !absl::StrContains(Piece(token), '@')) return absl::OkStatus();
  return Invalid(
      "it looks like a name without its token; a token alone has at least 16 characters with a "
      "digit among them, or 24 without, and no '@'");
}

absl::Status CheckTokenName(std::string_view name, std::string_view token) {
  if (name.empty()) return CheckIsNoName(token);
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-@", c);
  };
  if (!std::ranges::all_of(name, is_allowed)) {
    return Invalid(
        "the name before the token may have only letters, digits, '.', '_', '-' and '@'");
  }
  // Were the two swapped, the name would let anyone in.
  if (name.size() > token.size()) {
    return Invalid(
        "the name is longer than its token; expected the name first, and then the token");
  }
  return absl::OkStatus();
}

// Without its comment. A line that was pasted from a header starts with "Bearer", which is no name.
std::vector<std::string_view> WordsOfTokenLine(absl::string_view line) {
  std::vector<std::string_view> words;
  for (const absl::string_view word :
       absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
    if (word[0] == '#') break;
    if (!absl::EqualsIgnoreCase(word, "bearer")) words.emplace_back(word.data(), word.size());
  }
  return words;
}

}  // namespace

absl::Status TokenSet::Add(std::string_view text, bool is_admin) {
  int number = 0;
  bool found = false;
  for (const absl::string_view line : absl::StrSplit(Piece(text), '\n')) {
    ++number;
    const std::vector<std::string_view> words = WordsOfTokenLine(line);
    if (words.empty()) continue;
    found = true;
    const absl::Status status =
        words.size() > 2 ? Invalid("it has ", words.size(), " words, expected TOKEN or NAME TOKEN")
                         : AddToken(words.size() == 2 ? words[0] : "", words.back(), is_admin);
    if (!status.ok()) return Within(absl::StrCat("line ", number), status);
  }
  return found ? absl::OkStatus() : Invalid("it holds no token");
}

absl::Status TokenSet::AddToken(std::string_view name, std::string_view token, bool is_admin) {
  GRUVE_RETURN_IF_ERROR(CheckToken(token));
  GRUVE_RETURN_IF_ERROR(CheckTokenName(name, token));
  const Identity identity = {OwnerOf(name, token), is_admin};
  const Identity& known = by_digest_.emplace(DigestOf(token), identity).first->second;
  if (known.is_admin != is_admin) return Invalid("the token is both a user's and the admin's");
  if (known != identity) return Invalid("the token is already there under another name");
  return absl::OkStatus();
}

std::optional<Identity> TokenSet::Find(std::string_view token) const {
  const auto found = by_digest_.find(DigestOf(token));
  if (found == by_digest_.end()) return std::nullopt;
  return found->second;
}

}  // namespace gruve
