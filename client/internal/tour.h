#ifndef GRUVE_CLIENT_INTERNAL_TOUR_H_
#define GRUVE_CLIENT_INTERNAL_TOUR_H_

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/internal/cursor.h"
#include "gruve/client/internal/fleet.h"

namespace gruve::internal {

// The tries of one call that may be repeated: which replica is next, and when to give up. A replica
// gets a second try after a lost answer, since a connection that broke while idle is noticed only
// by its next use. For one thread.
class Tour {
 public:
  // Goes round the replicas once.
  static absl::StatusOr<Tour> Of(Fleet& fleet);
  // Starts at the session's home. A stored session may leave it, and waits for a replica as long as
  // a step would.
  Tour(Fleet& fleet, const Cursor& cursor);

  // Tries `attempt` on one replica after another, until it settles. With `search`, NOT_FOUND does
  // not settle it while there is another to ask.
  absl::Status Run(std::string_view model, std::string_view id, bool search,
                   const std::function<Attempt(Replica&)>& attempt);
  // Run, for one method.
  absl::Status Call(std::string_view model, std::string_view id, bool search,
                    const std::string& method, const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response);

  // Splits rows 0 to `count` by their places, and has `attempt` try each part. Those of a replica
  // that fails are placed again.
  using Rows = std::span<const size_t>;
  absl::Status Scatter(
      size_t count, const std::function<std::shared_ptr<Replica>(const Replicas&, size_t)>& place,
      const std::function<Attempt(const std::shared_ptr<Replica>&, Rows)>& attempt);

  // Where Run settled.
  const std::shared_ptr<Replica>& replica() const { return replica_; }
  // Those that have not failed.
  const Replicas& left() const { return left_; }
  // Whether a try that was not answered may have had its effect.
  bool in_doubt() const { return in_doubt_; }

 private:
  explicit Tour(Replicas replicas) : all_(replicas), left_(std::move(replicas)) {}

  void NoteFailure(const std::shared_ptr<Replica>& replica, const Attempt& attempt);
  // Pauses and starts another round, if there is patience for it.
  bool GoRoundAgain();

  Replicas all_;
  Replicas left_;
  std::shared_ptr<Replica> home_;
  std::shared_ptr<Replica> replica_;
  // Those that have had their first lost answer.
  Replicas warned_;
  Clock::time_point start_ = Clock::now();
  Clock::duration patience_{0};
  absl::Status failure_;
  bool in_doubt_ = false;
};

// `status`, and if an open or a fork may have met its own work, a word on that.
absl::Status ExplainOpenInDoubt(const absl::Status& status, bool in_doubt);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_TOUR_H_
