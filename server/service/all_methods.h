#ifndef GRUVE_SERVICE_ALL_METHODS_H_
#define GRUVE_SERVICE_ALL_METHODS_H_

#include <vector>

#include "gruve/repository/repository.h"
#include "gruve/rpc/call.h"

namespace gruve {

// Every method that the server has, in both protocols. The arguments must outlive them.
std::vector<Method> AllMethods(Repository& models);

}  // namespace gruve

#endif  // GRUVE_SERVICE_ALL_METHODS_H_
