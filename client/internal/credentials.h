// Reads and validates a client's TLS files and bearer token.

#ifndef GRUVE_CLIENT_INTERNAL_CREDENTIALS_H_
#define GRUVE_CLIENT_INTERNAL_CREDENTIALS_H_

#include <string>

#include "absl/status/statusor.h"
#include "gruve/client/options.h"

namespace gruve::internal {

// The contents of the files that ClientExtras names.
struct Credentials {
  static absl::StatusOr<Credentials> Read(const ClientExtras& options);

  bool tls = false;
  // Each of these three is PEM text, or empty.
  std::string ca;
  std::string cert;
  std::string key;
  std::string token;
};

bool UsesTls(const TlsOptions& tls);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CREDENTIALS_H_
