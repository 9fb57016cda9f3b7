// The flags that control access to the server.

#ifndef GRUVE_ACCESS_OPTIONS_H_
#define GRUVE_ACCESS_OPTIONS_H_

#include <string>
#include <vector>

namespace gruve {

// Who may call the server. The first five are paths of files, or empty, named as their flags.
struct AccessOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  std::string admin_token_file;
  // Lets models be loaded and unloaded by RPC, although the server listens beyond loopback.
  bool allow_remote_load = false;
  // The sites whose pages may call the web port, as NormalizedOrigin gives them.
  std::vector<std::string> allowed_origins;
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_OPTIONS_H_
