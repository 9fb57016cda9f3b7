#ifndef GRUVE_GRAPH_PRECISION_ERROR_H_
#define GRUVE_GRAPH_PRECISION_ERROR_H_

#include <optional>

#include "gruve/graph/model.h"

namespace gruve {

// Returns Model::precision_error() for `model`. `exact` is the same graph in float32.
std::optional<double> MeasurePrecisionError(const Model& model, const Model& exact);

}  // namespace gruve

#endif  // GRUVE_GRAPH_PRECISION_ERROR_H_
