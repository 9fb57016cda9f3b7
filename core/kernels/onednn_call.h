// The one way in which gruve calls oneDNN.

#ifndef GRUVE_KERNELS_ONEDNN_CALL_H_
#define GRUVE_KERNELS_ONEDNN_CALL_H_

#include <omp.h>

#include "absl/status/status.h"
#include "gruve/tensor/status.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace gruve {

// Runs `body`, and turns a dnnl::error into a status. Limits OpenMP to one thread meanwhile, since
// the caller is already one worker of many.
template <typename Body>
absl::Status CallOneDnn(const Body& body) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  absl::Status status;
  try {
    body();
  } catch (const dnnl::error& error) {
    status = error.status == dnnl_out_of_memory
                 ? TooLarge("oneDNN is out of memory: ", error.what())
                 : absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
  omp_set_num_threads(threads);
  return status;
}

}  // namespace gruve

#endif  // GRUVE_KERNELS_ONEDNN_CALL_H_
