#include "gruve/open_inference/describe.h"

#include <algorithm>
#include <vector>

#include "gruve/open_inference/tensors.h"

namespace gruve::open_inference {
namespace {

constexpr char kPlatform[] = "gruve";

// perf_analyzer fills every input that it is told of with random bytes. So `lengths` of bare
// weights, which has no neutral value, is taken but not listed.
std::vector<const Port*> ListedInputs(const Model& model, bool as_sequence) {
  std::vector<const Port*> ports;
  for (int index = 0; index < std::ssize(model.inputs()); ++index) {
    const Port& port = model.inputs()[index];
    if (port.if_omitted == Port::IfOmitted::kAbsent) continue;
    if (!as_sequence || !model.timing().IsStateInput(index)) ports.push_back(&port);
  }
  return ports;
}

std::vector<const Port*> ListedOutputs(const Model& model, bool as_sequence) {
  std::vector<const Port*> ports;
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    const Port& port = model.outputs()[index];
    if (!as_sequence || model.timing().IsStepOutput(index)) ports.push_back(&port);
  }
  return ports;
}

// The protocol cannot say that a rank is unknown.
void FillSizes(const Port& port, google::protobuf::RepeatedField<int64_t>& sizes) {
  for (const Axis& axis : port.axes.value_or(std::vector<Axis>(1))) sizes.Add(axis.size);
}

void FillTensorMetadata(const Port& port, inference::ModelMetadataResponse::TensorMetadata& entry) {
  entry.set_name(port.name);
  entry.set_datatype(DatatypeName(port.type));
  FillSizes(port, *entry.mutable_shape());
}

template <typename Entry>
void FillTensorConfig(const Port& port, Entry& entry) {
  entry.set_name(port.name);
  entry.set_data_type(ConfigDatatype(port.type));
  FillSizes(port, *entry.mutable_dims());
}

void FillDuration(int64_t count, int64_t nanoseconds, inference::StatisticDuration& duration) {
  duration.set_count(count);
  duration.set_ns(nanoseconds);
}

}  // namespace

inference::ModelMetadataResponse MetadataOf(const Model& model, bool as_sequence) {
  inference::ModelMetadataResponse metadata;
  metadata.set_platform(kPlatform);
  for (const Port* port : ListedInputs(model, as_sequence)) {
    FillTensorMetadata(*port, *metadata.add_inputs());
  }
  for (const Port* port : ListedOutputs(model, as_sequence)) {
    FillTensorMetadata(*port, *metadata.add_outputs());
  }
  return metadata;
}

inference::ModelConfig ConfigOf(const Model& model, bool as_sequence,
                                std::chrono::nanoseconds idle_timeout) {
  inference::ModelConfig config;
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  for (const Port* port : ListedInputs(model, as_sequence)) {
    inference::ModelInput& input = *config.add_input();
    FillTensorConfig(*port, input);
    input.set_optional(port->if_omitted != Port::IfOmitted::kRefuse);
  }
  for (const Port* port : ListedOutputs(model, as_sequence)) {
    FillTensorConfig(*port, *config.add_output());
  }
  if (as_sequence) {
    config.mutable_sequence_batching()->set_max_sequence_idle_microseconds(
        std::chrono::ceil<std::chrono::microseconds>(idle_timeout).count());
  }
  return config;
}

inference::ModelStatistics StatisticsOf(const ModelCounters& counters) {
  inference::ModelStatistics statistics;
  statistics.set_inference_count(counters.batch_rows.sum());
  statistics.set_execution_count(counters.batch_rows.count());
  inference::InferStatistics& times = *statistics.mutable_inference_stats();
  // Errors first, since both rise meanwhile.
  const int64_t errors = counters.errors.value();
  const int64_t successes = std::max<int64_t>(counters.requests.value() - errors, 0);
  const int64_t computed = counters.compute.count();
  FillDuration(successes, counters.queue.sum() + counters.compute.sum(), *times.mutable_success());
  FillDuration(errors, 0, *times.mutable_fail());
  FillDuration(counters.queue.count(), counters.queue.sum(), *times.mutable_queue());
  FillDuration(computed, 0, *times.mutable_compute_input());
  FillDuration(computed, counters.compute.sum(), *times.mutable_compute_infer());
  FillDuration(computed, 0, *times.mutable_compute_output());
  return statistics;
}

}  // namespace gruve::open_inference
