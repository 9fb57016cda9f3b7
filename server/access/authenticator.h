#ifndef GRUVE_ACCESS_AUTHENTICATOR_H_
#define GRUVE_ACCESS_AUTHENTICATOR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/access/certificate_owners.h"
#include "gruve/access/options.h"
#include "gruve/access/tokens.h"
#include "gruve/base/mutex.h"

namespace gruve {

// Decides who a caller is, and what that caller may do. Its const members are thread-safe.
class Authenticator {
 public:
  // `is_loopback` says that only this machine can connect.
  static absl::StatusOr<std::unique_ptr<Authenticator>> Open(const AccessOptions& options,
                                                             bool is_loopback);
  Authenticator(AccessOptions options, bool is_loopback)
      : options_(std::move(options)), is_loopback_(is_loopback) {}

  bool needs_certificate() const { return !options_.tls_client_ca.empty(); }
  // Whether every caller but a probe has an owner.
  bool needs_credentials() const { return needs_certificate() || !options_.token_file.empty(); }
  // Whether callers other than the admin can have different owners.
  bool has_several_owners() const;
  std::string NameOf(Owner owner) const { return CurrentTokens()->NameOf(owner); }
  // `authorization` is that header, and `certificate` the PEM of the client's certificate, which
  // TLS has verified, or empty.
  absl::StatusOr<Identity> Identify(std::string_view authorization,
                                    std::string_view certificate) const;
  // Whether the caller may load and unload models.
  absl::Status CheckAdmin(const Identity& caller) const;
  // Increases when the tokens change. Callers must then be identified again.
  uint64_t token_version() const { return token_version_; }
  std::vector<std::string> Warnings() const;

  // Reloads the token files, and logs any change. Invalid lines and unreadable files give no
  // tokens. A file may be half written, so a change takes effect after two equal reads in a row, or
  // three if a file has errors. Only one thread may call it.
  void RefreshTokens();

 private:
  struct TokenSnapshot {
    TokenSet tokens;
    // The first error of each file that has any.
    std::vector<absl::Status> errors;

    bool operator==(const TokenSnapshot&) const = default;
  };

  TokenSnapshot ReadTokenFiles();
  void Adopt(const TokenSnapshot& snapshot);
  std::shared_ptr<const TokenSet> CurrentTokens() const;

  const AccessOptions options_;
  const bool is_loopback_;
  mutable CertificateOwners certificate_owners_;
  std::string users_text_;
  std::string admins_text_;
  TokenSnapshot last_snapshot_;
  // The number of equal reads still needed before `last_snapshot_` is adopted.
  int reads_to_wait_ = 0;
  std::atomic<uint64_t> token_version_ = 0;

  mutable Mutex mutex_;
  std::shared_ptr<const TokenSet> tokens_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_AUTHENTICATOR_H_
