#ifndef GRUVE_RPC_REFLECTION_H_
#define GRUVE_RPC_REFLECTION_H_

#include <vector>

#include "gruve/rpc/call.h"

namespace gruve {

// Adds grpc.reflection.v1alpha, which describes the services of `methods`, and itself.
void AddReflection(std::vector<Method>& methods);

}  // namespace gruve

#endif  // GRUVE_RPC_REFLECTION_H_
