// The flags that control access to the server.

#ifndef GRUVE_ACCESS_OPTIONS_H_
#define GRUVE_ACCESS_OPTIONS_H_

#include <string>

namespace gruve {

// Who may call the server. Each string is the path of a file, or empty, and is named as its flag.
struct AccessOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  std::string admin_token_file;
  // Lets models be loaded and unloaded by RPC, although the server listens beyond loopback.
  bool allow_remote_load = false;
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_OPTIONS_H_
