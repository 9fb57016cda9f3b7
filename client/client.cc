#include "gruve/client/client.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <random>
#include <utility>

#include "gruve/base/error_reasons.h"
#include "gruve/client/internal/replica_stream.h"
#include "gruve/client/internal/step_retrier.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using google::protobuf::MessageLite;
using internal::Attempt;
using internal::BestReplica;
using internal::ClientSession;
using internal::Connection;
using internal::Replica;
using internal::Replicas;
using internal::ReplicaSet;
using internal::RetryingCall;
using Rows = RetryingCall::Rows;
using RowErrors = google::protobuf::RepeatedPtrField<v1::RowError>;

// Calls every replica once, without retries. Returns the first error.
absl::Status CallEachReplica(ReplicaSet& replicas, const std::string& method,
                             const MessageLite& request, MessageLite& response) {
  GRUVE_ASSIGN_OR_RETURN(const Replicas members, replicas.Members());
  absl::Status status;
  for (const auto& replica : members) {
    const Attempt attempt = replica->connection.Call(method, request, response);
    // Only an error that the server sent needs the address. Connection errors already have it.
    const bool add_name = members.size() > 1 && attempt.outcome == Attempt::Outcome::kAnswered;
    status.Update(add_name ? Within(replica->connection.address(), attempt.status)
                           : attempt.status);
  }
  return status;
}

// Fills `info`, and returns the replica that has the session.
absl::StatusOr<std::shared_ptr<Replica>> FindSession(ReplicaSet& replicas, const std::string& model,
                                                     const std::string& id, v1::SessionInfo& info) {
  v1::GetSessionRequest request;
  request.set_model(model);
  request.set_id(id);
  std::map<uint64_t, absl::Status, std::greater<>> answers_by_score;
  bool store_lacks_it = false;
  RetryingCall call(replicas, model, id);
  const absl::Status status = call.Run([&](Connection& connection) {
    Attempt attempt = connection.Call("GetSession", request, info);
    answers_by_score[internal::PlacementScore(connection.address(), model, id)] = attempt.status;
    store_lacks_it |= ReasonOf(attempt.status) == kReasonUnknownToStore;
    return attempt;
  });
  if (status.ok()) return call.policy().replica();
  if (!absl::IsNotFound(status) || store_lacks_it) return status;
  // Without a shared store, only the best replica can say that the session does not exist. A wrong
  // NOT_FOUND would lead the caller to start the session again from zero.
  const absl::Status& best = answers_by_score.begin()->second;
  return absl::IsNotFound(best) ? status : best;
}

