#include "gruve/access/tokens.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status CheckToken(std::string_view token) {
  constexpr size_t kMinLength = 8;
  // A token is sent in a header, and gRPC limits headers to 8 KiB.
  constexpr size_t kMaxLength = 4096;
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("the token has a character that is not printable ASCII");
  }
  // These characters suggest another format, such as CSV, JSON or NAME=TOKEN. Base64 has '=' only
  // at its end.
  const std::string_view unpadded = token.substr(0, token.find_last_not_of('=') + 1);
  if (const size_t at = unpadded.find_first_of("\"',;:="); at != std::string_view::npos) {
    return Invalid("the token holds ", Quoted(token.substr(at, 1)),
                   "; expected TOKEN, or NAME and TOKEN with a space between, without quotes");
  }
  if (token.size() < kMinLength || token.size() > kMaxLength) {
    return Invalid("the token has ", token.size(), " characters, expected ", kMinLength, " to ",
                   kMaxLength);
  }
  return absl::OkStatus();
}

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-@", c); }

bool IsHexOrUuid(std::string_view word) {
  constexpr size_t kMinHexDigits = 16;
  std::string pattern(word);
  std::ranges::replace_if(pattern, absl::ascii_isxdigit, '0');
  return pattern == "00000000-0000-0000-0000-000000000000" ||
         (pattern.size() >= kMinHexDigits && pattern.find_first_not_of('0') == std::string::npos);
}

// No word passes both this and CheckedName, so a name alone on a line never becomes a token.
absl::Status CheckLoneToken(std::string_view word, bool file_has_names) {
  constexpr size_t kMinLength = 16;
  const bool cannot_be_name = IsHexOrUuid(word) || (word.size() >= kMinLength &&
                                                    !std::ranges::all_of(word, IsNameCharacter));
  if (cannot_be_name && !file_has_names) return absl::OkStatus();
  return Invalid("it may be a name without its token",
                 file_has_names ? ", since other lines have names" : "",
                 "; write NAME TOKEN, or \"Bearer TOKEN\" for a token that has no name");
}

// Returns the name without the colon that may follow it.
absl::StatusOr<std::string_view> CheckedName(std::string_view word, std::string_view token) {
  const bool has_colon = word.size() > 1 && word.ends_with(':');
  const std::string_view name = word.substr(0, word.size() - (has_colon ? 1 : 0));
  if (!std::ranges::all_of(name, IsNameCharacter)) {
    return Invalid(
        "the name before the token may have only letters, digits, '.', '_', '-' and '@'");
  }
  // The two may have been swapped, and the name would then work as a guessable token.
  if (name.size() > token.size()) {
    return Invalid(
        "the name is longer than its token; expected the name first, and then the token");
  }
  if (!has_colon && IsHexOrUuid(name)) {
    return Invalid("the name has the form of a token; if it is a name, write \"NAME: TOKEN\"");
  }
  return name;
}

// A line's words without its comment: [NAME] [Bearer] TOKEN, if it is valid.
struct TokenLine {
  explicit TokenLine(absl::string_view line) {
    for (const absl::string_view word :
         absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
      if (word[0] == '#') break;
      ends_with_bearer = absl::EqualsIgnoreCase(word, "bearer");
      has_bearer |= ends_with_bearer;
      if (!ends_with_bearer) words.emplace_back(word.data(), word.size());
    }
  }

  bool is_blank() const { return words.empty() && !has_bearer; }
  bool has_name() const { return words.size() > 1; }

  absl::StatusOr<Owner> ReadOwner(bool file_has_names) const {
    if (ends_with_bearer) return Invalid("no token follows \"Bearer\"");
    if (words.size() > 2) {
      return Invalid("it has ", words.size(), " words, expected TOKEN or NAME TOKEN");
    }
    const std::string_view token = words.back();
    GRUVE_RETURN_IF_ERROR(CheckToken(token));
    if (has_name()) {
      GRUVE_ASSIGN_OR_RETURN(const std::string_view name, CheckedName(words[0], token));
      return OwnerOf("name", name);
    }
    if (!has_bearer) GRUVE_RETURN_IF_ERROR(CheckLoneToken(token, file_has_names));
    return OwnerOf("token", token);
  }

  // The words other than "Bearer".
  std::vector<std::string_view> words;
  bool has_bearer = false;
  bool ends_with_bearer = false;
};

}  // namespace

absl::Status TokenSet::Add(std::string_view text, bool is_admin) {
  std::vector<TokenLine> lines;
  for (const absl::string_view line : absl::StrSplit(Piece(text), '\n')) lines.emplace_back(line);
  if (std::ranges::all_of(lines, &TokenLine::is_blank)) return Invalid("it holds no token");
  const bool has_names = std::ranges::any_of(lines, &TokenLine::has_name);
  absl::Status first_error;
  int number = 0;
  for (const TokenLine& line : lines) {
    ++number;
    if (line.is_blank()) continue;
    const absl::StatusOr<Owner> owner = line.ReadOwner(has_names);
    if (owner.ok() && !is_admin) users_.insert(*owner);
    if (owner.ok() && line.has_name()) {
      names_[*owner] = std::string(absl::StripSuffix(Piece(line.words[0]), ":"));
    }
    const absl::Status status =
        owner.ok() ? AddToken(line.words.back(), {*owner, is_admin}) : owner.status();
    if (!status.ok()) first_error.Update(Within(absl::StrCat("line ", number), status));
  }
  return first_error;
}

absl::Status TokenSet::AddToken(std::string_view token, const Identity& identity) {
  std::optional<Identity>& known = by_digest_.emplace(DigestOf(token), identity).first->second;
  if (known == identity) return absl::OkStatus();
  const bool is_in_both_files = known && known->is_admin != identity.is_admin;
  known.reset();
  return Invalid(is_in_both_files ? "the token is both a user's and the admin's"
                                  : "the token is already there under another name");
}

std::string TokenSet::NameOf(Owner owner) const {
  const auto found = names_.find(owner);
  return found != names_.end() ? found->second : OwnerNumberText(owner);
}

std::optional<Identity> TokenSet::Find(std::string_view token) const {
  const auto found = by_digest_.find(DigestOf(token));
  return found == by_digest_.end() ? std::nullopt : found->second;
}

}  // namespace gruve
