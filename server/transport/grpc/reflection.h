// gRPC's reflection service, as an ordinary method, so that its callers are checked like any other.

#ifndef GRUVE_TRANSPORT_GRPC_REFLECTION_H_
#define GRUVE_TRANSPORT_GRPC_REFLECTION_H_

#include <vector>

#include "gruve/api/common/call.h"

namespace gruve {

// Adds grpc.reflection.v1alpha, which describes the services of `methods`, and itself.
void AddReflection(std::vector<Method>& methods);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_REFLECTION_H_
