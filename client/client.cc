#include "gruve/client/client.h"

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/match.h"
#include "gruve/client/internal/courier.h"
#include "gruve/client/internal/session_calls.h"
#include "gruve/client/internal/tour.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using google::protobuf::MessageLite;
using internal::Attempt;
using internal::Fleet;
using internal::Replica;
using internal::Tour;

// The protocol's limit.
constexpr int kSessionsPerPage = 65536;
// How NOT_FOUND ends if it comes from a store that replicas share.
constexpr char kUnknownToAll[] = "the state store has no record of it";

// A replica that lacks the model may not have loaded it yet.
absl::Status CallAny(Fleet& fleet, const std::string& method, const MessageLite& request,
                     MessageLite& response) {
  GRUVE_ASSIGN_OR_RETURN(Tour tour, Tour::Of(fleet));
  return tour.Call("", fleet.NextTurn(), /*search=*/true, method, request, response);
}

// Tries every replica, once. The error is that of the first that failed.
absl::Status CallEach(Fleet& fleet, const std::string& method, const MessageLite& request,
                      MessageLite& response) {
  GRUVE_ASSIGN_OR_RETURN(const internal::Replicas members, fleet.Members());
  absl::Status status;
  for (const auto& replica : members) {
    const Attempt attempt = replica->connection->Call(method, request, response);
    const bool named = members.size() == 1 || attempt.fate != Attempt::Fate::kSettled;
    status.Update(named ? attempt.status : Within(replica->connection->address(), attempt.status));
  }
  return status;
}

absl::StatusOr<std::shared_ptr<Replica>> FindSession(Fleet& fleet, const std::string& model,
                                                     const std::string& id, v1::SessionInfo& info) {
  v1::GetSessionRequest request;
  request.set_model(model);
  request.set_id(id);
  GRUVE_ASSIGN_OR_RETURN(Tour tour, Tour::Of(fleet));
  // What each replica said last, by its score.
  std::map<uint64_t, absl::Status, std::greater<>> answers;
  bool store_lacks_it = false;
  const absl::Status status = tour.Run(model, id, /*search=*/true, [&](Replica& replica) {
    Attempt attempt = replica.connection->Call("GetSession", request, info);
    answers[internal::PlacementScore(replica.connection->address(), model, id)] = attempt.status;
    store_lacks_it |= absl::EndsWith(attempt.status.message(), kUnknownToAll);
    return attempt;
  });
  if (status.ok()) return tour.replica();
  if (!absl::IsNotFound(status) || store_lacks_it) return status;
  // Without a shared store, the others cannot speak for the replica that would have it. NOT_FOUND
  // would invite the caller to start it again from zero.
  const absl::Status& own = answers.begin()->second;
  return absl::IsNotFound(own) ? status : own;
}

