#include "gruve/client/internal/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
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
  // Change the code, since a caller would mistake the file's NOT_FOUND for the server's.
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

// Returns the one token in a file with the syntax of the server's token file. Never prints it.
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

// Returns the first object in `pem` that OpenSSL's function `read` accepts, or null.
template <typename T>
std::shared_ptr<T> ParsePem(const std::string& pem, T* read(BIO*, T**, pem_password_cb*, void*),
                            void destroy(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  // Without this callback, OpenSSL would ask for a password on the terminal.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return {read(text.get(), nullptr, no_password, nullptr), destroy};
}

// gRPC reports a bad PEM file only as a failure to connect, so check the files first.
absl::Status CheckPem(const Credentials& credentials, const TlsOptions& files) {
  const absl::Cleanup clear_errors = [] { ERR_clear_error(); };
  if (!credentials.ca.empty() && !ParsePem(credentials.ca, PEM_read_bio_X509, X509_free)) {
    return Invalid("TLS CA file ", Quoted(files.ca_file), " holds no PEM certificate");
  }
  if (credentials.cert.empty()) return absl::OkStatus();
  const auto certificate = ParsePem(credentials.cert, PEM_read_bio_X509, X509_free);
  if (!certificate) {
    return Invalid("TLS certificate ", Quoted(files.cert_file), " holds no PEM certificate");
  }
  const auto key = ParsePem(credentials.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) {
    return Invalid("TLS key ", Quoted(files.key_file),
                   " holds no PEM private key, or one that needs a password");
  }
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return absl::OkStatus();
  return Invalid("TLS key ", Quoted(files.key_file), " does not belong to certificate ",
                 Quoted(files.cert_file));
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

}  // namespace gruve::internal