absl::Status AppendSessions(const std::shared_ptr<Replica>& replica,
                            v1::ListSessionsRequest request,
                            std::vector<v1::SessionInfo>& sessions) {
  // The server reduces this to its own limit.
  request.set_page_size(std::numeric_limits<int32_t>::max());
  do {
    v1::ListSessionsResponse page;
    RetryingCall call({/*replicas=*/nullptr, replica, /*retry_window=*/{}}, request.model(), "");
    GRUVE_RETURN_IF_ERROR(call.Call("ListSessions", request, page));
    for (v1::SessionInfo& info : *page.mutable_sessions()) sessions.push_back(std::move(info));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

// A replica may still list a session that has moved to another. If two copies have the same
// generation, the one with the higher position is live. Otherwise the one that was used last is.
std::vector<v1::SessionInfo> WithoutStaleCopies(std::vector<v1::SessionInfo> copies) {
  std::map<std::array<std::string, 3>, size_t> places;
  std::vector<v1::SessionInfo> sessions;
  for (v1::SessionInfo& copy : copies) {
    const auto [place, is_new] =
        places.try_emplace({copy.owner(), copy.model(), copy.id()}, sessions.size());
    if (is_new) {
      sessions.push_back(std::move(copy));
    } else if (v1::SessionInfo& known = sessions[place->second];
               copy.generation() == known.generation()
                   ? copy.position() > known.position()
                   : copy.idle_seconds() < known.idle_seconds()) {
      known = std::move(copy);
    }
  }
  return sessions;
}

absl::StatusOr<std::vector<v1::SessionInfo>> ListOnEachReplica(
    ReplicaSet& replicas, const v1::ListSessionsRequest& request) {
  GRUVE_ASSIGN_OR_RETURN(const Replicas members, replicas.Members());
  std::vector<v1::SessionInfo> sessions;
  for (const auto& replica : members) {
    GRUVE_RETURN_IF_ERROR(AppendSessions(replica, request, sessions));
  }
  if (members.size() == 1) return sessions;
  return WithoutStaleCopies(std::move(sessions));
}

std::string RandomSessionId() {
  thread_local std::random_device random;
  std::string id;
  for (int part = 0; part < 4; ++part) absl::StrAppend(&id, absl::Hex(random(), absl::kZeroPad8));
  return id;
}

// Rolls back an open that failed at only some replicas.
void CloseOpened(const std::vector<internal::SessionPtr>& sessions) {
  std::map<std::shared_ptr<Replica>, v1::CloseSessionsRequest> requests;
  for (const auto& session : sessions) {
    if (!session) continue;
    v1::CloseSessionsRequest& request = requests[session->home()];
    request.set_model(session->model);
    request.add_ids(session->id);
  }
  for (const auto& [replica, request] : requests) {
    v1::CloseSessionsResponse response;
    replica->connection.Call("CloseSessions", request, response);
  }
}

// A call for many sessions, each a row that is routed, and can fail, separately.
class PerRowCall {
 public:
  // Makes one attempt at some rows, and fills in the row errors of the response.
  using Send = std::function<Attempt(Connection&, Rows, RowErrors&)>;
  using Place = std::function<std::shared_ptr<Replica>(const Replicas&, size_t row)>;

  PerRowCall(ReplicaSet& replicas, size_t count, Send send)
      : replicas_(replicas), results_(count), answered_(count), send_(std::move(send)) {}

  absl::Status Run(const Place& place) {
    return call_.RunRows(results_.size(), place, [&](const auto& replica, Rows rows) {
      std::vector<size_t> unanswered(rows.begin(), rows.end());
      std::erase_if(unanswered, [&](size_t row) { return answered_[row]; });
      return SendInParts(replica->connection, unanswered);
    });
  }

  // Like Run, for sessions that may be open on any replica. A session that its best replica does
  // not know is looked for on the others.
  absl::Status RunOnOpenSessions(const std::string& model, const std::vector<std::string>& ids) {
    GRUVE_RETURN_IF_ERROR(Run([&](const Replicas& replicas, size_t row) {
      return BestReplica(replicas, model, ids[row]);
    }));
    if (!replicas_.may_have_several()) return absl::OkStatus();
    for (const auto& replica : call_.policy().Candidates()) {
      std::vector<size_t> unknown;
      for (size_t row = 0; row < results_.size(); ++row) {
        if (absl::IsNotFound(results_[row])) unknown.push_back(row);
      }
      SendInParts(replica->connection, unknown);
    }
    return absl::OkStatus();
  }

  const std::vector<absl::Status>& results() const { return results_; }
  bool in_doubt() const { return call_.policy().in_doubt(); }

 private:
  // Halves `rows` until each part fits in a request and in a response.
  Attempt SendInParts(Connection& connection, Rows rows) {
    constexpr size_t kMaxRowsPerCall = 8192;
    if (rows.empty()) return {};
    if (rows.size() <= kMaxRowsPerCall) {
      RowErrors errors;
      Attempt attempt = send_(connection, rows, errors);
      if (attempt.status.ok()) Record(rows, errors);
      if (!internal::IsTooLarge(attempt.status) || rows.size() == 1) return attempt;
    }
    const size_t half = rows.size() / 2;
    Attempt first = SendInParts(connection, rows.first(half));
    return first.status.ok() ? SendInParts(connection, rows.subspan(half)) : first;
  }

  void Record(Rows rows, const RowErrors& errors) {
    for (const size_t row : rows) {
      results_[row] = absl::OkStatus();
      answered_[row] = true;
    }
    for (const v1::RowError& error : errors) {
      if (error.row() < rows.size()) results_[rows[error.row()]] = StatusFromProto(error);
    }
  }

  ReplicaSet& replicas_;
  RetryingCall call_{replicas_};
  std::vector<absl::Status> results_;
  std::vector<bool> answered_;
  const Send send_;
};

template <typename Request>
Request RequestForRows(const std::string& model, const std::vector<std::string>& ids, Rows rows) {
  Request request;
  request.set_model(model);
  for (const size_t row : rows) request.add_ids(ids[row]);
  return request;
}

absl::Status AddTensorsAndRate(NamedTensors tensors, int sample_rate, TensorMessages& messages) {
  if (sample_rate != 0) {
    tensors.push_back({"sample_rate", Tensor::Borrow(DataType::kInt32, Dims::Of(1), &sample_rate)});
  }
  return TensorsToProto(tensors, messages);
}

}  // namespace

Client::Client(std::string address, const ClientOptions& options, const ClientExtras& extras)
    : core_(internal::ClientCore::Create(std::move(address), {options, extras})) {}

absl::Status Client::CheckHealth() const {
  return RetryingCall(core_->replicas).Run(&Connection::CheckHealth);
}

absl::StatusOr<v1::ServerStatus> Client::GetStatus() const {
  v1::ServerStatus status;
  GRUVE_RETURN_IF_ERROR(
      RetryingCall(core_->replicas).Call("GetStatus", v1::GetStatusRequest(), status));
  return status;
}

absl::StatusOr<std::vector<v1::ModelInfo>> Client::ListModels() const {
  v1::ListModelsResponse response;
  GRUVE_RETURN_IF_ERROR(
      RetryingCall(core_->replicas).Call("ListModels", v1::ListModelsRequest(), response));
  return std::vector<v1::ModelInfo>(response.models().begin(), response.models().end());
}

absl::StatusOr<v1::ModelInfo> Client::DescribeModel(const std::string& model) const {
  v1::DescribeModelRequest request;
  request.set_model(model);
  v1::ModelInfo info;
  GRUVE_RETURN_IF_ERROR(RetryingCall(core_->replicas).Call("DescribeModel", request, info));
  return info;
}

absl::StatusOr<v1::ModelInfo> Client::LoadModel(const std::string& model,
                                                const NamedTensors& weights,
                                                const LoadModelOptions& options) const {
  v1::LoadModelRequest request;
  request.set_model(model);
  request.set_reset_before(options.reset_before);
  GRUVE_RETURN_IF_ERROR(TensorsToProto(weights, *request.mutable_weights()));
  v1::ModelInfo info;
  GRUVE_RETURN_IF_ERROR(CallEachReplica(core_->replicas, "LoadModel", request, info));
  return info;
}

absl::Status Client::UnloadModel(const std::string& model) const {
  v1::UnloadModelRequest request;
  request.set_model(model);
  v1::UnloadModelResponse response;
  return CallEachReplica(core_->replicas, "UnloadModel", request, response);
}

absl::StatusOr<InferResult> Client::Infer(const std::string& model, const NamedTensors& inputs,
                                          const InferOptions& options) const {
  v1::InferRequest request;
  request.set_model(model);
  request.set_return_final_states(options.return_final_states);
  GRUVE_RETURN_IF_ERROR(AddTensorsAndRate(inputs, options.sample_rate, *request.mutable_inputs()));
  v1::InferResponse response;
  GRUVE_RETURN_IF_ERROR(RetryingCall(core_->replicas).Call("Infer", request, response));
  InferResult result;
  GRUVE_ASSIGN_OR_RETURN(result.outputs, TensorsFromProto(response.outputs()));
  GRUVE_ASSIGN_OR_RETURN(result.final_states, TensorsFromProto(response.final_states()));
  return result;
}

absl::StatusOr<Session> Client::OpenSession(const std::string& model, const std::string& id,
                                            const SessionOptions& options) const {
  GRUVE_ASSIGN_OR_RETURN(std::vector<Session> sessions, OpenSessions(model, {id}, options));
  return std::move(sessions.front());
}

absl::StatusOr<std::vector<Session>> Client::OpenSessions(const std::string& model,
                                                          const std::vector<std::string>& ids,
                                                          const SessionOptions& options) const {
  if (options.close_with_connection) GRUVE_RETURN_IF_ERROR(core_->steps.CheckNotInCallback());
  v1::OpenSessionsRequest request;
  request.set_model(model);
  GRUVE_RETURN_IF_ERROR(
      AddTensorsAndRate(options.state, options.sample_rate, *request.mutable_state()));
  request.set_idle_timeout_seconds(std::chrono::duration<double>(options.idle_timeout).count());
  request.set_close_with_stream(options.close_with_connection);

  // Placement needs an id, so with several replicas the client generates any that are empty. Each
  // attempt gets new ones, to avoid colliding with an attempt whose answer was lost.
  std::vector<std::string> chosen = ids;
  const auto place = [&](const Replicas& replicas, size_t row) {
    if (ids[row].empty() && core_->replicas.may_have_several()) chosen[row] = RandomSessionId();
    return BestReplica(replicas, model, chosen[row]);
  };
  std::vector<internal::SessionPtr> opened(ids.size());
  const auto open = [&](const std::shared_ptr<Replica>& replica, Rows rows) -> Attempt {
    request.clear_ids();
    for (const size_t row : rows) request.add_ids(chosen[row]);
    v1::OpenSessionsResponse response;
    Attempt attempt = options.close_with_connection
                          ? replica->stream.Open(request, response)
                          : replica->connection.Call("OpenSessions", request, response);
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
      opened[rows[i]] = std::make_shared<ClientSession>(info, replica);
    }
    return {};
  };
  RetryingCall call(core_->replicas);
  if (const absl::Status status = call.RunRows(ids.size(), place, open); !status.ok()) {
    CloseOpened(opened);
    // Sessions that close with their stream do not outlive a lost attempt.
    const bool in_doubt = call.policy().in_doubt() && !options.close_with_connection;
    return internal::ExplainOpenInDoubt(status, in_doubt);
  }
  std::vector<Session> sessions;
  sessions.reserve(opened.size());
  for (auto& session : opened) sessions.push_back(Session(core_, std::move(session)));
  return sessions;
}

