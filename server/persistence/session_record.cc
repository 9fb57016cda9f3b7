#include "gruve/persistence/session_record.h"

#include "gruve/tensor/status.h"

namespace gruve {

std::string EncodeRecord(std::string_view id, const SessionContents& contents) {
  const ServedModel& served = *contents.served;
  const RecordHead head = {contents.generation, contents.position, contents.idle_timeout,
                           served.version, contents.format->bytes()};
  return EncodeRecord({head, served.name, id, served.fingerprint, *contents.format,
                       contents.state.get(), contents.last_step});
}

absl::StatusOr<SessionContents> RestoreRecord(const Record& record,
                                              std::shared_ptr<const ServedModel> served) {
  GRUVE_RETURN_IF_ERROR(CheckFingerprint(record, served->fingerprint));
  const ServedModel* other = served->other_form;
  if (other != nullptr && HasStateOf(record, *other->model)) served = {served, other};
  GRUVE_ASSIGN_OR_RETURN(RestoredState restored, RestoreState(record, *served->model));
  return SessionContents{.format = std::move(restored.format),
                         .served = std::move(served),
                         .idle_timeout = record.head.idle_timeout,
                         .generation = record.head.generation,
                         .position = record.head.position,
                         .state = std::move(restored.state),
                         .last_step = std::move(restored.last_step)};
}

absl::StatusOr<SessionContents> RestoreRecord(const Record& record, const ModelFinder& find_model) {
  auto served = find_model(std::string(record.model), record.head.model_version,
                           std::string(record.fingerprint));
  if (served.ok()) return RestoreRecord(record, *std::move(served));
  if (absl::IsUnavailable(served.status())) return served.status();
  return absl::FailedPreconditionError(
      absl::StrCat("its record is of other weights, with fingerprint ", Quoted(record.fingerprint),
                   ": ", served.status().message()));
}

absl::StatusOr<SessionContents> OpenRecord(std::string_view bytes, const ModelFinder& find_model,
                                           std::string& id) {
  GRUVE_ASSIGN_OR_RETURN(const Record record, DecodeRecord(bytes));
  id = record.id;
  absl::StatusOr<SessionContents> contents = RestoreRecord(record, find_model);
  if (!contents.ok()) return Within(DescribeSession({0, record.model, id}), contents.status());
  return contents;
}

}  // namespace gruve
