// The client's connection to one replica, and what it knows of that replica's health.

#ifndef GRUVE_CLIENT_INTERNAL_CONNECTION_H_
#define GRUVE_CLIENT_INTERNAL_CONNECTION_H_

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/base/mutex.h"
#include "gruve/client/internal/channel.h"

namespace gruve::internal {

// Holds a Channel, and replaces it when it fails. Safe from any thread.
class Connection {
 public:
  // Without `can_fail_over` there is no other replica to use, so silence is not a failure.
  Connection(Endpoint endpoint, Settings options, bool can_fail_over);

  const std::string& address() const { return endpoint_.address; }
  const Channel::Limits& limits() const { return limits_; }

  // These make one attempt, and update the replica's health.
  Attempt Call(const std::string& method, const google::protobuf::MessageLite& request,
               google::protobuf::MessageLite& response);
  Attempt CheckHealth();

  absl::StatusOr<std::shared_ptr<Channel>> GetChannel();
  // Makes later calls connect again. Calls under way keep the old channel.
  void ResetChannel();
  // Returns true if `status` rejects a token that has since been replaced in its file. Later calls
  // then use the new token.
  bool RenewToken(const Channel& channel, const absl::Status& status);
  // Cancels the calls under way, and all later ones.
  void Stop() { stopped_ = true; }

  // A replica is down after one `certain` failure, or after two with no answer between them.
  void NoteFailure(bool certain);
  void NoteAnswer();
  bool down() const { return failures_.load(std::memory_order_relaxed) >= kFailuresUntilDown; }
  // Returns when to reconnect to a replica that is down.
  Clock::time_point reconnect_at() const;

 private:
  static constexpr int kFailuresUntilDown = 2;

  Attempt CallWithCurrentToken(const std::string& method,
                               const google::protobuf::MessageLite& request,
                               google::protobuf::MessageLite& response);

  const Endpoint endpoint_;
  const Settings options_;
  std::atomic<bool> stopped_ = false;
  const Channel::Limits limits_;
  std::atomic<int> failures_ = 0;

  mutable Mutex mutex_;
  std::shared_ptr<Channel> channel_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point failing_since_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point reconnect_at_ ABSL_GUARDED_BY(mutex_);
};

// Returns the back-off after failing for `outage`. It is about as long as the outage, so it grows
// exponentially, up to a second.
Clock::duration BackoffDelay(Clock::duration outage);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CONNECTION_H_
