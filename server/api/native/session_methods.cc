// The native methods on sessions, other than steps.

#include <algorithm>
#include <map>

#include "gruve/api/native/methods.h"
#include "gruve/base/mutex.h"
#include "gruve/describe/describe.h"
#include "gruve/persistence/session_record.h"
#include "gruve/serving/session_control.h"
#include "gruve/serving/session_forecast.h"

namespace gruve {
namespace {

// A response with an error for each row that failed. Rows end on any thread, and each writes only
// its own parts. The response is sent when the last reference to this is dropped.
template <typename Response>
class RowReply {
 public:
  // Keeps `request` alive. If there are too many rows, it fails the call and returns null.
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

v1::SessionInfo InfoOf(const SessionSummary& summary) {
  v1::SessionInfo info;
  info.set_model(summary.model);
  info.set_id(summary.id);
  info.set_generation(summary.generation);
  info.set_position(summary.position);
  info.set_state_bytes(summary.state_bytes);
  info.set_idle_seconds(Seconds(summary.idle).count());
  info.set_idle_timeout_seconds(Seconds(summary.idle_timeout).count());
  info.set_model_version(summary.model_version);
  if (summary.served) info.set_kind(SessionKindOf(*summary.served->model));
  if (summary.durable_position) info.set_durable_position(*summary.durable_position);
  return info;
}

void FailForSession(const absl::Status& status, const std::string& model, const Repository& models,
                    Call& call) {
  // If the model is unknown too, that is the likelier mistake.
  const absl::Status missing = absl::IsNotFound(status) ? models.Find(model).status() : status;
  call.Fail(missing.ok() ? status : missing);
}

template <typename Request>
Method SessionMethod(const std::string& name, RunOn run_on, const Backend& backend,
                     void (*handle)(const std::shared_ptr<Request>&, Repository&, Call&,
                                    SessionContext&)) {
  return UnaryMethod<Request>(GruveMethod(name), run_on,
                              [&backend, handle](const auto& request, Call& call, Worker& worker) {
                                SessionContext context(backend.sessions, worker);
                                handle(request, backend.models, call, context);
                              });
}

// Returns a callback that answers a request about one session, and keeps the request until then.
template <typename Request>
SummaryDone ReplyWithInfo(const std::shared_ptr<Request>& request, const Repository& models,
                          Call& call) {
  return [request, &models, &call](const absl::StatusOr<SessionSummary>& summary) {
    if (!summary.ok()) return FailForSession(summary.status(), request->model(), models, call);
    call.Reply(InfoOf(*summary));
  };
}

absl::StatusOr<v1::SessionInfo> DescribeHeldSession(const ServedSession& session, TimePoint now,
                                                    bool with_state, bool with_model) {
  v1::SessionInfo info = InfoOf(SummaryOf(session, now));
  info.set_sample_rate(
      static_cast<int32_t>(session.served->model->streamer()->SampleRateOf(session.state.get())));
  if (with_state) {
    GRUVE_RETURN_IF_ERROR(
        TensorsToProto(session.format->Views(session.current_state()), *info.mutable_state()));
  }
  if (with_model) {
    v1::ModelInfo& model = *info.mutable_model_info();
    GRUVE_ASSIGN_OR_RETURN(model, DescribeModel(*session.served->model));
    model.set_name(session.served->name);
    model.set_version(session.served->version);
    model.set_fingerprint(session.served->fingerprint);
  }
  return info;
}

void HandleGet(const std::shared_ptr<v1::GetSessionRequest>& request, Repository& models,
               Call& call, SessionContext& context) {
  const auto answer = [request, &models, &call](const absl::StatusOr<const ServedSession*>& session,
                                                SessionContext& own) {
    if (!session.ok()) return FailForSession(session.status(), request->model(), models, call);
    Answer(call, DescribeHeldSession(**session, own.table().Now(), request->return_state(),
                                     request->return_model()));
  };
  WithSession({call.owner(), request->model(), request->id()}, Access::kInspect, context, answer);
}

void HandleOpen(const std::shared_ptr<v1::OpenSessionsRequest>& request, Repository& models,
                Call& call, SessionContext& context) {
  OpenRequestedSessions(*request, call.owner(), /*stream_id=*/0, models, context,
                        [&call](const auto& response) { Answer(call, response); });
}

void HandleSetState(const std::shared_ptr<v1::SetSessionStateRequest>& request, Repository& models,
                    Call& call, SessionContext& context) {
  absl::StatusOr<NamedTensors> state = BorrowTensors(request->state());
  if (!state.ok()) return call.Fail(state.status());
  SetSessionState({call.owner(), request->model(), request->id()}, *std::move(state), context,
                  ReplyWithInfo(request, models, call));
}

void HandleReset(const std::shared_ptr<v1::ResetSessionRequest>& request, Repository& models,
                 Call& call, SessionContext& context) {
  SetSessionState({call.owner(), request->model(), request->id()}, {}, context,
                  ReplyWithInfo(request, models, call));
}

void HandleFork(const std::shared_ptr<v1::ForkSessionRequest>& request, Repository& models,
                Call& call, SessionContext& context) {
  ForkSession({call.owner(), request->model(), request->id()}, request->new_id(), context,
              ReplyWithInfo(request, models, call));
}

absl::Status NotAdminError() {
  return absl::PermissionDeniedError("the sessions of other owners need the admin token");
}

void HandleClose(const std::shared_ptr<v1::CloseSessionsRequest>& request, Repository& /*models*/,
                 Call& call, SessionContext& context) {
  if (!request->owner().empty() && !call.is_admin()) return call.Fail(NotAdminError());
  const Owner owner = request->owner().empty() ? call.owner() : ParseOwner(request->owner());
  const auto reply = RowReply<v1::CloseSessionsResponse>::For(request->ids_size(), request, call);
  for (int row = 0; reply && row < request->ids_size(); ++row) {
    CloseSession({owner, request->model(), request->ids(row)}, context,
                 [reply, row](const auto& summary) { reply->statuses[row] = summary.status(); });
  }
}

void HandleList(const std::shared_ptr<v1::ListSessionsRequest>& request, const Backend& backend,
                Call& call, SessionContext& context) {
  constexpr int kDefaultPageSize = 1000;
  const bool is_of_others = request->all_owners() || !request->owner().empty();
  if (is_of_others && !call.is_admin()) return call.Fail(NotAdminError());
  if (request->all_owners() && !request->owner().empty()) {
    return call.Fail(Invalid("owner and all_owners are both set"));
  }
  if (request->page_size() < 0) {
    return call.Fail(Invalid("page_size is ", request->page_size(), ", expected 0 or more"));
  }
  const auto answer = [request, is_of_others, &backend,
                       &call](const absl::StatusOr<SessionListing>& listing) {
    if (!listing.ok()) return call.Fail(listing.status());
    // Sessions can outlive their model, so an unknown model is an error only if it has no sessions.
    if (!request->model().empty() && request->page_token().empty() && listing->sessions.empty() &&
        listing->next_token.empty()) {
      const absl::Status known = backend.models.Describe(request->model()).status();
      if (!known.ok()) return call.Fail(known);
    }
    v1::ListSessionsResponse response;
    for (const SessionSummary& summary : listing->sessions) {
      v1::SessionInfo& info = *response.add_sessions() = InfoOf(summary);
      if (is_of_others) info.set_owner(backend.authenticator->NameOf(summary.owner));
    }
    response.set_next_page_token(listing->next_token);
    call.Reply(response);
  };
  const int size = request->page_size() == 0 ? kDefaultPageSize : request->page_size();
  std::optional<Owner> owner = is_of_others ? ParseOwner(request->owner()) : call.owner();
  if (request->all_owners()) owner.reset();
  ListSessions(owner, request->model(), request->page_token(),
               std::min(size, kMaxSessionsInMessage), context, answer);
}

template <typename Request>
absl::StatusOr<OpenOptions> OptionsOf(const Request& request, Owner owner) {
  constexpr double kMaxTimeout = kMaxIdleTimeout.count();
  const double timeout = request.idle_timeout_seconds();
  if (!(timeout >= 0 && timeout <= kMaxTimeout)) {
    return Invalid("idle_timeout_seconds is ", timeout, ", expected 0 to ", kMaxTimeout);
  }
  OpenOptions options = {
      .idle_timeout = std::chrono::ceil<std::chrono::nanoseconds>(Seconds(timeout)),
      .owner = owner};
  GRUVE_ASSIGN_OR_RETURN(options.state, BorrowTensors(request.state()));
  return options;
}

void HandleAttachOrOpen(const std::shared_ptr<v1::AttachOrOpenSessionRequest>& request,
                        Repository& models, Call& call, SessionContext& context) {
  absl::StatusOr<OpenOptions> options = OptionsOf(*request, call.owner());
  if (!options.ok()) return call.Fail(options.status());
  const auto answer = [request, &call](const absl::StatusOr<const ServedSession*>& session,
                                       SessionContext& own) {
    if (!session.ok()) return call.Fail(session.status());
    Answer(call, DescribeHeldSession(**session, own.table().Now(), /*with_state=*/false,
                                     request->return_model()));
  };
  AttachOrOpenSession({call.owner(), request->model(), request->id()},
                      models.Find(request->model()), *std::move(options), context, answer);
}

void HandleForecast(const std::shared_ptr<v1::ForecastRequest>& request, Repository& models,
                    Call& call, SessionContext& context) {
  struct Reply {
    v1::ForecastResponse response;
    int64_t bytes = 0;
  };
  absl::StatusOr<NamedTensors> inputs = BorrowTensors(request->inputs());
  if (!inputs.ok()) return call.Fail(inputs.status());
  const auto reply = std::make_shared<Reply>();
  const auto allocate = [reply, &call](const Forecast::Result& result) {
    return AddReplyTensor(result.name, result.type, result.shape,
                          *reply->response.mutable_outputs(), reply->bytes, call);
  };
  const auto done = [request, reply, &models, &call](const absl::Status& status) {
    if (!status.ok()) return FailForSession(status, request->model(), models, call);
    call.Reply(reply->response);
  };
  ForecastSession(
      {.name = {call.owner(), request->model(), request->id()},
       .generation = request->generation(),
       .position = request->position(),
       .first_frame = *std::move(inputs),
       .options = {request->frames(), request->feedback_output(), request->feedback_input(), &call},
       .allocate = allocate,
       .done = done},
      context);
}

void HandleCheckpoint(const std::shared_ptr<v1::CheckpointSessionsRequest>& request,
                      Repository& /*models*/, Call& call, SessionContext& context) {
  const int count = request->ids_size();
  const auto reply = RowReply<v1::CheckpointSessionsResponse>::For(count, request, call);
  if (!reply) return;
  reply->response.mutable_generations()->Resize(count, 0);
  reply->response.mutable_durable_positions()->Resize(count, 0);
  for (int row = 0; row < count; ++row) {
    CheckpointSession({call.owner(), request->model(), request->ids(row)}, context,
                      [reply, row](const absl::StatusOr<SessionSummary>& summary) {
                        reply->statuses[row] = summary.status();
                        if (!summary.ok()) return;
                        reply->response.set_generations(row, summary->generation);
                        reply->response.set_durable_positions(row, summary->position);
                      });
  }
}

void HandleExport(const std::shared_ptr<v1::ExportSessionsRequest>& request, Repository& /*models*/,
                  Call& call, SessionContext& context) {
  struct ReplySize {
    Mutex mutex;
    int64_t bytes ABSL_GUARDED_BY(mutex) = 0;
  };
  const int count = request->ids_size();
  const auto reply = RowReply<v1::ExportSessionsResponse>::For(count, request, call);
  if (!reply) return;
  for (int row = 0; row < count; ++row) reply->response.add_records();
  const auto size = std::make_shared<ReplySize>();
  for (int row = 0; row < count; ++row) {
    const auto add = [reply, size, row, &call](const absl::StatusOr<const ServedSession*>& session,
                                               SessionContext& /*own*/) {
      absl::Status& status = reply->statuses[row] = session.status();
      if (!status.ok()) return;
      std::string record = EncodeRecord((*session)->id, **session);
      const MutexLock lock(size->mutex);
      status = ReserveOutput((*session)->id, std::ssize(record), size->bytes, call);
      if (status.ok()) *reply->response.mutable_records(row) = std::move(record);
    };
    WithSession({call.owner(), request->model(), request->ids(row)}, Access::kInspect, context,
                add);
  }
}

// Protobuf refuses to parse a string field that is not UTF-8.
bool IsValidInMessage(const std::string& id) {
  v1::GetSessionRequest message;
  message.set_id(id);
  return message.ParseFromString(message.SerializeAsString());
}

void HandleImport(const std::shared_ptr<v1::ImportSessionsRequest>& request, Repository& models,
                  Call& call, SessionContext& context) {
  const auto reply =
      RowReply<v1::ImportSessionsResponse>::For(request->records_size(), request, call);
  std::map<std::pair<std::string, std::string>, absl::StatusOr<std::shared_ptr<const ServedModel>>>
      found;
  const ModelFinder find_once = [&](const std::string& name, int64_t version,
                                    const std::string& fingerprint) {
    const auto [entry, is_new] = found.try_emplace({name, fingerprint});
    if (is_new) entry->second = models.FindStored(name, version, fingerprint);
    return entry->second;
  };
  for (int row = 0; reply && row < request->records_size(); ++row) {
    std::string id;
    absl::StatusOr<SessionContents> contents = OpenRecord(request->records(row), find_once, id);
    // No request could name such a session, and no listing could show it.
    if (!IsValidInMessage(id)) {
      contents =
          absl::DataLossError("its record is damaged: the id " + Quoted(id) + " is not UTF-8");
    }
    if (!contents.ok()) {
      reply->statuses[row] = contents.status();
      continue;
    }
    OpenSessionWith(call.owner(), id, *std::move(contents), context,
                    [reply, row](const auto& summary) { reply->statuses[row] = summary.status(); });
  }
}

}  // namespace

void OpenRequestedSessions(
    const v1::OpenSessionsRequest& request, Owner owner, uint64_t stream_id,
    const Repository& models, SessionContext& context,
    const std::function<void(absl::StatusOr<v1::OpenSessionsResponse>)>& done) {
  if (absl::Status status = CheckSessionCount(request.ids_size()); !status.ok())
    return done(status);
  const auto served = models.Find(request.model());
  if (!served.ok()) return done(served.status());
  if (request.ids().empty())
    return done(Invalid("ids is empty; send an empty id to have one chosen"));
  if (request.close_with_stream() && stream_id == 0) {
    return done(Invalid("close_with_stream is valid only inside a StreamRequest"));
  }
  absl::StatusOr<OpenOptions> options = OptionsOf(request, owner);
  if (!options.ok()) return done(options.status());
  if (request.close_with_stream()) options->owning_stream_id = stream_id;

  const auto answer = [done](absl::StatusOr<std::vector<SessionSummary>> opened) {
    if (!opened.ok()) return done(opened.status());
    v1::OpenSessionsResponse response;
    for (SessionSummary& session : *opened) {
      response.add_ids(std::move(session.id));
      response.add_generations(session.generation);
      response.set_stored(session.durable_position.has_value());
    }
    done(std::move(response));
  };
  const std::vector<std::string_view> ids(request.ids().begin(), request.ids().end());
  OpenSessions(*served, ids, *options, context, answer);
}

void AddSessionMethods(const Backend& backend, std::vector<Method>& methods) {
  methods.insert(
      methods.end(),
      {SessionMethod("OpenSessions", RunOn::kBulkPoolIfManyIds, backend, HandleOpen),
       SessionMethod("AttachOrOpenSession", RunOn::kWorker, backend, HandleAttachOrOpen),
       SessionMethod("Forecast", RunOn::kWorker, backend, HandleForecast),
       SessionMethod("GetSession", RunOn::kWorker, backend, HandleGet),
       SessionMethod("SetSessionState", RunOn::kWorker, backend, HandleSetState),
       SessionMethod("ResetSession", RunOn::kWorker, backend, HandleReset),
       SessionMethod("ForkSession", RunOn::kWorker, backend, HandleFork),
       SessionMethod("CloseSessions", RunOn::kBulkPoolIfManyIds, backend, HandleClose),
       UnaryMethod<v1::ListSessionsRequest>(
           GruveMethod("ListSessions"), RunOn::kBulkPool,
           [&backend](const auto& request, Call& call, Worker& worker) {
             SessionContext context(backend.sessions, worker);
             HandleList(request, backend, call, context);
           }),
       SessionMethod("CheckpointSessions", RunOn::kBulkPoolIfManyIds, backend, HandleCheckpoint),
       SessionMethod("ExportSessions", RunOn::kBulkPool, backend, HandleExport),
       SessionMethod("ImportSessions", RunOn::kBulkPool, backend, HandleImport)});
}

}  // namespace gruve
