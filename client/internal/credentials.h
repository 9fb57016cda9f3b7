#ifndef GRUVE_CLIENT_INTERNAL_CREDENTIALS_H_
#define GRUVE_CLIENT_INTERNAL_CREDENTIALS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/client/options.h"

namespace gruve::internal {

// What ClientExtras name, read from their files and checked.
struct Credentials {
  static absl::StatusOr<Credentials> Read(const ClientExtras& options);

  bool tls = false;
  // PEM text, or empty.
  std::string ca;
  std::string cert;
  std::string key;
  std::string token;
};

bool UsesTls(const TlsOptions& tls);

// The one token in a file's `text`, which is written as a line of the server's file is. No error
// shows it.
absl::StatusOr<std::string> ParseToken(std::string_view text);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CREDENTIALS_H_
