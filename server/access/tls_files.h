// Reads and checks the server's certificate, key and client authorities.

#ifndef GRUVE_ACCESS_TLS_FILES_H_
#define GRUVE_ACCESS_TLS_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/access/options.h"

namespace gruve {

// The contents of the PEM files. All are empty without TLS, and `client_authorities` is empty
// without mutual TLS.
struct TlsFiles {
  std::string certificate_chain;
  std::string key;
  std::string client_authorities;

  std::vector<std::string> warnings;

  bool operator==(const TlsFiles&) const = default;
};

// Validates the files, since gRPC would accept bad ones and then fail every handshake without a
// reason.
absl::StatusOr<TlsFiles> ReadTlsFiles(const AccessOptions& options);

}  // namespace gruve

#endif  // GRUVE_ACCESS_TLS_FILES_H_
