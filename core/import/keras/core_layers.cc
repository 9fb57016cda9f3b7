// Dense, Embedding, Masking, TimeDistributed and the layers that rearrange axes.

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

// Folds time into the batch.
ValueId MergeLeadingAxes(Call& call, ValueId value) {
  const ValueId rest = call.Op("Shape", {value}, {{"start", int64_t{2}}});
  return call.Op("Reshape",
                 {value, call.Op("Concat", {call.Ints({-1}), rest}, {{"axis", int64_t{0}}})});
}

ValueId SplitLeadingAxis(Call& call, ValueId value, ValueId like) {
  const ValueId leading = call.Op("Shape", {like}, {{"end", int64_t{2}}});
  const ValueId rest = call.Op("Shape", {value}, {{"start", int64_t{1}}});
  return call.Op("Reshape", {value, call.Op("Concat", {leading, rest}, {{"axis", int64_t{0}}})});
}

absl::StatusOr<KerasTensor> CallOnEachFrame(Call& call, const Layer& inner, const KerasTensor& x) {
  KerasTensor frames = {MergeLeadingAxes(call, x.value), x.rank - 1, x.type};
  // Keras 3 hands a nested model each frame's mask, and Multiply reads it.
  if (x.mask_rank > 2 || (x.has_mask() && x.rank == 3 && call.IsKeras3() && inner.is_model())) {
    frames.mask = MergeLeadingAxes(call, x.mask);
    frames.mask_rank = x.mask_rank - 1;
  }
  // A layer that needs fixed sizes within a frame does not need a fixed number of frames.
  const bool needed_length = call.build.needs_declared_length;
  GRUVE_ASSIGN_OR_RETURN(const KerasTensors outputs, CallLayer(call.build, inner, {frames}));
  call.build.needs_declared_length = needed_length;
  if (outputs.size() != 1) return Unsupported("its layer has several outputs");

  KerasTensor y = {SplitLeadingAxis(call, outputs[0].value, x.value), outputs[0].rank + 1,
                   outputs[0].type, x.mask, x.mask_rank};
  if (call.IsKeras3()) return y;
  if (outputs[0].has_mask()) {
    y.mask = SplitLeadingAxis(call, outputs[0].mask, x.value);
    y.mask_rank = outputs[0].mask_rank + 1;
  } else {
    for (; y.mask_rank > 2; --y.mask_rank) y.mask = call.ReduceBools(true, y.mask, {-1}, false);
  }
  return y;
}

}  // namespace

absl::Status BuildIdentity(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  const bool drops_mask = call.layer.type == "Identity" && !call.IsKeras3();
  return call.Return(drops_mask ? KerasTensor{x.value, x.rank} : x);
}

absl::Status BuildDense(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(2));
  const int64_t units = call.layer.Int("units", 0);
  GRUVE_ASSIGN_OR_RETURN(const ValueId kernel, call.Weight(0, {Axis::kFree, units}));
  ValueId y = call.Op("MatMul", {x.value, kernel});
  if (call.layer.Bool("use_bias", true)) {
    GRUVE_ASSIGN_OR_RETURN(const ValueId bias, call.Weight(1, {units}));
    y = call.Op("Add", {y, bias});
  }
  return ReturnActivated(call, x.With(y));
}

absl::Status BuildEmbedding(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  const Layer& layer = call.layer;
  GRUVE_ASSIGN_OR_RETURN(const ValueId table,
                         call.Weight(0, {layer.Int("input_dim", 0), layer.Int("output_dim", 0)}));
  const bool is_index = x.type == DataType::kInt32 || x.type == DataType::kInt64;
  KerasTensor y = {
      call.Op("Gather", {table, is_index ? x.value : call.Cast(x.value, DataType::kInt64)}),
      x.rank + 1};
  if (layer.Bool("mask_zero", false)) {
    y.mask = call.Cast(x.value, DataType::kBool);
    y.mask_rank = x.rank;
  }
  return call.Return(y);
}

absl::Status BuildMasking(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(KerasTensor y, call.Input(2));
  const float padding = call.layer.Float("mask_value", 0);
  const ValueId is_padding = call.Op("Equal", {y.value, call.Scalar(padding)});
  y.mask = call.Op("Not", {call.ReduceBools(false, is_padding, {-1}, false)});
  y.mask_rank = y.rank - 1;
  if (padding != 0)
    y.value = call.Op("Where", {call.BroadcastableMask(y), y.value, call.Scalar(0)});
  return call.Return(y);
}

absl::Status BuildFlatten(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  call.build.needs_declared_length |= x.rank > 2;
  return call.Return({call.Reshape(x.value, {0, -1}), 2});
}

absl::Status BuildReshape(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  Shape shape = call.layer.Ints("target_shape");
  shape.insert(shape.begin(), 0);
  call.build.needs_declared_length = true;
  return call.Return({call.Reshape(x.value, shape), static_cast<int>(shape.size())});
}

absl::Status BuildPermute(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  Shape order = call.layer.Ints("dims");
  order.insert(order.begin(), 0);
  call.build.needs_declared_length = true;
  return call.Return({call.Transpose(x.value, order), x.rank});
}

absl::Status BuildRepeatVector(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(2, 2));
  const ValueId sizes = call.Ints({1, call.layer.Int("n", 1), 1});
  call.build.needs_declared_length = true;
  return call.Return({call.Op("Expand", {call.Unsqueeze(x.value, 1), sizes}), 3});
}

absl::Status BuildTimeDistributed(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(3));
  const Layer& inner = call.layer.children[0];
  if (inner.type == "Dense") {
    GRUVE_ASSIGN_OR_RETURN(call.outputs, CallLayer(call.build, inner, {x}));
    return absl::OkStatus();
  }
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor y, CallOnEachFrame(call, inner, x));
  return call.Return(y);
}

}  // namespace gruve::keras
