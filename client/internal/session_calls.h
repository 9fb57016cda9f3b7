#ifndef GRUVE_CLIENT_INTERNAL_SESSION_CALLS_H_
#define GRUVE_CLIENT_INTERNAL_SESSION_CALLS_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/client.h"
#include "gruve/client/internal/courier.h"

// Calls about many sessions at once, each of which goes to its own replica.
namespace gruve::internal {

using Cursors = std::vector<std::shared_ptr<Cursor>>;

std::shared_ptr<Cursor> CursorAt(const v1::SessionInfo& info, const std::shared_ptr<Replica>& home);

// As Client describes them.
absl::StatusOr<Cursors> OpenSessions(Courier& courier, const std::string& model,
                                     const std::vector<std::string>& ids,
                                     const SessionOptions& options);
absl::Status CloseSessions(Fleet& fleet, const std::string& model,
                           const std::vector<std::string>& ids);
absl::StatusOr<std::vector<absl::StatusOr<SessionRecord>>> ExportSessions(
    Fleet& fleet, const std::string& model, const std::vector<std::string>& ids);
absl::StatusOr<std::vector<absl::Status>> ImportSessions(Fleet& fleet,
                                                         std::span<const SessionRecord> records);

// Whether `error`, from closing a session, may only mean that a try `in_doubt` has done it.
bool IsClosedAlready(const absl::Status& error, bool in_doubt);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_SESSION_CALLS_H_