absl::Status AppendSessions(internal::Connection& connection, const std::string& model,
                            std::vector<v1::SessionInfo>& sessions) {
  v1::ListSessionsRequest request;
  request.set_model(model);
  request.set_page_size(kSessionsPerPage);
  do {
    v1::ListSessionsResponse page;
    Attempt attempt = connection.Call("ListSessions", request, page);
    if (attempt.fate == Attempt::Fate::kLost)
      attempt = connection.Call("ListSessions", request, page);
    GRUVE_RETURN_IF_ERROR(attempt.status);
    for (v1::SessionInfo& info : *page.mutable_sessions()) sessions.push_back(std::move(info));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

// A replica may still list a session that has moved on. Of one generation, the copy that is
// furthest on is the live one, and otherwise that which was used last.
std::vector<v1::SessionInfo> WithoutStaleCopies(std::vector<v1::SessionInfo> copies) {
  std::map<std::pair<std::string, std::string>, size_t> places;
  std::vector<v1::SessionInfo> sessions;
  for (v1::SessionInfo& copy : copies) {
    const auto [place, is_new] = places.try_emplace({copy.model(), copy.id()}, sessions.size());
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

}  // namespace

Client::Client(std::string address, const ClientOptions& options, const ClientExtras& extras)
    : core_(std::make_shared<internal::ClientCore>(std::move(address),
                                                   internal::Settings{options, extras})) {}

absl::Status Client::CheckHealth() const {
  GRUVE_ASSIGN_OR_RETURN(Tour tour, Tour::Of(core_->fleet()));
  return tour.Run("", core_->fleet().NextTurn(), /*search=*/false,
                  [](Replica& replica) { return replica.connection->CheckHealth(); });
}

absl::StatusOr<std::vector<v1::ModelInfo>> Client::ListModels() const {
  v1::ListModelsResponse response;
  GRUVE_RETURN_IF_ERROR(CallAny(core_->fleet(), "ListModels", v1::ListModelsRequest(), response));
  return std::vector<v1::ModelInfo>(response.models().begin(), response.models().end());
}

absl::StatusOr<v1::ModelInfo> Client::DescribeModel(const std::string& model) const {
  v1::DescribeModelRequest request;
  request.set_model(model);
  v1::ModelInfo info;
  GRUVE_RETURN_IF_ERROR(CallAny(core_->fleet(), "DescribeModel", request, info));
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
  GRUVE_RETURN_IF_ERROR(CallEach(core_->fleet(), "LoadModel", request, info));
  return info;
}

absl::Status Client::UnloadModel(const std::string& model) const {
  v1::UnloadModelRequest request;
  request.set_model(model);
  v1::UnloadModelResponse response;
  return CallEach(core_->fleet(), "UnloadModel", request, response);
}

absl::StatusOr<InferResult> Client::Infer(const std::string& model, const NamedTensors& inputs,
                                          const InferOptions& options) const {
  v1::InferRequest request;
  request.set_model(model);
  request.set_return_final_states(options.return_final_states);
  GRUVE_RETURN_IF_ERROR(TensorsToProto(inputs, *request.mutable_inputs()));
  v1::InferResponse response;
  GRUVE_RETURN_IF_ERROR(CallAny(core_->fleet(), "Infer", request, response));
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
  GRUVE_ASSIGN_OR_RETURN(internal::Cursors cursors,
                         internal::OpenSessions(*core_->courier, model, ids, options));
  std::vector<Session> sessions;
  sessions.reserve(cursors.size());
  for (auto& cursor : cursors) sessions.push_back(Session(core_, std::move(cursor)));
  return sessions;
}

absl::StatusOr<Session> Client::AttachSession(const std::string& model,
                                              const std::string& id) const {
  v1::SessionInfo info;
  GRUVE_ASSIGN_OR_RETURN(const auto home, FindSession(core_->fleet(), model, id, info));
  return Session(core_, internal::CursorAt(info, home));
}

absl::StatusOr<v1::SessionInfo> Client::DescribeSession(const std::string& model,
                                                        const std::string& id) const {
  v1::SessionInfo info;
  GRUVE_RETURN_IF_ERROR(FindSession(core_->fleet(), model, id, info).status());
  return info;
}

absl::StatusOr<std::vector<v1::SessionInfo>> Client::ListSessions(const std::string& model) const {
  GRUVE_ASSIGN_OR_RETURN(const internal::Replicas members, core_->fleet().Members());
  std::vector<v1::SessionInfo> sessions;
  for (const auto& replica : members) {
    GRUVE_RETURN_IF_ERROR(AppendSessions(*replica->connection, model, sessions));
  }
  if (members.size() == 1) return sessions;
  return WithoutStaleCopies(std::move(sessions));
}

absl::Status Client::CloseSessions(const std::string& model,
                                   const std::vector<std::string>& ids) const {
  return internal::CloseSessions(core_->fleet(), model, ids);
}

absl::Status Client::CheckpointSessions(std::span<Session> sessions) {
  std::mutex mutex;
  std::condition_variable changed;
  size_t left = sessions.size();
  absl::Status first_error;
  for (Session& session : sessions) {
    session.core_->courier->StartCheckpoint(session.cursor_, [&](const absl::Status& status) {
      const std::lock_guard lock(mutex);
      first_error.Update(status);
      if (--left == 0) changed.notify_one();
    });
  }
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return left == 0; });
  return first_error;
}

absl::StatusOr<std::vector<absl::StatusOr<SessionRecord>>> Client::ExportSessions(
    const std::string& model, const std::vector<std::string>& ids) const {
  return internal::ExportSessions(core_->fleet(), model, ids);
}

absl::StatusOr<std::vector<absl::Status>> Client::ImportSessions(
    std::span<const SessionRecord> records) const {
  return internal::ImportSessions(core_->fleet(), records);
}

absl::StatusOr<std::unique_ptr<StepStream>> Client::OpenStepStream() const {
  GRUVE_ASSIGN_OR_RETURN(const internal::Replicas members, core_->fleet().Members());
  const auto replica = internal::Place(members, "", core_->fleet().NextTurn());
  GRUVE_ASSIGN_OR_RETURN(const auto channel, replica->connection->GetChannel());
  return channel->OpenStream();
}

ClientCounters Client::counters() const {
  return {core_->courier->failovers(), core_->courier->replayed_steps()};
}

}  // namespace gruve
