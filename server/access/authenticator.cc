#include "gruve/access/authenticator.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "gruve/access/text_file.h"
#include "gruve/log/log.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Empty if the header is of another scheme.
std::string_view BearerToken(std::string_view authorization) {
  constexpr absl::string_view kScheme = "bearer ";
  if (!absl::StartsWithIgnoreCase(Piece(authorization), kScheme)) return {};
  const auto token = absl::StripAsciiWhitespace(Piece(authorization).substr(kScheme.size()));
  return {token.data(), token.size()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Authenticator>> Authenticator::Open(const AccessOptions& options,
                                                                   bool is_loopback) {
  auto authenticator = std::make_unique<Authenticator>(options, is_loopback);
  authenticator->last_snapshot_ = authenticator->ReadTokenFiles();
  if (!authenticator->last_snapshot_.errors.empty()) return authenticator->last_snapshot_.errors[0];
  authenticator->Adopt(authenticator->last_snapshot_);
  return authenticator;
}

absl::StatusOr<Identity> Authenticator::Identify(std::string_view authorization,
                                                 std::string_view certificate) const {
  if (needs_certificate() && certificate.empty()) {
    return absl::UnauthenticatedError("the server needs a client certificate, and none was sent");
  }
  const bool needs_token = !options_.token_file.empty();
  const bool reads_token = needs_token || !options_.admin_token_file.empty();
  const std::string_view token = reads_token ? BearerToken(authorization) : "";
  std::optional<Identity> caller;
  if (!token.empty()) caller = CurrentTokens()->Find(token);
  if (needs_token) {
    if (caller) return *caller;
    return absl::UnauthenticatedError(
        token.empty() ? "the server needs a token, in the header \"authorization: Bearer TOKEN\""
                      : "the token is not one that the server knows");
  }
  // Users have no tokens, so a token can only be the admin's, and does not decide the owner.
  Identity identity = {.is_admin = caller.has_value()};
  if (needs_certificate()) {
    GRUVE_ASSIGN_OR_RETURN(identity.owner, certificate_owners_.Find(certificate));
  }
  return identity;
}

bool Authenticator::has_several_owners() const {
  return options_.token_file.empty() ? needs_certificate() : CurrentTokens()->has_several_users();
}

absl::Status Authenticator::CheckAdmin(const Identity& caller) const {
  const auto denied = [](const char* why) {
    return absl::PermissionDeniedError(absl::StrCat("loading and unloading models ", why));
  };
  if (!is_loopback_ && !options_.allow_remote_load) {
    return denied(
        "is turned off, since the server listens beyond loopback without --allow-remote-load");
  }
  if (!options_.admin_token_file.empty()) {
    return caller.is_admin ? absl::OkStatus() : denied("needs the admin token");
  }
  if (options_.token_file.empty()) return absl::OkStatus();
  return denied("needs the admin token, and the server has no --admin-token-file");
}

std::vector<std::string> Authenticator::Warnings() const {
  std::vector<std::string> warnings;
  if (is_loopback_) return warnings;
  const bool has_tokens = !options_.token_file.empty() || !options_.admin_token_file.empty();
  if (has_tokens && options_.tls_cert.empty()) {
    warnings.emplace_back(
        "tokens are sent in the clear: the server listens beyond loopback without --tls-cert");
  }
  if (options_.token_file.empty() && !needs_certificate()) {
    warnings.emplace_back(
        "whoever can connect can use the models and the sessions: the server listens beyond "
        "loopback without --token-file or --tls-client-ca");
  }
  if (options_.allow_remote_load && !has_tokens && !needs_certificate()) {
    warnings.emplace_back(
        "whoever can connect can load and unload models: there is no --admin-token-file");
  }
  return warnings;
}

void Authenticator::RefreshTokens() {
  TokenSnapshot snapshot = ReadTokenFiles();
  if (snapshot != last_snapshot_) {
    last_snapshot_ = std::move(snapshot);
    // A file that is being written is often empty or cut short, so one with errors gets more time.
    reads_to_wait_ = last_snapshot_.errors.empty() ? 1 : 2;
    return;
  }
  if (reads_to_wait_ == 0 || --reads_to_wait_ > 0) return;
  for (const absl::Status& error : snapshot.errors) {
    LogError(absl::StrCat(error.message(), "; only the tokens of valid lines are accepted"));
  }
  if (snapshot.tokens == *CurrentTokens()) return;
  Adopt(snapshot);
  LogInfo("the tokens have changed");
}

Authenticator::TokenSnapshot Authenticator::ReadTokenFiles() {
  TokenSnapshot snapshot;
  const auto read = [&](std::string_view flag, const std::string& path, bool is_admin,
                        std::string& text) {
    if (path.empty()) return absl::OkStatus();
    // A pipe can be read only once.
    if (std::error_code ignored; text.empty() || !std::filesystem::is_other(path, ignored)) {
      text.clear();
      GRUVE_ASSIGN_OR_RETURN(text, ReadFlagFile(flag, path));
    }
    return Within(DescribeFlagFile(flag, path), snapshot.tokens.Add(text, is_admin));
  };
  for (const absl::Status& status :
       {read("--token-file", options_.token_file, /*is_admin=*/false, users_text_),
        read("--admin-token-file", options_.admin_token_file, /*is_admin=*/true, admins_text_)}) {
    if (!status.ok()) snapshot.errors.push_back(status);
  }
  return snapshot;
}

std::shared_ptr<const TokenSet> Authenticator::CurrentTokens() const {
  const MutexLock lock(mutex_);
  return tokens_;
}

void Authenticator::Adopt(const TokenSnapshot& snapshot) {
  auto tokens = std::make_shared<const TokenSet>(snapshot.tokens);
  const MutexLock lock(mutex_);
  tokens_ = std::move(tokens);
  ++token_version_;
}

}  // namespace gruve
