#include "gruve/client/internal/credentials.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "gruve/client/internal/tls.h"
#include "gruve/io/text.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr int64_t kMaxCredentialBytes = 4 << 20;
// gRPC's limit for all of a call's headers is 8 KiB.
constexpr size_t kMaxTokenBytes = 4096;

absl::StatusOr<std::string> ReadIfNamed(const char* what, const std::string& path) {
  if (path.empty()) return std::string();
  absl::StatusOr<std::string> text = ReadFile(path, kMaxCredentialBytes);
  // The file's own code, such as NOT_FOUND, would pass for an answer of the server.
  if (!text.ok()) return Invalid(what, ": ", text.status().message());
  if (text->empty()) return Invalid(what, " ", Quoted(path), " is empty");
  return text;
}

absl::StatusOr<std::string> CleanToken(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.size() > kMaxTokenBytes) {
    return Invalid("the token has ", text.size(), " bytes, expected at most ", kMaxTokenBytes);
  }
  if (text.empty() || !std::ranges::all_of(text, absl::ascii_isgraph)) {
    return Invalid("a token is one word of printable ASCII, without \"Bearer\" before it");
  }
  return std::string(text);
}

absl::StatusOr<std::string> ReadToken(const ClientExtras& options) {
  if (options.token_file.empty()) {
    return options.token.empty() ? std::string() : CleanToken(options.token);
  }
  if (!options.token.empty()) return Invalid("both a token and a token file are given");
  GRUVE_ASSIGN_OR_RETURN(const std::string text, ReadIfNamed("token file", options.token_file));
  absl::StatusOr<std::string> token = ParseToken(text);
  if (!token.ok()) return Within("token file " + Quoted(options.token_file), token.status());
  return token;
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Read(const ClientExtras& options) {
  const TlsOptions& tls = options.tls;
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    return Invalid("a TLS certificate and its key go together, but only one is given");
  }
  Credentials credentials = {.tls = UsesTls(tls)};
  GRUVE_ASSIGN_OR_RETURN(credentials.ca, ReadIfNamed("TLS CA file", tls.ca_file));
  GRUVE_ASSIGN_OR_RETURN(credentials.cert, ReadIfNamed("TLS certificate", tls.cert_file));
  GRUVE_ASSIGN_OR_RETURN(credentials.key, ReadIfNamed("TLS key", tls.key_file));
  GRUVE_RETURN_IF_ERROR(CheckPem(credentials, tls));
  GRUVE_ASSIGN_OR_RETURN(credentials.token, ReadToken(options));
  return credentials;
}

bool UsesTls(const TlsOptions& tls) {
  return tls.enabled || !tls.ca_file.empty() || !tls.cert_file.empty() || !tls.server_name.empty();
}

absl::StatusOr<std::string> ParseToken(std::string_view text) {
  std::string token;
  const auto take = [&](std::string_view line, int64_t number) -> absl::Status {
    const std::vector<absl::string_view> words =
        absl::StrSplit(Piece(line), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    const auto count =
        std::ranges::find_if(words, [](auto word) { return word[0] == '#'; }) - words.begin();
    if (count == 0) return absl::OkStatus();
    if (count > 2)
      return Invalid("line ", number, " has ", count, " words, expected TOKEN or NAME TOKEN");
    if (!token.empty()) return Invalid("line ", number, " has a second token, expected only one");
    const absl::StatusOr<std::string> clean = CleanToken(words[count - 1]);
    if (clean.ok()) token = *clean;
    return Within(absl::StrCat("line ", number), clean.status());
  };
  TextLines lines;
  GRUVE_RETURN_IF_ERROR(lines.Feed(text, take));
  GRUVE_RETURN_IF_ERROR(lines.Finish(take));
  if (token.empty()) return Invalid("it holds no token");
  return token;
}

}  // namespace gruve::internal
