#ifndef GRUVE_ACCESS_TLS_FILES_H_
#define GRUVE_ACCESS_TLS_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/access/options.h"

namespace gruve {

// In PEM. All are empty without TLS, and the last is unless it is mutual.
struct TlsFiles {
  std::string certificate_chain;
  std::string key;
  std::string client_authorities;

  std::vector<std::string> warnings;
};

// Checks what it reads, since gRPC would only fail each handshake without a reason.
absl::StatusOr<TlsFiles> ReadTlsFiles(const AccessOptions& options);

}  // namespace gruve

#endif  // GRUVE_ACCESS_TLS_FILES_H_
