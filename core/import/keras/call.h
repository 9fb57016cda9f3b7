// Building a graph from Keras layers. As in Keras, a layer is called on symbolic tensors. Each call
// adds the layer's nodes to the graph.

#ifndef GRUVE_IMPORT_KERAS_CALL_H_
#define GRUVE_IMPORT_KERAS_CALL_H_

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gruve/graph/graph.h"
#include "gruve/import/keras/layer.h"

namespace gruve::keras {

// A symbolic tensor and its Keras mask. Only the rank is known here. The planner checks the sizes.
struct KerasTensor {
  ValueId value = kNoValue;
  int rank = 0;
  DataType type = DataType::kFloat32;
  // Bools over the first `mask_rank` axes, false where a frame is padding.
  ValueId mask = kNoValue;
  int mask_rank = 0;

  bool has_mask() const { return mask != kNoValue; }
  KerasTensor WithoutMask() const { return {value, rank, type}; }
  KerasTensor WithMaskOf(const KerasTensor& other) const {
    return {value, rank, type, other.mask, other.mask_rank};
  }
  KerasTensor With(ValueId other) const { return {other, rank, type, mask, mask_rank}; }
};

using KerasTensors = std::vector<KerasTensor>;

// The keyword arguments of a call, out of those that LayerKind::keywords lists.
struct Keywords {
  // The names of the bools that are true.
  std::set<std::string> flags;
  std::map<std::string, KerasTensor> tensors;
};

// The state that all the calls of one model share.
struct BuildContext {
  // Shared layers are counted at each use.
  static constexpr int kMaxCalls = 4096;

  Version version;
  Graph graph;
  int call_count = 0;
  bool has_stateful_layer = false;
  // Whether some layer's weights or output shape may depend on the declared number of frames.
  bool needs_declared_length = false;
  // Masks that the Keras release that saved the file may or may not propagate, each with the layer
  // that outputs it. The model is refused if an output depends on one.
  std::vector<std::pair<ValueId, const Layer*>> unknown_masks;
  // The tensors whose masks a layer has stripped, each as its value and its mask, with that layer.
  std::map<std::pair<ValueId, ValueId>, const Layer*> stripped_masks;

  // Counts one call against kMaxCalls.
  absl::Status CountCall();
};

// Calls `layer`. `arguments` are the positional ones of an operation. Errors name the layer.
absl::StatusOr<KerasTensors> CallLayer(BuildContext& build, const Layer& layer, KerasTensors inputs,
                                       const Json& arguments = {}, Keywords keywords = {});

// Removes the masks of `outputs` if the Keras release that saved the file propagates none past
// `layer`. CallLayer has already applied this to its result.
void EndMasksAfter(BuildContext& build, const Layer& layer, KerasTensors& outputs);

// One call of a layer. The layer's Build function reads `inputs`, adds nodes and fills `outputs`.
class Call {
 public:
  BuildContext& build;
  const Layer& layer;
  KerasTensors inputs;
  const Json& arguments;
  Keywords keywords;
  KerasTensors outputs;

  const Version& version() const { return build.version; }
  bool IsKeras3() const { return build.version.major >= 3; }

  // Returns the sole input, which must have from `min_rank` to `max_rank` axes.
  absl::StatusOr<KerasTensor> Input(int min_rank = 1, int max_rank = Dims::kMaxRank) const;
  // Adds the layer's weight `index` as a constant. Axis::kFree in `shape` matches any size.
  absl::StatusOr<ValueId> Weight(int index, const Shape& shape);
  absl::Status Return(const KerasTensor& output);

  // Adds a node with the layer's name, and returns its output.
  ValueId Op(const char* op, std::vector<ValueId> operands, Attributes attributes = {});
  ValueId Ints(const Shape& values) { return build.graph.AddInts(values); }
  ValueId Scalar(double value, DataType type = DataType::kFloat32);
  ValueId Cast(ValueId value, DataType type);
  ValueId Transpose(ValueId value, const Shape& order);
  ValueId SwapLastAxes(const KerasTensor& tensor);
  ValueId Reshape(ValueId value, const Shape& shape) { return Op("Reshape", {value, Ints(shape)}); }
  ValueId Unsqueeze(ValueId value, int64_t axis) { return Op("Unsqueeze", {value, Ints({axis})}); }
  // Returns the size of an axis of `value`, as a scalar.
  ValueId Size(ValueId value, int64_t axis);
  ValueId Reduce(const char* op, ValueId value, const Shape& axes, bool keep_axes);
  ValueId ReduceBools(bool any, ValueId value, const Shape& axes, bool keep_axes);
  // Returns the mask of `tensor`, with axes of size 1 appended up to its rank.
  ValueId BroadcastableMask(const KerasTensor& tensor);
};

// Returns `axes` sorted and non-negative. Fails if there are none, or one is repeated or invalid.
absl::StatusOr<Shape> SortedAxes(const Shape& axes, int rank);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_CALL_H_
