// The benchmark's baseline, which calls oneDNN directly with no gruve code around it.

#ifndef GRUVE_BENCH_CORE_BARE_ONEDNN_H_
#define GRUVE_BENCH_CORE_BARE_ONEDNN_H_

#include <functional>
#include <string>

#include "gruve/gru/engine.h"

namespace gruve {

// Returns a function that only executes one reset-after primitive. The primitive is made for this
// exact shape, with its weights already reordered and its arguments bound. `pass` must be packed,
// have one row and outlive the result. Every bias must be defined.
absl::StatusOr<std::function<absl::Status()>> PrepareBareOneDnn(const GruCell& cell,
                                                                const GruWeights& weights,
                                                                const GruPass& pass);

// Returns text such as "2.6.3".
std::string OneDnnVersion();

}  // namespace gruve

#endif  // GRUVE_BENCH_CORE_BARE_ONEDNN_H_
