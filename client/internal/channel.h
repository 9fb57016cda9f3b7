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

namespace gruve::internal {

struct Settings : ClientOptions, ClientExtras {};

using Clock = std::chrono::steady_clock;

// How one try at a call ended.
struct Attempt {
  enum class Fate : uint8_t {
    // `status` is final, whether or not it is OK.
    kSettled,
    // With the other three it is UNAVAILABLE. There was no connection, so nothing happened.
    kUnsent,
    // The connection broke, or the server gave up. The call may have had its effect.
    kLost,
    // The same, from a replica that has stopped answering.
    kSilent,
  };

  absl::Status status;
  Fate fate = Fate::kSettled;
};

// One connection to one server, and the only place that knows gRPC. Safe from any thread.
class Channel {
 public:
  struct Limits {
    std::chrono::milliseconds timeout;
    // Unless zero, the call is given up once the server has been silent for this long.
    std::chrono::milliseconds silence{0};
    // If there is one, setting it ends the call within a tenth of a second.
    const std::atomic<bool>* cancelled = nullptr;
  };

  // It connects when first used.
  static absl::StatusOr<std::shared_ptr<Channel>> Create(const Endpoint& endpoint,
                                                         const Settings& options);
  virtual ~Channel() = default;

  // A failed channel keeps failing calls until its own back-off ends, though the server be back.
  virtual bool HasFailed() = 0;
  // As it was read when the channel was made.
  virtual const std::string& token() const = 0;

  // `method` is the name of one in gruve.v1.Gruve, or a full path that starts with '/'.
  virtual Attempt Call(const std::string& method, const google::protobuf::MessageLite& request,
                       google::protobuf::MessageLite& response, const Limits& limits) = 0;
  virtual std::unique_ptr<StepStream> OpenStream() = 0;

  // A busy server is told from a paused one by a health check. The check is made after a third of
  // `limits.silence`, and this gives it the rest.
  bool IsSilent(const Limits& limits);
  static constexpr int kPartsOfSilence = 3;
};

inline constexpr char kHealthMethod[] = "/grpc.health.v1.Health/Check";

// Whether the server refused for being too busy, so that the same request may pass later.
bool IsOverload(const absl::Status& status);

// DEADLINE_EXCEEDED, in words.
absl::Status NoAnswer(const std::string& address, std::chrono::milliseconds timeout);

// Stops gRPC's own logging for the whole process, unless GRPC_VERBOSITY asks for it.
void SilenceGrpcLog();

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CHANNEL_H_
