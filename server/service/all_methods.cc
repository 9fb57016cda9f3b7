#include "gruve/service/all_methods.h"

#include "gruve/open_inference/methods.h"
#include "gruve/server/handlers.h"

namespace gruve {

std::vector<Method> AllMethods(Repository& models) {
  std::vector<Method> methods;
  AddModelMethods(models, methods);
  AddInferMethods(models, methods);
  AddSessionMethods(models, methods);
  AddStepMethods(models, methods);
  AddHealthMethods(methods);
  AddOpenInferenceMethods(models, methods);
  return methods;
}

}  // namespace gruve