absl::StatusOr<Session> Client::AttachSession(const std::string& model,
                                              const std::string& id) const {
  v1::SessionInfo info;
  GRUVE_ASSIGN_OR_RETURN(const auto home, FindSession(core_->replicas, model, id, info));
  return Session(core_, std::make_shared<ClientSession>(info, home));
}

absl::StatusOr<Session> Client::AttachOrOpenSession(const std::string& model, const std::string& id,
                                                    const SessionOptions& options) const {
  if (options.close_with_connection) {
    return Invalid("a session that may be attached cannot have close_with_connection");
  }
  v1::SessionInfo info;
  const auto attach = [&](const std::shared_ptr<Replica>& home) -> absl::StatusOr<Session> {
    if (options.sample_rate != 0 && options.sample_rate != info.sample_rate()) {
      return absl::FailedPreconditionError(
          absl::StrCat("session ", Quoted(id), " is open with a sample rate of ",
                       info.sample_rate(), " Hz, not ", options.sample_rate));
    }
    return Session(core_, std::make_shared<ClientSession>(info, home));
  };
  // Replicas that share no store do not know each other's sessions, so ask them all first.
  if (core_->replicas.may_have_several()) {
    const auto home = FindSession(core_->replicas, model, id, info);
    if (home.ok()) return attach(*home);
    if (!absl::IsNotFound(home.status()) && !absl::IsFailedPrecondition(home.status()))
      return home.status();
  }
  v1::AttachOrOpenSessionRequest request;
  request.set_model(model);
  request.set_id(id);
  GRUVE_RETURN_IF_ERROR(
      AddTensorsAndRate(options.state, options.sample_rate, *request.mutable_state()));
  request.set_idle_timeout_seconds(std::chrono::duration<double>(options.idle_timeout).count());
  RetryingCall call(core_->replicas, model, id);
  GRUVE_RETURN_IF_ERROR(call.Call("AttachOrOpenSession", request, info));
  return attach(call.policy().replica());
}

