// Tells an ONNX model's weights from its other constants, by what reads them.

#ifndef GRUVE_IMPORT_ONNX_WEIGHTS_H_
#define GRUVE_IMPORT_ONNX_WEIGHTS_H_

#include <set>
#include <string>

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace gruve {

// The names of the values, in `graph` and its subgraphs, that become a layer's matrix, kernel,
// scale or table. Biases and initial states are not among them.
std::set<std::string> FindOnnxWeights(const onnx::GraphProto& graph);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_WEIGHTS_H_
