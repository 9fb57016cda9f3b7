#ifndef GRUVE_CLIENT_INTERNAL_TLS_H_
#define GRUVE_CLIENT_INTERNAL_TLS_H_

#include <string>

#include "absl/status/status.h"
#include "gruve/client/internal/credentials.h"

// gRPC says of every TLS failure only that a socket closed or a handshake failed. These ask OpenSSL
// for the cause.
namespace gruve::internal {

// Whether the texts are what `files` should hold, and the key belongs to the certificate.
absl::Status CheckPem(const Credentials& credentials, const TlsOptions& files);

// After a failure to connect to `address`, tries one handshake there, for up to a second. Returns
// what is wrong between the two sides, or nothing if TLS does not explain it. `name` is what the
// certificate must have.
std::string DiagnoseTls(const std::string& address, const std::string& name,
                        const Credentials& credentials);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_TLS_H_
