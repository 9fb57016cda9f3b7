#ifndef GRUVE_BASE_OUT_OF_MEMORY_H_
#define GRUVE_BASE_OUT_OF_MEMORY_H_

#include <new>

#include "absl/status/status.h"

namespace gruve {

// Calls `allocate`, whose need a request decides, and turns std::bad_alloc into RESOURCE_EXHAUSTED.
template <typename Allocate>
absl::Status RefuseIfOutOfMemory(const Allocate& allocate) {
  try {
    allocate();
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("there is not enough memory for the request");
  }
}

}  // namespace gruve

#endif  // GRUVE_BASE_OUT_OF_MEMORY_H_
