// A model as the Open Inference Protocol describes it.

#ifndef GRUVE_API_OPEN_INFERENCE_DESCRIBE_H_
#define GRUVE_API_OPEN_INFERENCE_DESCRIBE_H_

#include <chrono>

#include "gruve/session/served_model.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

// The caller fills in the name and the version. `as_sequence` hides the state, as Triton hides a
// sequence model's implicit state.

inference::ModelMetadataResponse MetadataOf(const ServedModel& served, bool as_sequence);
inference::ModelConfig ConfigOf(const ServedModel& served, bool as_sequence,
                                std::chrono::nanoseconds idle_timeout);
inference::ModelStatistics StatisticsOf(const ModelCounters& counters);

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_DESCRIBE_H_
