#include "gruve/api/open_inference/methods.h"

#include "inference/inference.pb.h"

namespace gruve {
namespace open_inference {
namespace {

// Returns a method that ignores its request, and so does not parse it.
Method UnparsedMethod(const std::string& name, const std::function<void(Call&)>& answer) {
  return {ServiceMethod(name), [answer](Call& call, Worker& /*worker*/) { answer(call); }};
}

void AddRefusal(const std::string& name, const char* why, std::vector<Method>& methods) {
  const absl::Status refusal = Unsupported(name, " is not supported: ", why);
  methods.push_back(UnparsedMethod(name, [refusal](Call& call) { call.Fail(refusal); }));
}

void AnswerLive(Call& call) {
  inference::ServerLiveResponse response;
  response.set_live(true);
  call.Reply(response);
}

void AnswerReady(Call& call) {
  inference::ServerReadyResponse response;
  response.set_ready(call.server_is_ready());
  call.Reply(response);
}

void AnswerServerMetadata(Call& call) {
  inference::ServerMetadataResponse response;
  response.set_name("gruve");
  response.set_version(GRUVE_VERSION);
  for (const char* extension : {"sequence", "model_configuration", "statistics", "model_repository",
                                "binary_tensor_data"}) {
    response.add_extensions(extension);
  }
  call.Reply(response);
}

void AddServerMethods(std::vector<Method>& methods) {
  methods.push_back(WithRole(RequiredRole::kAnyone, UnparsedMethod("ServerLive", AnswerLive)));
  methods.push_back(WithRole(RequiredRole::kAnyone, UnparsedMethod("ServerReady", AnswerReady)));
  methods.push_back(UnparsedMethod("ServerMetadata", AnswerServerMetadata));
  for (const char* memory : {"SystemSharedMemory", "CudaSharedMemory"}) {
    for (const char* action : {"Status", "Register", "Unregister"}) {
      AddRefusal(absl::StrCat(memory, action),
                 "gruve uses no shared memory, so send tensors in the messages", methods);
    }
  }
  AddRefusal("TraceSetting", "gruve records no traces", methods);
  AddRefusal("LogSettings", "the server's flags set its logging", methods);
}

}  // namespace

const google::protobuf::MethodDescriptor* ServiceMethod(const std::string& name) {
  return inference::Refused::descriptor()->file()->service(0)->FindMethodByName(name);
}

}  // namespace open_inference

void AddOpenInferenceMethods(const Backend& backend, std::vector<Method>& methods) {
  open_inference::AddServerMethods(methods);
  open_inference::AddModelMethods(backend, methods);
  open_inference::AddInferMethods(backend, methods);
}

}  // namespace gruve
