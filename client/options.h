// The options of a Client and its Sessions.

#ifndef GRUVE_CLIENT_OPTIONS_H_
#define GRUVE_CLIENT_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

inline constexpr char kDefaultAddress[] = "127.0.0.1:8001";

// TLS is used if `enabled` is set, or any other field. The files are PEM, and are read for each new
// connection, so they can be renewed in place.
struct TlsOptions {
  bool enabled = false;
  // The authorities that the server's certificate must come from. Empty for the system's.
  std::string ca_file{};
  // The client's own certificate and its key, for mutual TLS.
  std::string cert_file{};
  std::string key_file{};
  // The name that the server's certificate must have. Empty for the host in the address.
  std::string server_name{};
};

struct ClientOptions {
  // How long a call or a step may go unanswered before it fails with DEADLINE_EXCEEDED.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  // How long steps wait for a server to return before they fail with UNAVAILABLE.
  std::chrono::milliseconds resume_timeout = std::chrono::seconds(10);
  // If there are several replicas, one counts as failed once it has answered nothing for this long,
  // not even a health check.
  std::chrono::milliseconds failover_timeout = std::chrono::seconds(3);

  // The size of each session's replay buffer, which holds steps that are not yet durable. A step
  // counts as its inputs plus 64 bytes. When it is full, the next step waits for a checkpoint.
  int64_t replay_bytes = 1 << 20;
};

// The options that own memory. They are separate so that ClientOptions can be constexpr.
struct ClientExtras {
  TlsOptions tls{};
  // A bearer token, or else a file that holds one. The file is read for each new connection.
  std::string token{};
  std::string token_file{};

  // Called at most once per step, when a session's replay buffer is full and the state store is
  // unavailable. The rules for a callback of StepAsync apply to it.
  std::function<void(const std::string& model, const std::string& id, const absl::Status& cause)>
      on_replay_buffer_full{};
};

struct SessionOptions {
  // The initial state, named as in ModelInfo.state. A tensor that is left out has the model's own
  // initial value.
  NamedTensors state;
  // A session that is not used for this long expires. Zero takes the server's default.
  std::chrono::milliseconds idle_timeout{0};
  // The server closes the session when the Client and all its Sessions are gone, the process dies
  // or the connection breaks. Such a session does not resume, and is not stored.
  bool close_with_connection = false;
  // For an audio model, the rate of the session's samples in Hz. Zero takes the model's own.
  int sample_rate = 0;
};

}  // namespace gruve

#endif  // GRUVE_CLIENT_OPTIONS_H_
