#include <algorithm>

#include "gruve/describe/describe.h"
#include "gruve/proto/convert.h"
#include "gruve/server/handlers.h"
#include "gruve/server/session_messages.h"
#include "gruve/session/session_control.h"
#include "gruve/session/session_listing.h"

namespace gruve {
namespace {

using Seconds = std::chrono::duration<double>;

v1::SessionInfo InfoOf(const SessionFacts& facts) {
  v1::SessionInfo info;
  info.set_model(facts.model);
  info.set_id(facts.id);
  info.set_generation(facts.generation);
  info.set_position(facts.position);
  info.set_state_bytes(facts.state_bytes);
  info.set_idle_seconds(Seconds(facts.idle).count());
  info.set_idle_timeout_seconds(Seconds(facts.idle_timeout).count());
  info.set_model_version(facts.model_version);
  if (facts.durable_position) info.set_durable_position(*facts.durable_position);
  return info;
}

void FailForSession(const absl::Status& status, const std::string& model, const Repository& models,
                    Call& call) {
  // A mistyped model is the likelier cause.
  const absl::Status missing = absl::IsNotFound(status) ? models.Find(model).status() : status;
  call.Fail(missing.ok() ? status : missing);
}

// A method that changes one session. `act(request, name, errands, done)` gets a FactsDone.
template <typename Request, typename Act>
Method SessionMethod(const std::string& name, const Repository& models, Act act) {
  return UnaryMethod<Request>(
      GruveMethod(name), Lane::kWorker,
      [&models, act](const auto& request, Call& call, Worker& worker) {
        const auto answer = [&models, request, &call](const absl::StatusOr<SessionFacts>& facts) {
          if (!facts.ok()) return FailForSession(facts.status(), request->model(), models, call);
          call.Reply(InfoOf(*facts));
        };
        Errands errands(worker);
        act(*request, SessionName{call.owner(), request->model(), request->id()}, errands, answer);
      });
}

absl::StatusOr<v1::SessionInfo> DescribeHeldSession(const v1::GetSessionRequest& request,
                                                    const ServedSession& session, Worker& worker) {
  v1::SessionInfo info = InfoOf(FactsOf(session, worker.sessions().Now()));
  if (request.return_state()) {
    GRUVE_RETURN_IF_ERROR(
        TensorsToProto(session.format->Views(session.current_state()), *info.mutable_state()));
  }
  if (request.return_model()) {
    v1::ModelInfo& model = *info.mutable_model_info();
    GRUVE_ASSIGN_OR_RETURN(model, DescribeModel(*session.served->model));
    model.set_name(session.served->name);
    model.set_version(session.served->version);
    model.set_fingerprint(session.served->fingerprint);
  }
  return info;
}

void HandleGet(const std::shared_ptr<v1::GetSessionRequest>& request, const Repository& models,
               Call& call, Worker& worker) {
  const auto answer = [request, &models, &call](const absl::StatusOr<const ServedSession*>& session,
                                                Worker& runner) {
    if (!session.ok()) return FailForSession(session.status(), request->model(), models, call);
    Answer(call, DescribeHeldSession(*request, **session, runner));
  };
  Errands errands(worker);
  WithSession({call.owner(), request->model(), request->id()}, Access::kLook, errands, answer);
}

void HandleSetState(const v1::SetSessionStateRequest& request, const SessionName& name,
                    Errands& errands, FactsDone done) {
  absl::StatusOr<NamedTensors> state = BorrowTensors(request.state());
  if (!state.ok()) return done(state.status());
  SetSessionState(name, *std::move(state), errands, std::move(done));
}

void HandleClose(const std::shared_ptr<v1::CloseSessionsRequest>& request, Call& call,
                 Worker& worker) {
  const auto reply = RowReply<v1::CloseSessionsResponse>::For(request->ids_size(), request, call);
  Errands errands(worker);
  for (int row = 0; reply && row < request->ids_size(); ++row) {
    CloseSession({call.owner(), request->model(), request->ids(row)}, errands,
                 [reply, row](const auto& facts) { reply->statuses[row] = facts.status(); });
  }
}

void HandleList(const std::shared_ptr<v1::ListSessionsRequest>& request, const Repository& models,
                Call& call, Worker& worker) {
  constexpr int kUsualPageSize = 1000;
  if (request->page_size() < 0) {
    return call.Fail(Invalid("page_size is ", request->page_size(), ", expected 0 or more"));
  }
  const auto answer = [request, &models, &call](const absl::StatusOr<SessionListing>& listing) {
    if (!listing.ok()) return call.Fail(listing.status());
    // Sessions can outlive their model, so its name is in doubt only if it has none.
    if (!request->model().empty() && request->page_token().empty() && listing->sessions.empty()) {
      const absl::Status known = models.Describe(request->model()).status();
      if (!known.ok()) return call.Fail(known);
    }
    v1::ListSessionsResponse response;
    for (const SessionFacts& facts : listing->sessions) *response.add_sessions() = InfoOf(facts);
    response.set_next_page_token(listing->next_token);
    call.Reply(response);
  };
  const int size = request->page_size() == 0 ? kUsualPageSize : request->page_size();
  ListSessions(call.owner(), request->model(), request->page_token(),
               std::min(size, kMaxSessionsInMessage), worker, answer);
}

absl::StatusOr<OpenOptions> OptionsOf(const v1::OpenSessionsRequest& request, Owner owner,
                                      uint64_t tie) {
  constexpr double kMaxTimeout = 1e9;
  if (request.ids().empty()) return Invalid("ids is empty; send an empty id to have one chosen");
  if (request.close_with_stream() && tie == 0) {
    return Invalid("close_with_stream is valid only inside a StreamRequest");
  }
  const double timeout = request.idle_timeout_seconds();
  if (!(timeout >= 0 && timeout <= kMaxTimeout)) {
    return Invalid("idle_timeout_seconds is ", timeout, ", expected 0 to ", kMaxTimeout);
  }
  OpenOptions options = {
      .idle_timeout = std::chrono::ceil<std::chrono::nanoseconds>(Seconds(timeout)),
      .tie = request.close_with_stream() ? tie : 0,
      .owner = owner};
  GRUVE_ASSIGN_OR_RETURN(options.state, BorrowTensors(request.state()));
  return options;
}

}  // namespace

void OpenRequestedSessions(
    const v1::OpenSessionsRequest& request, Owner owner, uint64_t tie, const Repository& models,
    Worker& worker, const std::function<void(absl::StatusOr<v1::OpenSessionsResponse>)>& done) {
  if (absl::Status status = CheckSessionCount(request.ids_size()); !status.ok())
    return done(status);
  const auto served = models.Find(request.model());
  if (!served.ok()) return done(served.status());
  const absl::StatusOr<OpenOptions> options = OptionsOf(request, owner, tie);
  if (!options.ok()) return done(options.status());

  const auto answer = [done](absl::StatusOr<std::vector<SessionFacts>> opened) {
    if (!opened.ok()) return done(opened.status());
    v1::OpenSessionsResponse response;
    for (SessionFacts& session : *opened) {
      response.add_ids(std::move(session.id));
      response.add_generations(session.generation);
      response.set_stored(session.durable_position.has_value());
    }
    done(std::move(response));
  };
  const std::vector<std::string_view> ids(request.ids().begin(), request.ids().end());
  Errands errands(worker);
  OpenSessions(*served, ids, *options, errands, answer);
}

void AddSessionMethods(Repository& models, std::vector<Method>& methods) {
  methods.push_back(UnaryMethod<v1::OpenSessionsRequest>(
      GruveMethod("OpenSessions"), Lane::kWorker,
      [&models](const auto& request, Call& call, Worker& worker) {
        OpenRequestedSessions(*request, call.owner(), /*tie=*/0, models, worker,
                              [&call](const auto& response) { Answer(call, response); });
      }));
  methods.push_back(UnaryMethod<v1::GetSessionRequest>(
      GruveMethod("GetSession"), Lane::kWorker,
      [&models](const auto& request, Call& call, Worker& worker) {
        HandleGet(request, models, call, worker);
      }));
  methods.push_back(
      SessionMethod<v1::SetSessionStateRequest>("SetSessionState", models, HandleSetState));
  methods.push_back(SessionMethod<v1::ResetSessionRequest>(
      "ResetSession", models,
      [](const auto& /*request*/, const SessionName& name, Errands& errands, FactsDone done) {
        SetSessionState(name, {}, errands, std::move(done));
      }));
  methods.push_back(SessionMethod<v1::ForkSessionRequest>(
      "ForkSession", models,
      [](const auto& request, const SessionName& name, Errands& errands, FactsDone done) {
        ForkSession(name, request.new_id(), errands, std::move(done));
      }));
  methods.push_back(UnaryMethod<v1::CloseSessionsRequest>(GruveMethod("CloseSessions"),
                                                          Lane::kWorker, HandleClose));
  methods.push_back(UnaryMethod<v1::ListSessionsRequest>(
      GruveMethod("ListSessions"), Lane::kBulk,
      [&models](const auto& request, Call& call, Worker& worker) {
        HandleList(request, models, call, worker);
      }));
  AddRecordMethods(models, methods);
}

}  // namespace gruve
