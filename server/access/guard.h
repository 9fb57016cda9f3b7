#ifndef GRUVE_ACCESS_GUARD_H_
#define GRUVE_ACCESS_GUARD_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/access/options.h"
#include "gruve/access/tokens.h"

namespace gruve {

// Decides who a caller is, and what that caller may do. Its const members are thread-safe.
class Guard {
 public:
  // `is_loopback` says that only this machine can connect.
  static absl::StatusOr<std::unique_ptr<Guard>> Open(const AccessOptions& options,
                                                     bool is_loopback);
  Guard(AccessOptions options, bool is_loopback)
      : options_(std::move(options)), is_loopback_(is_loopback) {}

  bool needs_certificate() const { return !options_.tls_client_ca.empty(); }
  // `authorization` is that header, and `has_certificate` says that TLS has verified one.
  absl::StatusOr<Identity> Identify(std::string_view authorization, bool has_certificate) const;
  // Whether the caller may load and unload models.
  absl::Status CheckAdmin(const Identity& caller) const;
  // It changes with the tokens, after which a caller must be identified again.
  uint64_t edition() const { return edition_; }
  std::vector<std::string> Warnings() const;

  // Takes new tokens once two calls in a row have read the same, since a file may be half written.
  // True if it did. For one thread.
  absl::StatusOr<bool> RefreshTokens();

 private:
  struct Texts {
    std::string users;
    std::string admins;

    bool operator==(const Texts&) const = default;
  };

  absl::StatusOr<Texts> ReadTexts() const;
  absl::Status Adopt(const Texts& texts);

  const AccessOptions options_;
  const bool is_loopback_;
  Texts adopted_;
  Texts last_read_;
  std::atomic<uint64_t> edition_ = 0;

  mutable std::mutex mutex_;
  std::shared_ptr<const TokenSet> tokens_;
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_GUARD_H_