absl::StatusOr<v1::SessionInfo> Client::DescribeSession(const std::string& model,
                                                        const std::string& id) const {
  v1::SessionInfo info;
  GRUVE_RETURN_IF_ERROR(FindSession(core_->replicas, model, id, info).status());
  return info;
}

absl::StatusOr<std::vector<v1::SessionInfo>> Client::ListSessions(const std::string& model) const {
  v1::ListSessionsRequest request;
  request.set_model(model);
  return ListOnEachReplica(core_->replicas, request);
}

absl::StatusOr<std::vector<v1::SessionInfo>> Client::ListSessionsOf(
    const std::string& owner, const std::string& model) const {
  v1::ListSessionsRequest request;
  request.set_model(model);
  request.set_owner(owner);
  request.set_all_owners(owner.empty());
  return ListOnEachReplica(core_->replicas, request);
}

absl::Status Client::CloseSessions(const std::string& model, const std::vector<std::string>& ids,
                                   const std::string& owner) const {
  const auto send = [&](Connection& connection, Rows rows, RowErrors& errors) {
    auto request = RequestForRows<v1::CloseSessionsRequest>(model, ids, rows);
    request.set_owner(owner);
    v1::CloseSessionsResponse response;
    Attempt attempt = connection.Call("CloseSessions", request, response);
    errors = response.errors();
    return attempt;
  };
  PerRowCall call(core_->replicas, ids.size(), send);
  GRUVE_RETURN_IF_ERROR(call.RunOnOpenSessions(model, ids));
  for (const absl::Status& result : call.results()) {
    if (!internal::IsClosedAlready(result, call.in_doubt())) GRUVE_RETURN_IF_ERROR(result);
  }
  return absl::OkStatus();
}

