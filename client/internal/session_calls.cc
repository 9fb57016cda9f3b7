#include "gruve/client/internal/session_calls.h"

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <utility>

#include "gruve/client/internal/tour.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

using Rows = Tour::Rows;
using RowErrors = google::protobuf::RepeatedPtrField<v1::RowError>;

constexpr size_t kRowsPerCall = 8192;

std::string RandomSessionId() {
  thread_local std::random_device random;
  std::string id;
  for (int part = 0; part < 4; ++part) absl::StrAppend(&id, absl::Hex(random(), absl::kZeroPad8));
  return id;
}

// A call whose rows succeed or fail one by one.
class RowCall {
 public:
  // Sends some rows, and gives the errors that the answer has for them.
  using Send = std::function<Attempt(Connection&, Rows, RowErrors&)>;
  using Key = std::function<std::pair<std::string_view, std::string_view>(size_t row)>;

  RowCall(size_t count, Send send) : results_(count), settled_(count), send_(std::move(send)) {}

  // With `search`, the other replicas are asked about what a row's own does not know.
  absl::StatusOr<std::vector<absl::Status>> Run(Fleet& fleet, const Key& key, bool search) {
    GRUVE_ASSIGN_OR_RETURN(Tour tour, Tour::Of(fleet));
    const auto place = [&](const Replicas& replicas, size_t row) {
      return Place(replicas, key(row).first, key(row).second);
    };
    GRUVE_RETURN_IF_ERROR(tour.Scatter(results_.size(), place, [&](const auto& replica, Rows rows) {
      std::vector<size_t> open(rows.begin(), rows.end());
      std::erase_if(open, [&](size_t row) { return settled_[row]; });
      return SendInParts(*replica->connection, open);
    }));
    in_doubt_ = tour.in_doubt();
    if (!search || !fleet.has_several()) return std::move(results_);
    for (const auto& replica : tour.left()) {
      std::vector<size_t> unknown;
      for (size_t row = 0; row < results_.size(); ++row) {
        if (absl::IsNotFound(results_[row])) unknown.push_back(row);
      }
      SendInParts(*replica->connection, unknown);
    }
    return std::move(results_);
  }

  bool in_doubt() const { return in_doubt_; }

 private:
  // Rows that each fit a message may not fit one together.
  Attempt SendInParts(Connection& connection, Rows rows) {
    if (rows.empty()) return {};
    if (rows.size() <= kRowsPerCall) {
      RowErrors errors;
      Attempt attempt = send_(connection, rows, errors);
      if (attempt.status.ok()) Record(rows, errors);
      const bool too_large =
          absl::IsResourceExhausted(attempt.status) && !IsOverload(attempt.status);
      if (!too_large || rows.size() == 1) return attempt;
    }
    const size_t half = rows.size() / 2;
    Attempt first = SendInParts(connection, rows.first(half));
    return first.status.ok() ? SendInParts(connection, rows.subspan(half)) : first;
  }

  void Record(Rows rows, const RowErrors& errors) {
    for (const size_t row : rows) {
      results_[row] = absl::OkStatus();
      settled_[row] = true;
    }
    for (const v1::RowError& error : errors) {
      if (error.row() >= rows.size()) continue;
      results_[rows[error.row()]] = StatusFromProto(error.code(), error.message());
    }
  }

  std::vector<absl::Status> results_;
  std::vector<bool> settled_;
  const Send send_;
  bool in_doubt_ = false;
};

template <typename Request>
Request RequestForRows(const std::string& model, const std::vector<std::string>& ids, Rows rows) {
  Request request;
  request.set_model(model);
  for (const size_t row : rows) request.add_ids(ids[row]);
  return request;
}

RowCall::Key KeyAmong(const std::string& model, const std::vector<std::string>& ids) {
  return [&](size_t row) { return std::pair<std::string_view, std::string_view>(model, ids[row]); };
}

// For an open that has failed at one replica, after it succeeded at others.
void CloseAgain(const Cursors& cursors) {
  std::map<std::shared_ptr<Replica>, v1::CloseSessionsRequest> requests;
  for (const auto& cursor : cursors) {
    if (!cursor) continue;
    v1::CloseSessionsRequest& request = requests[cursor->home()];
    request.set_model(cursor->model);
    request.add_ids(cursor->id);
  }
  for (const auto& [replica, request] : requests) {
    v1::CloseSessionsResponse response;
    replica->connection->Call("CloseSessions", request, response);
  }
}

}  // namespace

std::shared_ptr<Cursor> CursorAt(const v1::SessionInfo& info,
                                 const std::shared_ptr<Replica>& home) {
  auto cursor = std::make_shared<Cursor>();
  cursor->model = info.model();
  cursor->id = info.id();
  cursor->MoveTo(info);
  cursor->SetHome(home);
  return cursor;
}

