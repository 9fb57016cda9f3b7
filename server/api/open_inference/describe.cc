#include "gruve/api/open_inference/describe.h"

#include <algorithm>
#include <vector>

#include "gruve/api/open_inference/tensors.h"
#include "gruve/repository/triton_settings.h"

namespace gruve::open_inference {
namespace {

constexpr char kPlatform[] = "gruve";

struct ListedTensor {
  const Port* port;
  // This includes the batch axis.
  Shape shape;
};

struct Listing {
  std::vector<ListedTensor> inputs;
  std::vector<ListedTensor> outputs;
  int max_batch_size = 0;
};

// Takes the sizes of the model's free axes from config.pbtxt, if that has them.
ListedTensor ListTensor(const Port& port, const std::map<std::string, Shape>& configured) {
  const auto found = configured.find(port.name);
  const Shape given = found != configured.end() ? found->second : Shape();
  // The protocol cannot say that a rank is unknown.
  if (!port.axes) return {&port, given.empty() ? Shape{Axis::kFree} : given};
  ListedTensor listed = {&port};
  for (const Axis& axis : *port.axes) {
    const bool is_given = axis.is_free() && given.size() == port.axes->size();
    listed.shape.push_back(is_given ? given[listed.shape.size()] : axis.size);
  }
  return listed;
}

Listing ListingOf(const ServedModel& served, bool as_sequence) {
  const Model& model = *served.model;
  const TritonSettings settings = served.triton != nullptr ? *served.triton : TritonSettings();
  const bool has_windows = as_sequence && model.analysis().windows;
  Listing listing;
  for (int index = 0; index < std::ssize(model.inputs()); ++index) {
    const Port& port = model.inputs()[index];
    // perf_analyzer fills every listed input with random bytes. So an optional input that has no
    // neutral value, such as `lengths`, is accepted but not listed.
    if (port.if_omitted == Port::IfOmitted::kAbsent || settings.IsControl(port.name)) continue;
    if (as_sequence && model.analysis().IsStateInput(index)) continue;
    Shape& shape = listing.inputs.emplace_back(ListTensor(port, settings.inputs)).shape;
    const int time_axis = model.analysis().input_axes[index];
    if (has_windows && time_axis != kNoTimeAxis) shape[time_axis] = Axis::kFree;
  }
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    const Port& port = model.outputs()[index];
    const bool by_default = !as_sequence || model.analysis().IsStepOutput(index);
    if (settings.outputs.empty() ? by_default : settings.outputs.contains(port.name)) {
      Shape& shape = listing.outputs.emplace_back(ListTensor(port, settings.outputs)).shape;
      if (has_windows) shape.insert(shape.begin(), Axis::kFree);
    }
  }
  const auto has_batch = [](const ListedTensor& tensor) {
    return !tensor.shape.empty() && tensor.shape[0] == Axis::kFree;
  };
  // A file that is fixed at a batch of 1 is described with whole shapes.
  if (!has_windows && std::ranges::all_of(listing.inputs, has_batch) &&
      std::ranges::all_of(listing.outputs, has_batch)) {
    listing.max_batch_size = settings.max_batch_size;
  }
  return listing;
}

void FillTensorMetadata(const ListedTensor& tensor,
                        inference::ModelMetadataResponse::TensorMetadata& entry) {
  entry.set_name(tensor.port->name);
  entry.set_datatype(DatatypeName(tensor.port->type));
  entry.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
}

template <typename Entry>
void FillTensorConfig(const ListedTensor& tensor, int max_batch_size, Entry& entry) {
  entry.set_name(tensor.port->name);
  entry.set_data_type(ConfigDatatype(tensor.port->type));
  entry.mutable_dims()->Assign(tensor.shape.begin() + (max_batch_size > 0 ? 1 : 0),
                               tensor.shape.end());
}

void FillDuration(int64_t count, int64_t nanoseconds, inference::StatisticDuration& duration) {
  duration.set_count(count);
  duration.set_ns(nanoseconds);
}

}  // namespace

inference::ModelMetadataResponse MetadataOf(const ServedModel& served, bool as_sequence) {
  const Listing listing = ListingOf(served, as_sequence);
  inference::ModelMetadataResponse metadata;
  metadata.set_platform(kPlatform);
  for (const ListedTensor& input : listing.inputs)
    FillTensorMetadata(input, *metadata.add_inputs());
  for (const ListedTensor& output : listing.outputs) {
    FillTensorMetadata(output, *metadata.add_outputs());
  }
  return metadata;
}

inference::ModelConfig ConfigOf(const ServedModel& served, bool as_sequence,
                                std::chrono::nanoseconds idle_timeout) {
  const Listing listing = ListingOf(served, as_sequence);
  inference::ModelConfig config;
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  config.set_max_batch_size(listing.max_batch_size);
  for (const ListedTensor& tensor : listing.inputs) {
    inference::ModelInput& input = *config.add_input();
    FillTensorConfig(tensor, listing.max_batch_size, input);
    input.set_optional(tensor.port->if_omitted != Port::IfOmitted::kRefuse);
  }
  for (const ListedTensor& tensor : listing.outputs) {
    FillTensorConfig(tensor, listing.max_batch_size, *config.add_output());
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
  // Errors are read first, since both counters can rise in between.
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
