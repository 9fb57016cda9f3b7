// Converts between the server's sessions and their records.

#ifndef GRUVE_PERSISTENCE_SESSION_RECORD_H_
#define GRUVE_PERSISTENCE_SESSION_RECORD_H_

#include <string>
#include <string_view>

#include "gruve/record/record.h"
#include "gruve/session/session.h"

namespace gruve {

std::string EncodeRecord(std::string_view id, const SessionContents& contents);

// Returns FAILED_PRECONDITION unless the record was made with the weights of `served`.
absl::StatusOr<SessionContents> RestoreRecord(const Record& record,
                                              std::shared_ptr<const ServedModel> served);
// Does the same, with the model that `find_model` returns.
absl::StatusOr<SessionContents> RestoreRecord(const Record& record, const ModelFinder& find_model);
// Decodes and restores a record, and sets `id` to the id of its session.
absl::StatusOr<SessionContents> OpenRecord(std::string_view bytes, const ModelFinder& find_model,
                                           std::string& id);

}  // namespace gruve

#endif  // GRUVE_PERSISTENCE_SESSION_RECORD_H_
