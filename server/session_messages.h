// What the handlers of sessions share.

#ifndef GRUVE_SERVER_SESSION_MESSAGES_H_
#define GRUVE_SERVER_SESSION_MESSAGES_H_

#include <functional>
#include <memory>
#include <vector>

#include "gruve/server/handlers.h"

namespace gruve {

// CheckpointSessions, ExportSessions and ImportSessions.
void AddRecordMethods(Repository& models, std::vector<Method>& methods);

// `tie` is that of the stream, or 0. `done` is called at once, or later on any thread.
void OpenRequestedSessions(
    const v1::OpenSessionsRequest& request, Owner owner, uint64_t tie, const Repository& models,
    Worker& worker, const std::function<void(absl::StatusOr<v1::OpenSessionsResponse>)>& done);

// A response with an error for each row that failed. Rows end on any threads, each writing only its
// own parts, and the last to let go of this sends it.
template <typename Response>
class RowReply {
 public:
  // It keeps the request. Null if there are too many rows, and the call has then been failed.
  static std::shared_ptr<RowReply> For(int rows, std::shared_ptr<const void> request, Call& call) {
    const absl::Status status = CheckSessionCount(rows);
    if (status.ok()) return std::make_shared<RowReply>(rows, std::move(request), call);
    call.Fail(status);
    return nullptr;
  }

  RowReply(int rows, std::shared_ptr<const void> request, Call& call)
      : statuses(rows), request_(std::move(request)), call_(call) {}
  RowReply(const RowReply&) = delete;
  RowReply& operator=(const RowReply&) = delete;
  ~RowReply() {
    for (int row = 0; row < std::ssize(statuses); ++row) {
      if (statuses[row].ok()) continue;
      if (response.errors().empty()) call_.CountAs(statuses[row].code());
      FillRowError(row, statuses[row], *response.add_errors());
    }
    call_.Reply(response);
  }

  Response response;
  std::vector<absl::Status> statuses;

 private:
  const std::shared_ptr<const void> request_;
  Call& call_;
};

}  // namespace gruve

#endif  // GRUVE_SERVER_SESSION_MESSAGES_H_
