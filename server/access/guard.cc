#include "gruve/access/guard.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "gruve/access/text_file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr char kUsersFlag[] = "--token-file";
constexpr char kAdminsFlag[] = "--admin-token-file";

// Empty if the header is of another scheme.
std::string_view BearerToken(std::string_view authorization) {
  constexpr absl::string_view kScheme = "bearer ";
  if (!absl::StartsWithIgnoreCase(Piece(authorization), kScheme)) return {};
  const auto token = absl::StripAsciiWhitespace(Piece(authorization).substr(kScheme.size()));
  return {token.data(), token.size()};
}

// `before` is what it held when it was last taken. A pipe can be read only once.
absl::StatusOr<std::string> ReadTokenFile(std::string_view flag, const std::string& path,
                                          const std::string& before) {
  std::error_code ignored;
  if (path.empty() || (!before.empty() && std::filesystem::is_other(path, ignored))) return before;
  return ReadFlagFile(flag, path);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Guard>> Guard::Open(const AccessOptions& options, bool is_loopback) {
  auto guard = std::make_unique<Guard>(options, is_loopback);
  GRUVE_ASSIGN_OR_RETURN(const Texts texts, guard->ReadTexts());
  GRUVE_RETURN_IF_ERROR(guard->Adopt(texts));
  return guard;
}

absl::StatusOr<Identity> Guard::Identify(std::string_view authorization,
                                         bool has_certificate) const {
  if (needs_certificate() && !has_certificate) {
    return absl::UnauthenticatedError("the server needs a client certificate, and none was sent");
  }
  const bool needs_token = !options_.token_file.empty();
  if (!needs_token && options_.admin_token_file.empty()) return Identity();
  const std::string_view token = BearerToken(authorization);
  std::optional<Identity> caller;
  if (!token.empty()) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const TokenSet> tokens = tokens_;
    lock.unlock();
    caller = tokens->Find(token);
  }
  // Where users have no tokens, all share their sessions.
  if (!needs_token) return Identity{.is_admin = caller.has_value()};
  if (caller) return *caller;
  return absl::UnauthenticatedError(
      token.empty() ? "the server needs a token, in the header \"authorization: Bearer TOKEN\""
                    : "the token is not one that the server knows");
}

absl::Status Guard::CheckAdmin(const Identity& caller) const {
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

std::vector<std::string> Guard::Warnings() const {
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

absl::StatusOr<bool> Guard::RefreshTokens() {
  GRUVE_ASSIGN_OR_RETURN(const Texts texts, ReadTexts());
  if (std::exchange(last_read_, texts) != texts || texts == adopted_) return false;
  GRUVE_RETURN_IF_ERROR(Adopt(texts));
  return true;
}

absl::StatusOr<Guard::Texts> Guard::ReadTexts() const {
  Texts texts;
  GRUVE_ASSIGN_OR_RETURN(texts.users,
                         ReadTokenFile(kUsersFlag, options_.token_file, adopted_.users));
  GRUVE_ASSIGN_OR_RETURN(texts.admins,
                         ReadTokenFile(kAdminsFlag, options_.admin_token_file, adopted_.admins));
  return texts;
}

absl::Status Guard::Adopt(const Texts& texts) {
  auto tokens = std::make_shared<TokenSet>();
  if (!options_.token_file.empty()) {
    GRUVE_RETURN_IF_ERROR(Within(DescribeFlagFile(kUsersFlag, options_.token_file),
                                 tokens->Add(texts.users, /*is_admin=*/false)));
  }
  if (!options_.admin_token_file.empty()) {
    GRUVE_RETURN_IF_ERROR(Within(DescribeFlagFile(kAdminsFlag, options_.admin_token_file),
                                 tokens->Add(texts.admins, /*is_admin=*/true)));
  }
  adopted_ = texts;
  const std::lock_guard lock(mutex_);
  tokens_ = std::move(tokens);
  ++edition_;
  return absl::OkStatus();
}

}  // namespace gruve
