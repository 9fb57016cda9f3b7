// Inlines the local functions of an ONNX model, which PyTorch's exporters write for modules and for
// operators that ONNX lacks.

#ifndef GRUVE_IMPORT_ONNX_FUNCTIONS_H_
#define GRUVE_IMPORT_ONNX_FUNCTIONS_H_

#include "absl/status/status.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace gruve {

// Replaces each call of a function, in the graph and its subgraphs, with the function's nodes.
// `opset` is the model's. Fails if a function calls itself, or if the nodes and calls number over
// `max_nodes`.
absl::Status InlineFunctions(onnx::ModelProto& model, int opset, int max_nodes);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_FUNCTIONS_H_
