#include "gruve/transport/grpc/tls_credentials.h"

#include "grpc/grpc.h"
#include "grpc/grpc_security.h"

namespace gruve {
namespace {

// gRPC's own file watcher adopts a certificate without its key, and then fails every handshake. The
// C++ API has no other way to change certificates, so this uses the callback of the C API.
class RenewingCredentials final : public grpc::ServerCredentials {
 public:
  explicit RenewingCredentials(const TlsWatcher& tls) : tls_(tls) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    // The handshake only asks for a certificate. Each call requires it, so that probes need none.
    const auto request = tls_.Current()->client_authorities.empty()
                             ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY;
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(request, Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  static grpc_ssl_certificate_config_reload_status Fetch(
      void* credentials, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<RenewingCredentials*>(credentials);
    const std::shared_ptr<const TlsFiles> files = self.tls_.Current();
    const MutexLock lock(self.mutex_);
    if (std::exchange(self.given_, files) == files) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair = {files->key.c_str(), files->certificate_chain.c_str()};
    // gRPC aborts without authorities, even if it asks for no certificate and so never uses them.
    const std::string& authorities =
        files->client_authorities.empty() ? files->certificate_chain : files->client_authorities;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const TlsWatcher& tls_;
  Mutex mutex_;
  std::shared_ptr<const TlsFiles> given_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsFor(const TlsWatcher& tls) {
  if (tls.Current()->key.empty()) return grpc::InsecureServerCredentials();
  return std::make_shared<RenewingCredentials>(tls);
}

}  // namespace gruve
