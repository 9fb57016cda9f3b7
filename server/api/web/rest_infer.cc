#include "gruve/api/web/rest_infer.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "gruve/api/open_inference/tensors.h"
#include "gruve/api/web/json_tensors.h"
#include "gruve/json/message_json.h"
#include "gruve/tensor/status.h"

namespace gruve::web {
namespace {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;
using InputMessage = inference::ModelInferRequest::InferInputTensor;

// Some clients write null for what they leave out.
const Json* FindMember(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

absl::Status WrongMemberError(const char* key, const Json* value, const char* expected) {
  return Invalid("\"", key, "\" is ", value != nullptr ? value->type_name() : "missing",
                 ", expected ", expected);
}

absl::StatusOr<std::string> TextMember(const Json& object, const char* key) {
  const Json* value = FindMember(object, key);
  if (value == nullptr || !value->is_string()) return WrongMemberError(key, value, "a string");
  return value->get<std::string>();
}

absl::StatusOr<const Json*> ListMember(const Json& object, const char* key) {
  const Json* value = FindMember(object, key);
  if (value == nullptr || !value->is_array()) return WrongMemberError(key, value, "a list");
  return value;
}

absl::Status ReadJsonParameters(const Json& owner, Parameters& parameters) {
  const Json* given = FindMember(owner, "parameters");
  if (given == nullptr) return absl::OkStatus();
  if (!given->is_object()) return WrongMemberError("parameters", given, "an object");
  for (const auto& member : given->items()) {
    const Json& value = member.value();
    inference::InferParameter& parameter = parameters[member.key()];
    if (value.is_boolean()) {
      parameter.set_bool_param(value);
    } else if (value.is_string()) {
      parameter.set_string_param(value.get<std::string>());
    } else if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) {
      parameter.set_uint64_param(value);
    } else if (value.is_number_integer()) {
      parameter.set_int64_param(value);
    } else if (value.is_number()) {
      parameter.set_double_param(value);
    } else {
      return Invalid("parameter ", Quoted(member.key()), " is ", value.type_name(),
                     ", expected a string, a number, true or false");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> FlagIn(const Parameters& parameters, const char* name, bool otherwise) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return otherwise;
  if (found->second.has_bool_param()) return found->second.bool_param();
  return Invalid("parameter \"", name, "\" has the wrong type, expected bool");
}

Shape WithoutOnes(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

absl::StatusOr<Tensor> ReadData(const JsonDocument& document, const Json& data,
                                const InputMessage& input) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type, open_inference::ParseDatatype(input.datatype()));
  GRUVE_ASSIGN_OR_RETURN(Tensor tensor, document.ToTensor(data, "data", type));
  const Shape shape(input.shape().begin(), input.shape().end());
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  if (tensor.element_count() != dims.element_count()) {
    return Invalid("it has ", tensor.element_count(), " elements, expected ", dims.element_count(),
                   " for shape ", ShapeToString(shape));
  }
  // Lists that are nested in another way suggest that the axes are in another order.
  const Shape nested = WithoutOnes(tensor.shape());
  if (nested.size() > 1 && tensor.element_count() > 0 && nested != WithoutOnes(shape)) {
    return Invalid("its lists are nested as ", ShapeToString(tensor.shape()), ", but its shape is ",
                   ShapeToString(shape));
  }
  return tensor;
}

// Takes the input's bytes from the front of `binary`, if they are not in the JSON.
absl::Status ReadInput(const JsonDocument& document, const Json& given, std::string_view& binary,
                       InputMessage& input, std::string& bytes) {
  GRUVE_ASSIGN_OR_RETURN(*input.mutable_datatype(), TextMember(given, "datatype"));
  GRUVE_ASSIGN_OR_RETURN(const Json* shape, ListMember(given, "shape"));
  for (const Json& size : *shape) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) {
      return Invalid("its shape must hold whole numbers from 0");
    }
    input.add_shape(size);
  }
  GRUVE_RETURN_IF_ERROR(ReadJsonParameters(given, *input.mutable_parameters()));
  const auto size = input.parameters().find("binary_data_size");
  const bool is_binary = size != input.parameters().end();
  if (const Json* data = FindMember(given, "data")) {
    if (is_binary) return Invalid(R"(it has both "data" and "binary_data_size", expected one)");
    GRUVE_ASSIGN_OR_RETURN(const Tensor tensor, ReadData(document, *data, input));
    bytes = tensor.bytes();
    return absl::OkStatus();
  }
  // ReadParameters refuses shared memory by name.
  if (input.parameters().contains("shared_memory_region")) return absl::OkStatus();
  if (!is_binary) return Invalid(R"(it has neither "data" nor "binary_data_size")");
  const int64_t count = size->second.has_int64_param() ? size->second.int64_param() : -1;
  if (count < 0 || count > std::ssize(binary)) {
    return Invalid("its binary_data_size must be a whole number, up to the ", binary.size(),
                   " bytes that are left after ", kJsonLengthHeader);
  }
  bytes = binary.substr(0, count);
  binary.remove_prefix(count);
  return absl::OkStatus();
}

absl::Status ReadInputs(const JsonDocument& document, std::string_view binary,
                        inference::ModelInferRequest& request) {
  GRUVE_ASSIGN_OR_RETURN(const Json* inputs, ListMember(document.root(), "inputs"));
  for (const Json& given : *inputs) {
    GRUVE_RETURN_IF_ERROR(
        CheckKeys(given, "an input", {"name", "shape", "datatype", "parameters", "data"}));
    InputMessage& input = *request.add_inputs();
    GRUVE_ASSIGN_OR_RETURN(*input.mutable_name(), TextMember(given, "name"));
    const absl::Status status =
        ReadInput(document, given, binary, input, *request.add_raw_input_contents());
    if (!status.ok()) return Within("input " + Quoted(input.name()), status);
  }
  if (binary.empty()) return absl::OkStatus();
  return Invalid("the body has ", binary.size(), " bytes after those that binary_data_size claims");
}

absl::StatusOr<BinaryOutputs> ReadOutputs(const Json& root, inference::ModelInferRequest& request) {
  BinaryOutputs binary;
  GRUVE_ASSIGN_OR_RETURN(binary.by_default,
                         FlagIn(request.parameters(), "binary_data_output", false));
  if (FindMember(root, "outputs") == nullptr) return binary;
  GRUVE_ASSIGN_OR_RETURN(const Json* outputs, ListMember(root, "outputs"));
  for (const Json& given : *outputs) {
    GRUVE_RETURN_IF_ERROR(CheckKeys(given, "an output", {"name", "parameters"}));
    auto& output = *request.add_outputs();
    GRUVE_ASSIGN_OR_RETURN(*output.mutable_name(), TextMember(given, "name"));
    GRUVE_RETURN_IF_ERROR(ReadJsonParameters(given, *output.mutable_parameters()));
    GRUVE_ASSIGN_OR_RETURN(binary.by_name[output.name()],
                           FlagIn(output.parameters(), "binary_data", binary.by_default));
  }
  return binary;
}

absl::StatusOr<size_t> JsonLengthOf(std::string_view body, std::string_view header) {
  if (header.empty()) return body.size();
  size_t length = 0;
  if (!absl::SimpleAtoi(Piece(header), &length) || length > body.size()) {
    return Invalid(kJsonLengthHeader, " is ", Quoted(header), ", expected at most the body's ",
                   body.size(), " bytes");
  }
  if (length > 0) return length;
  return Unsupported("a body of raw bytes without JSON is not supported");
}

}  // namespace

