#include "gruve/client/internal/tour.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "gruve/tensor/status.h"

namespace gruve::internal {

absl::StatusOr<Tour> Tour::Of(Fleet& fleet) {
  GRUVE_ASSIGN_OR_RETURN(Replicas members, fleet.Members());
  return Tour(std::move(members));
}

Tour::Tour(Fleet& fleet, const Cursor& cursor) : home_(cursor.home()) {
  if (cursor.stored) {
    all_ = fleet.Members().value_or(Replicas());
    patience_ = fleet.options().resume_timeout;
  }
  if (std::ranges::count(all_, home_) == 0) all_.push_back(home_);
  left_ = all_;
}

absl::Status Tour::Run(std::string_view model, std::string_view id, bool search,
                       const std::function<Attempt(Replica&)>& attempt) {
  absl::Status not_found;
  while (!left_.empty() || GoRoundAgain()) {
    const bool at_home = std::ranges::count(left_, home_) > 0 && !home_->connection->down();
    replica_ = at_home ? home_ : Place(left_, model, id);
    const Attempt result = attempt(*replica_);
    if (result.fate != Attempt::Fate::kSettled) {
      NoteFailure(replica_, result);
    } else if (absl::IsNotFound(result.status) && (search || (home_ && replica_ != home_))) {
      not_found = result.status;
      std::erase(left_, replica_);
    } else {
      return result.status;
    }
  }
  if (failure_.ok()) return not_found;
  if (not_found.ok() || home_) return failure_;
  return absl::NotFoundError(absl::StrCat(not_found.message(), "; ", failure_.message()));
}

absl::Status Tour::Call(std::string_view model, std::string_view id, bool search,
                        const std::string& method, const google::protobuf::MessageLite& request,
                        google::protobuf::MessageLite& response) {
  return Run(model, id, search,
             [&](Replica& replica) { return replica.connection->Call(method, request, response); });
}

absl::Status Tour::Scatter(
    size_t count, const std::function<std::shared_ptr<Replica>(const Replicas&, size_t)>& place,
    const std::function<Attempt(const std::shared_ptr<Replica>&, Rows)>& attempt) {
  std::vector<size_t> pending(count);
  std::iota(pending.begin(), pending.end(), 0);
  while (!pending.empty()) {
    if (left_.empty() && !GoRoundAgain()) return failure_;
    std::map<std::shared_ptr<Replica>, std::vector<size_t>> parts;
    for (const size_t row : std::exchange(pending, {})) parts[place(left_, row)].push_back(row);
    for (const auto& [replica, rows] : parts) {
      const Attempt result = attempt(replica, rows);
      if (result.fate == Attempt::Fate::kSettled) {
        GRUVE_RETURN_IF_ERROR(result.status);
      } else {
        NoteFailure(replica, result);
        pending.insert(pending.end(), rows.begin(), rows.end());
      }
    }
  }
  return absl::OkStatus();
}

void Tour::NoteFailure(const std::shared_ptr<Replica>& replica, const Attempt& attempt) {
  failure_ = attempt.status;
  in_doubt_ = in_doubt_ || attempt.fate != Attempt::Fate::kUnsent;
  if (attempt.fate == Attempt::Fate::kLost && std::ranges::count(warned_, replica) == 0) {
    warned_.push_back(replica);
  } else {
    std::erase(left_, replica);
  }
}

bool Tour::GoRoundAgain() {
  const Clock::duration spent = Clock::now() - start_;
  if (failure_.ok() || spent >= patience_) return false;
  std::this_thread::sleep_for(std::min(PauseAfter(spent), patience_ - spent));
  left_ = all_;
  return true;
}

absl::Status ExplainOpenInDoubt(const absl::Status& status, bool in_doubt) {
  if (!in_doubt || !(absl::IsAlreadyExists(status) || absl::IsUnavailable(status))) return status;
  return {status.code(),
          absl::StrCat(status.message(),
                       "; an earlier attempt, whose answer was lost, may have opened it")};
}

}  // namespace gruve::internal
