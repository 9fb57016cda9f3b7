// The benchmark's baseline, which calls oneDNN directly with no gruve code around it.

#ifndef GRUVE_BENCH_CORE_BARE_ONEDNN_H_
#define GRUVE_BENCH_CORE_BARE_ONEDNN_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/recurrent/cell_definition.h"
#include "gruve/recurrent/layer.h"

namespace gruve {

// Returns a function that only executes one primitive. The primitive is made for this
// exact shape, with its weights already reordered and its arguments bound. `pass` must be packed,
// have one row and every state, and its memory must outlive the result.
absl::StatusOr<std::function<absl::Status()>> PrepareBareOneDnn(const CellDefinition& cell,
                                                                const RecurrentPass& pass);

// Returns text such as "2.6.3".
std::string OneDnnVersion();

}  // namespace gruve

#endif  // GRUVE_BENCH_CORE_BARE_ONEDNN_H_
