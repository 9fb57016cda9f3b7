// The Open Inference Protocol (KServe v2) with Triton's extensions, on the same models, scheduler
// and sessions as the native API.

#ifndef GRUVE_API_OPEN_INFERENCE_METHODS_H_
#define GRUVE_API_OPEN_INFERENCE_METHODS_H_

#include <string>
#include <vector>

#include "gruve/api/common/handlers.h"

namespace gruve {

void AddOpenInferenceMethods(const Backend& backend, std::vector<Method>& methods);

namespace open_inference {

// The rest is shared among the files of this folder.

void AddModelMethods(const Backend& backend, std::vector<Method>& methods);
void AddInferMethods(const Backend& backend, std::vector<Method>& methods);

// Returns the descriptor of a method of inference.GRPCInferenceService.
const google::protobuf::MethodDescriptor* ServiceMethod(const std::string& name);

}  // namespace open_inference
}  // namespace gruve

#endif  // GRUVE_API_OPEN_INFERENCE_METHODS_H_
