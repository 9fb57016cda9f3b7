#ifndef GRUVE_TRANSPORT_GRPC_TLS_CREDENTIALS_H_
#define GRUVE_TRANSPORT_GRPC_TLS_CREDENTIALS_H_

#include <memory>

#include "grpcpp/security/server_credentials.h"
#include "gruve/access/tls_watcher.h"

namespace gruve {

// Returns credentials that give each new connection the current files, or that have no TLS if there
// are none. `tls` must outlive them, and they the server.
std::shared_ptr<grpc::ServerCredentials> ServerCredentialsFor(const TlsWatcher& tls);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_TLS_CREDENTIALS_H_
