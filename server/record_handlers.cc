#include <map>
#include <mutex>

#include "google/protobuf/stubs/common.h"
#include "gruve/server/handlers.h"
#include "gruve/server/session_messages.h"
#include "gruve/session/record.h"
#include "gruve/session/session_control.h"

namespace gruve {
namespace {

void HandleCheckpoint(const std::shared_ptr<v1::CheckpointSessionsRequest>& request, Call& call,
                      Worker& worker) {
  const int count = request->ids_size();
  const auto reply = RowReply<v1::CheckpointSessionsResponse>::For(count, request, call);
  if (!reply) return;
  reply->response.mutable_generations()->Resize(count, 0);
  reply->response.mutable_durable_positions()->Resize(count, 0);
  Errands errands(worker);
  for (int row = 0; row < count; ++row) {
    CheckpointSession({call.owner(), request->model(), request->ids(row)}, errands,
                      [reply, row](const absl::StatusOr<SessionFacts>& facts) {
                        reply->statuses[row] = facts.status();
                        if (!facts.ok()) return;
                        reply->response.set_generations(row, facts->generation);
                        reply->response.set_durable_positions(row, facts->position);
                      });
  }
}

void HandleExport(const std::shared_ptr<v1::ExportSessionsRequest>& request, Call& call,
                  Worker& worker) {
  struct ReplySize {
    std::mutex mutex;
    int64_t bytes = 0;
  };
  const int count = request->ids_size();
  const auto reply = RowReply<v1::ExportSessionsResponse>::For(count, request, call);
  if (!reply) return;
  for (int row = 0; row < count; ++row) reply->response.add_records();
  const auto size = std::make_shared<ReplySize>();
  Errands errands(worker);
  for (int row = 0; row < count; ++row) {
    const auto add = [reply, size, row, &call](const absl::StatusOr<const ServedSession*>& session,
                                               Worker& /*runner*/) {
      absl::Status& status = reply->statuses[row] = session.status();
      if (!status.ok()) return;
      std::string record = EncodeRecord((*session)->id, **session);
      const std::lock_guard lock(size->mutex);
      status = ReserveOutput((*session)->id, std::ssize(record), size->bytes, call);
      if (status.ok()) *reply->response.mutable_records(row) = std::move(record);
    };
    WithSession({call.owner(), request->model(), request->ids(row)}, Access::kLook, errands, add);
  }
}

void HandleImport(const std::shared_ptr<v1::ImportSessionsRequest>& request, Repository& models,
                  Call& call, Worker& worker) {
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
  Errands errands(worker);
  for (int row = 0; reply && row < request->records_size(); ++row) {
    std::string id;
    absl::StatusOr<SessionContents> contents = OpenRecord(request->records(row), find_once, id);
    // No message could name it, or list it.
    if (!google::protobuf::internal::IsStructurallyValidUTF8(id)) {
      contents =
          absl::DataLossError("its record is damaged: the id " + Quoted(id) + " is not UTF-8");
    }
    if (!contents.ok()) {
      reply->statuses[row] = contents.status();
      continue;
    }
    OpenSessionWith(call.owner(), id, *std::move(contents), errands,
                    [reply, row](const auto& facts) { reply->statuses[row] = facts.status(); });
  }
}

}  // namespace

void AddRecordMethods(Repository& models, std::vector<Method>& methods) {
  methods.push_back(UnaryMethod<v1::CheckpointSessionsRequest>(GruveMethod("CheckpointSessions"),
                                                               Lane::kWorker, HandleCheckpoint));
  methods.push_back(UnaryMethod<v1::ExportSessionsRequest>(GruveMethod("ExportSessions"),
                                                           Lane::kBulk, HandleExport));
  methods.push_back(UnaryMethod<v1::ImportSessionsRequest>(
      GruveMethod("ImportSessions"), Lane::kBulk,
      [&models](const auto& request, Call& call, Worker& worker) {
        HandleImport(request, models, call, worker);
      }));
}

}  // namespace gruve
