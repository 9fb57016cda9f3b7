// The last steps of loading a model, from files or from weights.

#ifndef GRUVE_REPOSITORY_PREPARE_H_
#define GRUVE_REPOSITORY_PREPARE_H_

#include <string_view>

#include "gruve/repository/model_table.h"

namespace gruve {

// Describes a model, and runs it once so that no request is the first to touch its weights.
absl::StatusOr<LoadedModel> PrepareToServe(ServedModel served, std::string_view format);

// Logs a load, with the error of a reduced precision and any warnings.
void LogLoaded(const v1::ModelInfo& info);
void LogLoadedForStoredSessions(const ServedModel& served);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_PREPARE_H_
