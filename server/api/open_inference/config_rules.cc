#include "gruve/api/open_inference/config_rules.h"

#include <algorithm>
#include <limits>

#include "absl/strings/numbers.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve::open_inference {
namespace {

absl::StatusOr<Tensor> SequenceIdFor(const Port& port, const std::string& id) {
  const int64_t max_id = port.type == DataType::kInt32 ? std::numeric_limits<int32_t>::max()
                                                       : std::numeric_limits<int64_t>::max();
  int64_t number = 0;
  if (!absl::SimpleAtoi(id, &number) || number < 1 || number > max_id) {
    return Invalid("sequence_id is ", Quoted(id), ", but control input ", Quoted(port.name),
                   " takes a number from 1 to ", max_id);
  }
  return CreateInts({}, {number});
}

}  // namespace

absl::Status CheckRequestedOutputs(const ServedModel& served, const InferCall& infer) {
  GRUVE_RETURN_IF_ERROR(infer.CheckOutputs(*served.model));
  if (served.triton == nullptr) return absl::OkStatus();
  for (const Port& port : served.model->outputs()) {
    if (infer.NamesOutput(port.name) && served.triton->HidesOutput(port.name)) {
      return Invalid("output ", Quoted(port.name), " is not among the outputs in config.pbtxt");
    }
  }
  return absl::OkStatus();
}

bool WantsOutput(const ServedModel& served, const InferCall& infer, const std::string& output,
                 bool by_default) {
  if (!infer.wants_all_outputs()) return infer.NamesOutput(output);
  if (served.triton == nullptr || served.triton->outputs.empty()) return by_default;
  return served.triton->outputs.contains(output);
}

absl::Status CheckSendsNoControl(const ServedModel& served, const NamedTensors& inputs) {
  if (served.triton == nullptr) return absl::OkStatus();
  for (const NamedTensor& input : inputs) {
    if (!served.triton->IsControl(input.name)) continue;
    return Invalid("input ", Quoted(input.name),
                   " is a control_input in config.pbtxt, which the server fills in: leave it out");
  }
  return absl::OkStatus();
}

absl::Status AddControlInputs(const ServedModel& served, const SequenceParameters& sequence,
                              NamedTensors& inputs) {
  using Kind = TritonSettings::Control::Kind;
  if (served.triton == nullptr) return absl::OkStatus();
  // An input without elements can claim any batch size. It is refused later.
  const bool has_batch =
      !inputs.empty() && inputs[0].tensor.rank() > 1 && inputs[0].tensor.element_count() > 0;
  const int64_t batch = has_batch ? inputs[0].tensor.size(1) : 1;
  for (const TritonSettings::Control& control : served.triton->controls) {
    if (control.kind != Kind::kEnd && control.kind != Kind::kSequenceId) continue;
    const Port& port = *std::ranges::find(served.model->inputs(), control.input, &Port::name);
    GRUVE_ASSIGN_OR_RETURN(const Tensor value, control.kind == Kind::kEnd
                                                   ? control.false_true.At(sequence.end ? 1 : 0)
                                                   : SequenceIdFor(port, sequence.id));
    Shape shape = ShapeWithFreeSize(port, batch);
    shape.insert(shape.begin(), 1);
    GRUVE_ASSIGN_OR_RETURN(Tensor filled, Tensor::Allocate(port.type, shape));
    GRUVE_RETURN_IF_ERROR(Copy(value, filled));
    inputs.push_back({port.name, std::move(filled)});
  }
  return absl::OkStatus();
}

}  // namespace gruve::open_inference