bool BinaryOutputs::Has(const std::string& output) const {
  const auto found = by_name.find(output);
  return found != by_name.end() ? found->second : by_default;
}

absl::StatusOr<BinaryOutputs> ParseInferBody(std::string_view body, Caller& caller,
                                             inference::ModelInferRequest& request) {
  GRUVE_ASSIGN_OR_RETURN(const size_t length, JsonLengthOf(body, caller.Header(kJsonLengthHeader)));
  const std::string_view text = body.substr(0, length);
  const std::string_view binary = body.substr(length);
  GRUVE_RETURN_IF_ERROR(
      caller.Reserve(JsonDocument::kMaxGrowth * std::ssize(text) + std::ssize(binary)));
  const auto is_data = [](int depth, const std::string& key) {
    return depth == 3 && key == "data";
  };
  GRUVE_ASSIGN_OR_RETURN(const JsonDocument document, JsonDocument::Parse(text, is_data));
  const Json& root = document.root();
  // KServe's client repeats the model's name and version here.
  GRUVE_RETURN_IF_ERROR(
      CheckKeys(root, "the request",
                {"inputs", "outputs", "parameters", "id", "model_name", "model_version"}));
  if (FindMember(root, "id") != nullptr) {
    GRUVE_ASSIGN_OR_RETURN(*request.mutable_id(), TextMember(root, "id"));
  }
  GRUVE_RETURN_IF_ERROR(ReadJsonParameters(root, *request.mutable_parameters()));
  GRUVE_RETURN_IF_ERROR(ReadInputs(document, binary, request));
  return ReadOutputs(root, request);
}

WebResponse InferResponseToWeb(const inference::ModelInferResponse& response,
                               const BinaryOutputs& binary) {
  WebResponse web;
  std::string& text = web.body;
  absl::StrAppend(&text, R"({"model_name":)", TextToJson(response.model_name()),
                  R"(,"model_version":)", TextToJson(response.model_version()));
  if (!response.id().empty()) absl::StrAppend(&text, R"(,"id":)", TextToJson(response.id()));
  text += R"(,"outputs":[)";
  std::vector<const std::string*> appended;
  for (int index = 0; index < response.outputs_size(); ++index) {
    const auto& output = response.outputs(index);
    const std::string& bytes = response.raw_output_contents(index);
    absl::StrAppend(&text, index > 0 ? "," : "", R"({"name":)", TextToJson(output.name()),
                    R"(,"datatype":")", output.datatype(), R"(","shape":[)",
                    absl::StrJoin(output.shape(), ","), "],");
    if (binary.Has(output.name())) {
      absl::StrAppend(&text, R"("parameters":{"binary_data_size":)", bytes.size(), "}}");
      appended.push_back(&bytes);
      continue;
    }
    const DataType type = *open_inference::ParseDatatype(output.datatype());
    text += R"("data":)";
    AppendJsonLists(
        Tensor::Borrow(type, Dims::Of(std::ssize(bytes) / ElementBytes(type)), bytes.data()), text);
    text += '}';
  }
  text += "]}\n";
  if (appended.empty()) return web;
  web.content_type = "application/octet-stream";
  web.headers["Inference-Header-Content-Length"] = std::to_string(text.size());
  for (const std::string* bytes : appended) text += *bytes;
  return web;
}

}  // namespace gruve::web