absl::StatusOr<Cursors> OpenSessions(Courier& courier, const std::string& model,
                                     const std::vector<std::string>& ids,
                                     const SessionOptions& options) {
  if (options.close_with_connection) GRUVE_RETURN_IF_ERROR(courier.CheckNotInCallback());
  v1::OpenSessionsRequest request;
  request.set_model(model);
  GRUVE_RETURN_IF_ERROR(TensorsToProto(options.state, *request.mutable_state()));
  request.set_idle_timeout_seconds(std::chrono::duration<double>(options.idle_timeout).count());
  request.set_close_with_stream(options.close_with_connection);

  // An id must be known to be placed. Each try has new ones, so that it cannot meet an earlier try.
  std::vector<std::string> chosen = ids;
  const auto place = [&](const Replicas& replicas, size_t row) {
    if (ids[row].empty() && courier.fleet().has_several()) chosen[row] = RandomSessionId();
    return Place(replicas, model, chosen[row]);
  };
  Cursors cursors(ids.size());
  const auto open = [&](const std::shared_ptr<Replica>& replica, Rows rows) -> Attempt {
    request.clear_ids();
    for (const size_t row : rows) request.add_ids(chosen[row]);
    v1::OpenSessionsResponse response;
    Attempt attempt = options.close_with_connection
                          ? replica->pump->Open(request, response)
                          : replica->connection->Call("OpenSessions", request, response);
    if (!attempt.status.ok()) return attempt;
    if (response.ids_size() != request.ids_size() ||
        response.generations_size() != request.ids_size()) {
      return {absl::DataLossError("the server's answer does not have a session for each id")};
    }
    v1::SessionInfo info;
    info.set_model(model);
    if (response.stored()) info.set_durable_position(0);
    for (int i = 0; i < response.ids_size(); ++i) {
      info.set_id(response.ids(i));
      info.set_generation(response.generations(i));
      cursors[rows[i]] = CursorAt(info, replica);
    }
    return {};
  };
  GRUVE_ASSIGN_OR_RETURN(Tour tour, Tour::Of(courier.fleet()));
  const absl::Status status = tour.Scatter(ids.size(), place, open);
  if (status.ok()) return cursors;
  CloseAgain(cursors);
  return ExplainOpenInDoubt(status, tour.in_doubt() && !options.close_with_connection);
}

absl::Status CloseSessions(Fleet& fleet, const std::string& model,
                           const std::vector<std::string>& ids) {
  RowCall call(ids.size(), [&](Connection& connection, Rows rows, RowErrors& errors) {
    v1::CloseSessionsResponse response;
    Attempt attempt = connection.Call(
        "CloseSessions", RequestForRows<v1::CloseSessionsRequest>(model, ids, rows), response);
    errors = response.errors();
    return attempt;
  });
  GRUVE_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                         call.Run(fleet, KeyAmong(model, ids), /*search=*/true));
  for (const absl::Status& result : results) {
    if (!IsClosedAlready(result, call.in_doubt())) GRUVE_RETURN_IF_ERROR(result);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<absl::StatusOr<SessionRecord>>> ExportSessions(
    Fleet& fleet, const std::string& model, const std::vector<std::string>& ids) {
  std::vector<absl::StatusOr<SessionRecord>> records(ids.size());
  RowCall call(ids.size(), [&](Connection& connection, Rows rows, RowErrors& errors) -> Attempt {
    v1::ExportSessionsResponse response;
    Attempt attempt = connection.Call(
        "ExportSessions", RequestForRows<v1::ExportSessionsRequest>(model, ids, rows), response);
    if (!attempt.status.ok()) return attempt;
    if (std::cmp_not_equal(response.records_size(), rows.size())) {
      return {absl::DataLossError("the server's answer does not have a record for each id")};
    }
    for (int i = 0; i < response.records_size(); ++i) {
      records[rows[i]] =
          SessionRecord{model, ids[rows[i]], std::move(*response.mutable_records(i))};
    }
    errors = response.errors();
    return {};
  });
  GRUVE_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                         call.Run(fleet, KeyAmong(model, ids), /*search=*/true));
  for (size_t row = 0; row < ids.size(); ++row) {
    if (!results[row].ok()) records[row] = results[row];
  }
  return records;
}

absl::StatusOr<std::vector<absl::Status>> ImportSessions(Fleet& fleet,
                                                         std::span<const SessionRecord> records) {
  RowCall call(records.size(), [&](Connection& connection, Rows rows, RowErrors& errors) {
    v1::ImportSessionsRequest request;
    for (const size_t row : rows) request.add_records(records[row].bytes);
    v1::ImportSessionsResponse response;
    Attempt attempt = connection.Call("ImportSessions", request, response);
    errors = response.errors();
    return attempt;
  });
  const auto key = [&](size_t row) {
    return std::pair<std::string_view, std::string_view>(records[row].model, records[row].id);
  };
  GRUVE_ASSIGN_OR_RETURN(std::vector<absl::Status> results, call.Run(fleet, key, /*search=*/false));
  for (absl::Status& result : results) result = ExplainOpenInDoubt(result, call.in_doubt());
  return results;
}

bool IsClosedAlready(const absl::Status& error, bool in_doubt) {
  return in_doubt && absl::IsFailedPrecondition(error);
}

}  // namespace gruve::internal
