// The Open Inference Protocol (KServe v2) with Triton's extensions, on the same models, scheduler
// and sessions as the native API.

#ifndef GRUVE_OPEN_INFERENCE_METHODS_H_
#define GRUVE_OPEN_INFERENCE_METHODS_H_

#include <string>
#include <vector>

#include "gruve/repository/repository.h"
#include "gruve/rpc/call.h"

namespace gruve {

// `models` must outlive the methods.
void AddOpenInferenceMethods(Repository& models, std::vector<Method>& methods);

namespace open_inference {

// Its parts.
void AddServerMethods(std::vector<Method>& methods);
void AddModelMethods(const Repository& models, std::vector<Method>& methods);
void AddRepositoryMethods(Repository& models, std::vector<Method>& methods);
void AddInferMethods(const Repository& models, std::vector<Method>& methods);

// A method of inference.GRPCInferenceService.
const google::protobuf::MethodDescriptor* ServiceMethod(const std::string& name);

}  // namespace open_inference
}  // namespace gruve

#endif  // GRUVE_OPEN_INFERENCE_METHODS_H_
