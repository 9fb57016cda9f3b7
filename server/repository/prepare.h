// The last steps of loading a model, from files or from weights.

#ifndef GRUVE_REPOSITORY_PREPARE_H_
#define GRUVE_REPOSITORY_PREPARE_H_

#include <string_view>

#include "gruve/repository/model_table.h"

namespace gruve {

// Builds the model's ModelInfo, and runs the model once as a warm-up.
absl::StatusOr<LoadedModel> PrepareToServe(ServedModel served, std::string_view format,
                                           std::shared_ptr<const Model> other_form = nullptr);

// Logs a load, with the error of a reduced precision and any warnings.
void LogLoaded(const v1::ModelInfo& info);
void LogLoadedForStoredSessions(const ServedModel& served);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_PREPARE_H_
