#include "gruve/session/session_shares.h"

#include "absl/strings/str_cat.h"

namespace gruve {

void SessionShares::set_has_several_owners(bool has_several) {
  sessions_.set_has_several_owners(has_several);
  state_bytes_.set_has_several_owners(has_several);
}

absl::Status SessionShares::Check(Owner owner, int64_t sessions, int64_t bytes) {
  const auto check = [owner](SharedLimit& limit, int64_t more, const char* unit) {
    if (more <= 0 || limit.IsWithinShare(limit.UsageOf(owner), more)) return absl::OkStatus();
    return OverShareError(absl::StrCat("the server's limit of ", limit.limit(), unit));
  };
  absl::Status status = check(sessions_, sessions, " sessions");
  status.Update(check(state_bytes_, bytes, " bytes of state"));
  return status;
}

void SessionShares::Add(Owner owner, int64_t sessions, int64_t bytes) {
  sessions_.Add(sessions_.UsageOf(owner), sessions);
  state_bytes_.Add(state_bytes_.UsageOf(owner), bytes);
}

}  // namespace gruve