absl::Status Client::CheckpointSessions(std::span<Session> sessions) {
  std::vector<std::future<absl::Status>> checkpoints;
  checkpoints.reserve(sessions.size());
  for (Session& session : sessions) {
    checkpoints.push_back(session.core_->steps.StartCheckpoint(session.session_));
  }
  absl::Status first_error;
  for (std::future<absl::Status>& checkpoint : checkpoints) first_error.Update(checkpoint.get());
  return first_error;
}

absl::StatusOr<std::vector<absl::StatusOr<SessionRecord>>> Client::ExportSessions(
    const std::string& model, const std::vector<std::string>& ids) const {
  std::vector<absl::StatusOr<SessionRecord>> records(ids.size());
  const auto send = [&](Connection& connection, Rows rows, RowErrors& errors) -> Attempt {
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
  };
  PerRowCall call(core_->replicas, ids.size(), send);
  GRUVE_RETURN_IF_ERROR(call.RunOnOpenSessions(model, ids));
  for (size_t row = 0; row < ids.size(); ++row) {
    if (!call.results()[row].ok()) records[row] = call.results()[row];
  }
  return records;
}

absl::StatusOr<std::vector<absl::Status>> Client::ImportSessions(
    std::span<const SessionRecord> records) const {
  const auto send = [&](Connection& connection, Rows rows, RowErrors& errors) {
    v1::ImportSessionsRequest request;
    for (const size_t row : rows) request.add_records(records[row].bytes);
    v1::ImportSessionsResponse response;
    Attempt attempt = connection.Call("ImportSessions", request, response);
    errors = response.errors();
    return attempt;
  };
  PerRowCall call(core_->replicas, records.size(), send);
  GRUVE_RETURN_IF_ERROR(call.Run([&](const Replicas& replicas, size_t row) {
    return BestReplica(replicas, records[row].model, records[row].id);
  }));
  std::vector<absl::Status> results = call.results();
  for (absl::Status& each : results) each = internal::ExplainOpenInDoubt(each, call.in_doubt());
  return results;
}

absl::StatusOr<std::unique_ptr<StepStream>> Client::OpenStepStream() const {
  GRUVE_ASSIGN_OR_RETURN(const Replicas members, core_->replicas.Members());
  const auto replica = BestReplica(members, "", core_->replicas.NextPlacementKey());
  GRUVE_ASSIGN_OR_RETURN(const auto channel, replica->connection.GetChannel());
  return channel->OpenStream();
}

ClientCounters Client::counters() const {
  return {core_->steps.failovers(), core_->steps.replayed_steps()};
}

}  // namespace gruve
