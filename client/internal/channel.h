// A gRPC channel to one server. channel.cc is the only file of the client that includes gRPC.

#ifndef GRUVE_CLIENT_INTERNAL_CHANNEL_H_
#define GRUVE_CLIENT_INTERNAL_CHANNEL_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/client/internal/address.h"
#include "gruve/client/options.h"
#include "gruve/client/step_stream.h"

namespace grpc {
class Channel;
}

namespace gruve::internal {

struct Settings : ClientOptions, ClientExtras {};

using Clock = std::chrono::steady_clock;

// The result of one attempt at a request.
struct Attempt {
  enum class Outcome : uint8_t {
    // `status` is the answer, whether or not it is OK.
    kAnswered,
    // There was no connection, so the request had no effect.
    kNotSent,
    // The call ended with UNAVAILABLE or was cut off, so it may have been applied.
    kLost,
    // Like kLost, but the replica did not even answer a health check.
    kUnresponsive,
    // The server is alive, but is overloaded or cannot reach its store. Nothing has changed.
    kBusy,
  };

  absl::Status status;
  Outcome outcome = Outcome::kAnswered;
};

// One connection to one server. Its streams keep it alive. Safe from any thread.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  struct Limits {
    std::chrono::milliseconds timeout;
    // Unless it is zero, a call is abandoned once the server has been silent for this long.
    std::chrono::milliseconds failover_timeout{0};
    // If not null, setting this flag cancels the call within 100 ms.
    const std::atomic<bool>* cancelled = nullptr;

    // A health check tells a busy server from a paused one. It is sent after this much silence,
    // and has the rest of `failover_timeout` to be answered.
    std::chrono::milliseconds health_check_delay() const { return failover_timeout / 3; }
  };

  // The channel connects when it is first used.
  static absl::StatusOr<std::shared_ptr<Channel>> Create(const Endpoint& endpoint,
                                                         const Settings& options);

  // A failed channel keeps failing calls until gRPC's back-off ends, even if the server is back.
  bool HasFailed() const;
  // Returns the token that was read when the channel was created.
  const std::string& token() const { return token_; }

  // Makes a unary call. `method` is a method of gruve.v1.Gruve, or a path that starts with '/'.
  Attempt Call(const std::string& method, const google::protobuf::MessageLite& request,
               google::protobuf::MessageLite& response, const Limits& limits) const;
  std::unique_ptr<StepStream> OpenStream() const;

  // Sends a health check, and returns true if it is not answered in time.
  bool IsUnresponsive(const Limits& limits) const;

 private:
  class Stream;

  std::string address_;
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
};

inline constexpr char kHealthMethod[] = "/grpc.health.v1.Health/Check";

// Returns whether a request was refused for its size, and not because the server is overloaded.
bool IsTooLarge(const absl::Status& status);

// Returns a DEADLINE_EXCEEDED error that names the server.
absl::Status NoAnswerError(const std::string& address, std::chrono::milliseconds timeout);

// Stops gRPC's own logging for the whole process, unless GRPC_VERBOSITY asks for it.
void SilenceGrpcLog();

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CHANNEL_H_
