#include "gruve/api/open_inference/infer_call.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "gruve/api/common/handlers.h"
#include "gruve/api/open_inference/tensors.h"
#include "gruve/base/out_of_memory.h"

namespace gruve::open_inference {
namespace {

void ReplyOnStream(inference::ModelStreamInferResponse& envelope, Call& call) {
  // Triton's clients wait for this parameter, since some of its models answer a request many times.
  auto& parameters = *envelope.mutable_infer_response()->mutable_parameters();
  parameters["triton_final_response"].set_bool_param(true);
  call.Reply(envelope);
}

}  // namespace

absl::Status InferCall::Read() {
  absl::Status status = call_.Parse(request_);
  is_parsed_ = status.ok();
  if (absl::IsResourceExhausted(status)) {
    // The request has too many fields. Parse it without its tensors, to find out its sequence.
    call_.DropLongFields();
    is_parsed_ = call_.Parse(request_).ok();
  }
  if (status.ok()) status = CheckRequest();
  if (is_parsed_ && !status.ok()) IdentifySequence();
  return status;
}

void InferCall::IdentifySequence() {
  name_ = *ModelName::Parse(request_.model_name(), "");
  const auto& parameters = request_.parameters();
  inference::ModelInferRequest only_id;
  if (const auto id = parameters.find("sequence_id"); id != parameters.end()) {
    only_id.mutable_parameters()->insert(*id);
  }
  sequence_ = ReadParameters(only_id).value_or(SequenceParameters());
  // A flag of the wrong type may have been meant as a start.
  const auto start = parameters.find("sequence_start");
  sequence_.start =
      start != parameters.end() && (start->second.bool_param() || !start->second.has_bool_param());
}

uint64_t InferCall::Fingerprint() const {
  uint64_t hash = absl::HashOf(request_.id(), sequence_.start, sequence_.end, sequence_.position);
  for (int index = 0; index < request_.inputs_size(); ++index) {
    const auto& input = request_.inputs(index);
    const std::string typed = input.contents().SerializeAsString();
    const bool is_raw = index < request_.raw_input_contents_size();
    // A sum does not depend on the order of the inputs.
    hash += absl::HashOf(input.name(), input.datatype(), absl::MakeConstSpan(input.shape()),
                         is_raw ? request_.raw_input_contents(index) : typed);
  }
  return hash;
}

absl::Status InferCall::CheckRequest() {
  constexpr size_t kMaxIdBytes = 4096;
  if (request_.id().size() > kMaxIdBytes) {
    return Invalid("the request's id has ", request_.id().size(), " bytes, above the limit of ",
                   kMaxIdBytes);
  }
  if (!request_.id().empty()) response_.set_id(request_.id());
  if (std::max(request_.inputs_size(), request_.outputs_size()) > Model::kMaxPorts) {
    return Invalid("the request names more than the limit of ", Model::kMaxPorts,
                   " inputs or outputs");
  }
  GRUVE_ASSIGN_OR_RETURN(name_, ModelName::Parse(request_.model_name(), request_.model_version()));
  GRUVE_ASSIGN_OR_RETURN(sequence_, ReadParameters(request_));
  if (name_.as_sequence && sequence_.id.empty()) {
    return Invalid("a request to ", Quoted(request_.model_name()),
                   " needs a sequence_id other than 0 or empty; send a whole sequence to ",
                   Quoted(name_.model));
  }
  GRUVE_ASSIGN_OR_RETURN(inputs_, BorrowInputs(request_));
  return PlaceRequestedOutputs();
}

// Outputs come in the order in which they were asked for, whatever order they are made in.
absl::Status InferCall::PlaceRequestedOutputs() {
  for (int place = 0; place < request_.outputs_size(); ++place) {
    const std::string& output = request_.outputs(place).name();
    if (OutputIndexOf(output) != place)
      return Invalid("output ", Quoted(output), " is asked for twice");
    response_.add_outputs();
    response_.add_raw_output_contents();
  }
  return absl::OkStatus();
}

int InferCall::OutputIndexOf(const std::string& output) const {
  for (int place = 0; place < request_.outputs_size(); ++place) {
    if (request_.outputs(place).name() == output) return place;
  }
  return -1;
}

absl::Status InferCall::CheckOutputs(const Model& model) const {
  for (const auto& requested : request_.outputs()) {
    if (std::ranges::count(model.outputs(), requested.name(), &Port::name) > 0) continue;
    std::string names;
    for (const Port& port : model.outputs()) {
      absl::StrAppend(&names, names.empty() ? "" : ", ", Quoted(port.name));
    }
    return Invalid("there is no output ", Quoted(requested.name()), "; the outputs are ", names);
  }
  return absl::OkStatus();
}

std::string& InferCall::DescribeOutput(const std::string& output, DataType type,
                                       const Shape& shape) {
  const int place = OutputIndexOf(output);
  auto& entry = place < 0 ? *response_.add_outputs() : *response_.mutable_outputs(place);
  entry.set_name(output);
  entry.set_datatype(DatatypeName(type));
  entry.mutable_shape()->Assign(shape.begin(), shape.end());
  return place < 0 ? *response_.add_raw_output_contents()
                   : *response_.mutable_raw_output_contents(place);
}

absl::Status InferCall::Reserve(const std::string& output, int64_t bytes) {
  return ReserveOutput(output, bytes, reply_bytes_, call_);
}

absl::StatusOr<Tensor> InferCall::AddOutput(const std::string& output, DataType type,
                                            const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  std::string& bytes = DescribeOutput(output, type, shape);
  GRUVE_RETURN_IF_ERROR(
      RefuseIfOutOfMemory([&] { bytes.assign(dims.element_count() * ElementBytes(type), '\0'); }));
  return Tensor::Borrow(type, dims, bytes.data());
}

void InferCall::CopyOutput(const std::string& output, const Tensor& tensor) {
  DescribeOutput(output, tensor.type(), tensor.shape()) = tensor.bytes();
}

void InferCall::WithdrawOutput(const std::string& output) {
  for (auto& entry : *response_.mutable_outputs()) {
    if (entry.name() == output) entry.clear_datatype();
  }
}

void InferCall::Succeed(int64_t version) {
  // Drops the requested outputs that were never made, as for a step without frames.
  for (int place = response_.outputs_size() - 1; place >= 0; --place) {
    if (!response_.outputs(place).datatype().empty()) continue;
    response_.mutable_outputs()->DeleteSubrange(place, 1);
    response_.mutable_raw_output_contents()->DeleteSubrange(place, 1);
  }
  response_.set_model_name(request_.model_name());
  response_.set_model_version(absl::StrCat(version));
  if (on_end_) on_end_(*this, absl::OkStatus());
  if (route_ == Route::kUnary) return call_.Reply(response_);
  ReplyOnStream(envelope_, call_);
}

void InferCall::Fail(const absl::Status& status) {
  if (on_end_) return on_end_(*this, status);
  error_reply().Send(status);
}

ErrorReply InferCall::error_reply() const { return {call_, route_, response_.id()}; }

void ErrorReply::Send(const absl::Status& status) const {
  if (route != InferCall::Route::kStream) return call.Fail(status);
  inference::ModelStreamInferResponse envelope;
  envelope.mutable_infer_response()->set_id(request_id);
  // Clients treat an empty error message as success.
  envelope.set_error_message(status.message().empty() ? absl::StatusCodeToString(status.code())
                                                      : std::string(status.message()));
  call.CountAs(status.code());
  ReplyOnStream(envelope, call);
}

}  // namespace gruve::open_inference
