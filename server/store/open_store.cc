#include "gruve/store/open_store.h"

#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "gruve/store/redis_store.h"
#include "gruve/store/sqlite_store.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::StatusOr<std::string> ReadPassword(const std::string& path) {
  constexpr int kMaxBytes = 4096;
  const std::string what = "the password file " + Quoted(path);
  std::ifstream file(path, std::ios::binary);
  std::string bytes(kMaxBytes + 1, '\0');
  file.read(bytes.data(), std::ssize(bytes));
  if (!file.is_open() || file.bad()) return Invalid("cannot read ", what);
  bytes.resize(file.gcount());
  if (bytes.size() > kMaxBytes) return Invalid(what, " has more than ", kMaxBytes, " bytes");
  if (bytes.find('\0') != std::string::npos) return Invalid(what, " is not UTF-8 text");
  const absl::string_view password =
      absl::StripAsciiWhitespace(absl::StripPrefix(bytes, "\xef\xbb\xbf"));
  if (password.empty()) return Invalid(what, " is empty");
  if (password.find_first_of("\r\n") != absl::string_view::npos) {
    return Invalid(what, " has several lines, expected one");
  }
  return std::string(password);
}

// HOST:PORT must not be taken for a folder, which would give each replica a store of its own.
bool LooksLikeAnAddress(const std::string& text) { return text.find(':') < text.find('/'); }

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> OpenStore(const StoreOptions& options) {
  if (options.tls_files != RedisTlsFiles() &&
      !absl::StartsWithIgnoreCase(absl::StripAsciiWhitespace(options.address), "rediss")) {
    return Invalid("the state store has TLS files, but its address does not start with rediss");
  }
  // A mistyped URL must not become a folder that is named after a password.
  if (!absl::StrContains(options.address, "://") &&
      !absl::StartsWithIgnoreCase(options.address, "redis:")) {
    if (!options.password_file.empty()) {
      return Invalid("a password file is for Redis, but the state store is a folder");
    }
    if (LooksLikeAnAddress(options.address)) {
      return Invalid(
          "the state store looks like HOST:PORT; write redis:// before it for Redis, or ./ for a "
          "folder");
    }
    return OpenSqliteStore(options.address);
  }
  GRUVE_ASSIGN_OR_RETURN(RedisAddress address, ParseRedisAddress(options.address));
  address.tls_files = options.tls_files;
  if (!options.password_file.empty()) {
    if (!address.password.empty()) {
      return Invalid("Redis's password is given both in its address and in a file");
    }
    GRUVE_ASSIGN_OR_RETURN(address.password, ReadPassword(options.password_file));
  }
  return OpenRedisStore(address);
}

}  // namespace gruve
