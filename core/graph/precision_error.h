#ifndef GRUVE_GRAPH_PRECISION_ERROR_H_
#define GRUVE_GRAPH_PRECISION_ERROR_H_

#include <optional>

#include "gruve/graph/model.h"

namespace gruve {

// As Model::precision_error() defines it. The two are one graph in different precisions.
std::optional<double> MeasurePrecisionError(const Model& model, const Model& exact);

}  // namespace gruve

#endif  // GRUVE_GRAPH_PRECISION_ERROR_H_
