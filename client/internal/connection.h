#ifndef GRUVE_CLIENT_INTERNAL_CONNECTION_H_
#define GRUVE_CLIENT_INTERNAL_CONNECTION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/client/internal/channel.h"

namespace gruve::internal {

// The way to one replica: a channel that is replaced when it fails, and what is known of the
// replica's health. Safe from any thread.
class Connection {
 public:
  // Silence is a failure only if `has_rivals`, since otherwise there is nothing better than to
  // wait.
  Connection(Endpoint endpoint, Settings options, bool has_rivals);

  const std::string& address() const { return endpoint_.address; }
  const Channel::Limits& limits() const { return limits_; }

  // One try, which counts towards the replica's health.
  Attempt Call(const std::string& method, const google::protobuf::MessageLite& request,
               google::protobuf::MessageLite& response);
  // OK if the replica is serving, which also counts.
  Attempt CheckHealth();

  absl::StatusOr<std::shared_ptr<Channel>> GetChannel();
  // Makes later calls connect anew, for a peer that has gone silent. Calls under way go on.
  void Forget();
  // Whether `status` refused a token that has since been replaced in its file. Later calls then use
  // the new one.
  bool RenewsToken(const Channel& channel, const absl::Status& status);
  // Ends the calls under way.
  void Stop() { stopped_ = true; }

  // A replica is down after two failures with no answer between them, or one that is `certain`.
  void NoteFailure(bool certain);
  void NoteAnswer();
  bool down() const { return failures_.load(std::memory_order_relaxed) >= kFailuresUntilDown; }
  // When a replica that is down is next worth a try.
  Clock::time_point retry_at() const;

 private:
  static constexpr int kFailuresUntilDown = 2;

  Attempt Try(const std::string& method, const google::protobuf::MessageLite& request,
              google::protobuf::MessageLite& response);

  const Endpoint endpoint_;
  const Settings options_;
  std::atomic<bool> stopped_ = false;
  const Channel::Limits limits_;

  mutable std::mutex mutex_;
  std::shared_ptr<Channel> channel_;
  std::atomic<int> failures_ = 0;
  Clock::time_point failing_since_;
  Clock::time_point retry_at_;
};

// Pausing for about as long as the outage has lasted doubles each wait, up to a second.
Clock::duration PauseAfter(Clock::duration outage);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CONNECTION_H_
