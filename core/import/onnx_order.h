// Sorts the nodes of an ONNX graph. The standard requires each node to follow those that it reads,
// but ONNX Runtime does not, and the converters to float16 leave their Cast nodes at the end.

#ifndef GRUVE_IMPORT_ONNX_ORDER_H_
#define GRUVE_IMPORT_ONNX_ORDER_H_

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace gruve {

// Sorts `graph` and its subgraphs. A graph that is in order stays as it is, since the names of
// states depend on the order. The nodes of a cycle go last.
void SortNodes(onnx::GraphProto& graph);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_ORDER_H_
