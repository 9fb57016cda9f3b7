#include "examples.h"

#include "../targets.h"
#include "google/protobuf/text_format.h"
#include "gruve/api/open_inference/tensors.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"
#include "service.h"

namespace gruve {
namespace {

// `text` is the message in protobuf's text format. `more` is merged into it.
ScriptedRequest Example(std::string_view method, const std::string& text,
                        const std::string& more = "") {
  const FuzzedService& service = FuzzedService::Get();
  ScriptedRequest request{service.IndexOf(method)};
  const auto message = NewMessage(service.MethodOf(request).descriptor->input_type());
  Require(google::protobuf::TextFormat::ParseFromString(text, message.get()), "an example parses");
  request.message = message->SerializeAsString() + more;
  return request;
}

struct ExampleTensors {
  NamedTensors inputs;
  NamedTensors state;
  std::string last_output;
};

ExampleTensors TensorsFor(const std::string& name, FuzzRandom& random) {
  const auto served = Must(FuzzedService::Get().models().Find(name));
  const Model& model = *served->model;
  ExampleTensors tensors = {.inputs = Must(model.RandomInputs(1 + random() % 3, random())),
                            .last_output = model.outputs().back().name};
  if (model.streamer() != nullptr) {
    const StateFormat& format = *model.streamer()->default_format();
    tensors.state = format.Views(format.initial());
  }
  return tensors;
}

// The bytes of a `Request` that has only these tensors.
template <typename Request>
std::string WithTensors(TensorMessages* (Request::*field)(), const NamedTensors& tensors) {
  Request request;
  Require(TensorsToProto(tensors, *(request.*field)()).ok(), "an example's tensors can be sent");
  return request.SerializeAsString();
}

NamedTensors AsTwoRows(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = tensor.View(tensor.dims().By(2, 0));
  return tensors;
}

std::string WithInputs(const NamedTensors& tensors, bool typed) {
  inference::ModelInferRequest request;
  for (const auto& [name, tensor] : tensors) {
    auto& input = *request.add_inputs();
    input.set_name(name);
    input.set_datatype(open_inference::DatatypeName(tensor.type()));
    for (const int64_t size : tensor.shape()) input.add_shape(size);
    if (!typed) {
      request.add_raw_input_contents(std::string(tensor.bytes()));
    } else if (tensor.type() == DataType::kFloat32) {
      for (float value : tensor.values<float>()) input.mutable_contents()->add_fp32_contents(value);
    } else {
      for (auto value : tensor.values<int64_t>())
        input.mutable_contents()->add_int64_contents(value);
    }
  }
  return request.SerializeAsString();
}

NamedTensors SixMatrices() {
  NamedTensors weights;
  for (const char* name : {"W_ir", "W_hr", "W_iz", "W_hz", "W_in", "W_hn"}) {
    weights.push_back({absl::StrCat(name, "_l0"), Must(Ones({2, 2}))});
  }
  return weights;
}

}  // namespace

Script NativeExample(const std::string& model, FuzzRandom& random) {
  const ExampleTensors tensors = TensorsFor(model, random);
  const std::string of = "model: '" + model + "' ";
  const std::string both = of + "ids: ['1', '2'] ";
  const std::string rows = WithTensors(&v1::StepRequest::mutable_inputs, AsTwoRows(tensors.inputs));
  const ScriptedRequest step = Example(
      "Step", both + "generations: [0, 0] positions: [0, 0] accepts_frame_counts: true", rows);
  v1::StreamRequest streamed;
  streamed.mutable_step()->ParseFromString(step.message);

  Script script = {
      random() % 2 == 0
          ? Example("OpenSessions", both,
                    WithTensors(&v1::OpenSessionsRequest::mutable_state, tensors.state))
          : Example("Stream", "open { close_with_stream: true " + both + "}"),
      step};
  const Script endings[] = {
      {Example("Stream", "tag: 1", streamed.SerializeAsString())},
      {Example("Infer", of + "return_final_states: true",
               WithTensors(&v1::InferRequest::mutable_inputs, tensors.inputs))},
      {Example(
           "Step",
           both + "generations: [0, 0] positions: [0, 0] accepts_frame_counts: true finish: true"),
       step},
      {Example("AttachOrOpenSession", of + "id: '3'"),
       Example("Forecast", of + "id: '1' frames: 3",
               WithTensors(&v1::ForecastRequest::mutable_inputs, tensors.inputs))},
      {Example("GetSession", of + "id: '1' return_state: true"), Example("ListSessions", of)},
      {Example("SetSessionState", of + "id: '1'",
               WithTensors(&v1::SetSessionStateRequest::mutable_state, tensors.state)),
       step},
      {Example("ResetSession", of + "id: '2'"), Example("ForkSession", of + "id: '1' new_id: '3'")},
      {Example("ExportSessions", both), Example("CloseSessions", both),
       Example("ImportSessions", "records: ''"), step},
      {Example("CheckpointSessions", both), Example("Check", ""), Example("Watch", "")},
      {Example("DescribeModel", of), Example("ListModels", "")},
  };
  // Seldom, since the models must then be loaded again.
  const Script reload = {
      Example("UnloadModel", of),
      Example("LoadModel", of, WithTensors(&v1::LoadModelRequest::mutable_weights, SixMatrices())),
      step};
  const Script& ending = random() % 64 == 0 ? reload : AnyOf(endings, random);
  script.insert(script.end(), ending.begin(), ending.end());
  return script;
}

Script OpenInferenceExample(const std::string& model, FuzzRandom& random) {
  const ExampleTensors tensors = TensorsFor(model, random);
  const std::string suffix = random() % 2 == 0 ? "/sequence" : "";
  const std::string of = "model_name: '" + model + "' ";
  const std::string named = "name: '" + model + suffix + "' version: '1'";
  const auto flag = [](const std::string& name) {
    return "parameters { key: '" + name + "' value { bool_param: true } } ";
  };
  const std::string in_sequence =
      "model_name: '" + model + suffix + "' parameters { key: 'sequence_id' value { " +
      (random() % 2 == 0 ? "int64_param: 1" : "string_param: '2'") + " } } ";
  const std::string asked = "id: 'r' outputs { name: '" + tensors.last_output + "' } ";

  const char* infer = random() % 2 == 0 ? "ModelInfer" : "ModelStreamInfer";
  const bool typed = random() % 2 == 0;
  const std::string inputs = WithInputs(tensors.inputs, typed);
  const std::string state = model == "six" ? WithInputs(tensors.state, typed) : "";
  Script script = {Example(infer, in_sequence + flag("sequence_start"), inputs + state),
                   Example(infer, in_sequence + asked, inputs)};
  const Script endings[] = {
      {Example(infer, in_sequence + flag("sequence_end"), inputs), script[0]},
      {Example(infer, of + asked + flag("priority"), inputs + state), Example(infer, of, inputs)},
      {Example("ModelMetadata", named), Example("ModelConfig", named)},
      {Example("ModelReady", named), Example("ModelStatistics", named)},
      {Example("RepositoryIndex", ""), Example("ServerReady", ""), Example("ServerMetadata", "")},
  };
  const Script reload = {Example("RepositoryModelUnload", of), Example("RepositoryModelLoad", of),
                         script[1]};
  const Script& ending = random() % 64 == 0 ? reload : AnyOf(endings, random);
  script.insert(script.end(), ending.begin(), ending.end());
  return script;
}

}  // namespace gruve
