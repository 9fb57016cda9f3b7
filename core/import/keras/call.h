// One use of a layer, which adds its nodes to the graph.

#ifndef GRUVE_IMPORT_KERAS_CALL_H_
#define GRUVE_IMPORT_KERAS_CALL_H_

#include <string>
#include <utility>
#include <vector>

#include "gruve/graph/graph.h"
#include "gruve/import/keras/layer.h"

namespace gruve::keras {

// What passes between layers. Only its rank is known here; the planner checks sizes.
struct Flow {
  ValueId value = kNoValue;
  int rank = 0;
  DataType type = DataType::kFloat32;
  // Bools over the first `mask_rank` axes, false where a frame is padding.
  ValueId mask = kNoValue;
  int mask_rank = 0;

  bool has_mask() const { return mask != kNoValue; }
  Flow WithoutMask() const { return {value, rank, type}; }
  Flow WithMaskOf(const Flow& other) const {
    return {value, rank, type, other.mask, other.mask_rank};
  }
  // Other elements under the same mask.
  Flow With(ValueId other) const { return {other, rank, type, mask, mask_rank}; }
};

using Flows = std::vector<Flow>;

// What all the calls of one model share.
struct Build {
  // Shared layers are counted at each use.
  static constexpr int kMaxCalls = 4096;

  Version version;
  Graph graph;
  int call_count = 0;
  bool has_stateful_layer = false;
  // Some layer's weights or output shape may rest on the declared number of frames.
  bool needs_declared_length = false;
  // Masks that the saving release may or may not pass on, each with the layer that gives it. The
  // model is refused if an output depends on one.
  std::vector<std::pair<ValueId, const Layer*>> unknown_masks;
};

// Calls `layer`. `arguments` are the positional ones of an operation. Errors name the layer.
absl::StatusOr<Flows> CallLayer(Build& build, const Layer& layer, Flows inputs,
                                const Json& arguments = {});

// Ends the masks of `outputs` if the saving release passes none on from `layer`. CallLayer has
// applied this to its result.
void EndMasksAfter(Build& build, const Layer& layer, Flows& outputs);

class Call {
 public:
  Build& build;
  const Layer& layer;
  Flows inputs;
  const Json& arguments;
  Flows outputs;

  const Version& version() const { return build.version; }
  bool IsKeras3() const { return build.version.major >= 3; }

  // The sole input, which must have from `min_rank` to `max_rank` axes.
  absl::StatusOr<Flow> Input(int min_rank = 1, int max_rank = Dims::kMaxRank) const;
  // A size of Axis::kFree in `shape` matches any.
  absl::StatusOr<ValueId> Weight(int index, const Shape& shape);
  absl::Status Return(const Flow& output);

  // Adds a node that bears the layer's name.
  ValueId Op(const char* op, std::vector<ValueId> operands, Attributes attributes = {});
  ValueId Ints(const Shape& values) { return build.graph.AddInts(values); }
  ValueId Scalar(double value, DataType type = DataType::kFloat32);
  ValueId Cast(ValueId value, DataType type);
  ValueId Transpose(ValueId value, const Shape& order);
  ValueId Reshape(ValueId value, const Shape& shape) { return Op("Reshape", {value, Ints(shape)}); }
  ValueId Unsqueeze(ValueId value, int64_t axis) { return Op("Unsqueeze", {value, Ints({axis})}); }
  ValueId Reduce(const char* op, ValueId value, const Shape& axes, bool keep_axes);
  // Of bools: whether any is true, or else whether all are.
  ValueId ReduceBools(bool any, ValueId value, const Shape& axes, bool keep_axes);
  // The mask of `flow`, with axes of size 1 appended up to its rank.
  ValueId BroadcastableMask(const Flow& flow);
};

// In order, without repeats, and counted from the front.
absl::StatusOr<Shape> SortedAxes(const Shape& axes, int rank);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_CALL_H_
