// A model as the Open Inference Protocol describes it.

#ifndef GRUVE_OPEN_INFERENCE_DESCRIBE_H_
#define GRUVE_OPEN_INFERENCE_DESCRIBE_H_

#include <chrono>

#include "gruve/session/served_model.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

// These leave names and versions to the caller. `as_sequence` hides the state, as Triton hides a
// sequence model's implicit state.

inference::ModelMetadataResponse MetadataOf(const ServedModel& served, bool as_sequence);
inference::ModelConfig ConfigOf(const ServedModel& served, bool as_sequence,
                                std::chrono::nanoseconds idle_timeout);
inference::ModelStatistics StatisticsOf(const ModelCounters& counters);

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_DESCRIBE_H_
