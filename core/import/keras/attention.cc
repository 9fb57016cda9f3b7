// Attention, AdditiveAttention and MultiHeadAttention. In the shapes below, T counts the frames of
// the query, and S those of the key and the value.

#include <algorithm>
#include <cmath>

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

struct AttentionInputs {
  KerasTensor query;
  KerasTensor value;
  KerasTensor key;
};

// `max_positional` is how many of the call's parameters come before those that are not inputs.
absl::StatusOr<AttentionInputs> ReadAttentionInputs(Call& call, size_t max_positional) {
  const KerasTensors& inputs = call.inputs;
  if (call.IsKeras3() && call.arguments.size() > max_positional) {
    return Unsupported("it is given a mask or an option by position, and not by name");
  }
  if (inputs.size() != 2 && inputs.size() != 3) {
    return Invalid("it has ", inputs.size(),
                   " inputs, expected a query, a value and perhaps a key");
  }
  if (std::ranges::min(inputs, {}, &KerasTensor::rank).rank < 2) {
    return Invalid("one of its inputs has fewer than 2 axes");
  }
  call.build.needs_declared_length = true;
  return AttentionInputs{inputs[0], inputs[1], inputs.back()};
}

// The conjunction of the conditions under which a frame of the query may read a frame of the value.
class ScoreMask {
 public:
  ScoreMask(Call& call, const AttentionInputs& inputs) : call_(call), inputs_(inputs) {}

  // The mask of `tensor` comes to lie along T if `is_query`, and otherwise along S.
  void AddFrames(const KerasTensor& tensor, bool is_query) {
    if (!tensor.has_mask()) return;
    has_odd_rank_ |= tensor.mask_rank != 2;
    Add(call_.Unsqueeze(tensor.mask, is_query ? -1 : -2), 3);
  }

  void AddCausal() { Add(call_.Op("GreaterOrEqual", {Distances(), call_.Scalar(0)}), 3); }

  void AddWindow(int64_t frames) {
    const ValueId limit = call_.Scalar(static_cast<double>(frames));
    Add(call_.Op("Less", {call_.Op("Abs", {Distances()}), limit}), 3);
  }

  void Add(ValueId condition, int rank) {
    mask_ = mask_ == kNoValue ? condition : call_.Op("And", {mask_, condition});
    rank_ = std::max(rank_, rank);
  }

  // Returns the mask, or kNoValue if there is no condition. Like Keras, this adds the axes that the
  // mask lacks, such as that of the heads, just before T.
  absl::StatusOr<ValueId> Finish(int scores_rank) {
    if (mask_ == kNoValue) return kNoValue;
    if (has_odd_rank_ || inputs_.query.rank != 3 || inputs_.value.rank != 3 || rank_ < 2 ||
        rank_ > scores_rank) {
      return Unsupported("a mask is supported only on inputs of 3 axes, and along their frames");
    }
    for (; rank_ < scores_rank; ++rank_) mask_ = call_.Unsqueeze(mask_, -3);
    return mask_;
  }

 private:
  // Returns [1,T,S]: how many frames each frame of the value lies before each of the query.
  ValueId Distances() {
    const auto positions = [&](const KerasTensor& tensor, const Shape& shape) {
      const ValueId range =
          call_.Op("Range", {call_.Scalar(0, DataType::kInt64), call_.Size(tensor.value, 1),
                             call_.Scalar(1, DataType::kInt64)});
      return call_.Reshape(call_.Cast(range, DataType::kFloat32), shape);
    };
    return call_.Op("Sub", {positions(inputs_.query, {1, -1, 1}), positions(inputs_.value, {-1})});
  }

  Call& call_;
  const AttentionInputs& inputs_;
  ValueId mask_ = kNoValue;
  int rank_ = 0;
  bool has_odd_rank_ = false;
};

// Returns the scores of Attention or AdditiveAttention, as [B,T,S].
absl::StatusOr<ValueId> SingleHeadScores(Call& call, const AttentionInputs& inputs) {
  const bool is_additive = call.layer.type == "AdditiveAttention";
  const std::string mode = call.layer.String("score_mode", "dot");
  if (mode != "dot" && mode != "concat") {
    return Unsupported("score_mode ", Quoted(mode), " is unsupported");
  }
  const bool has_scale = call.layer.Bool("use_scale", is_additive);
  ValueId scale = kNoValue;
  if (has_scale) {
    GRUVE_ASSIGN_OR_RETURN(scale, call.Weight(0, is_additive ? Shape{Axis::kFree} : Shape()));
  }
  const auto scaled = [&](ValueId x) { return has_scale ? call.Op("Mul", {x, scale}) : x; };
  if (!is_additive && mode == "dot") {
    return scaled(call.Op("MatMul", {inputs.query.value, call.SwapLastAxes(inputs.key)}));
  }

  const ValueId pairs = call.Op(
      "Add", {call.Unsqueeze(inputs.query.value, -2), call.Unsqueeze(inputs.key.value, -3)});
  if (is_additive) return call.Reduce("ReduceSum", scaled(call.Op("Tanh", {pairs})), {-1}, false);
  GRUVE_ASSIGN_OR_RETURN(const ValueId weight, call.Weight(has_scale ? 1 : 0, {}));
  const ValueId sums = call.Reduce("ReduceSum", call.Op("Tanh", {scaled(pairs)}), {-1}, false);
  return call.Op("Mul", {sums, weight});
}

// The dense layers inside MultiHeadAttention, which must be applied in the order of their weights.
class Projections {
 public:
  explicit Projections(Call& call) : call_(call) {}

  // Replaces the last axes of `x`, which has `rank` axes, with others. `from` and `to` are their
  // sizes, and Axis::kFree stands for the size that the kernel has.
  absl::StatusOr<ValueId> Apply(ValueId x, int rank, Shape from, const Shape& to) {
    const Shape kept(rank - from.size(), 0);
    const auto after_kept = [&](const Shape& sizes) {
      Shape shape = kept;
      shape.insert(shape.end(), sizes.begin(), sizes.end());
      return shape;
    };
    const int from_rank = static_cast<int>(from.size());
    from.insert(from.end(), to.begin(), to.end());
    const Tensor& weight = call_.layer.weights[next_];
    GRUVE_ASSIGN_OR_RETURN(const ValueId kernel, call_.Weight(next_++, from));
    const int64_t width = weight.dims().CountBetween(0, from_rank);
    if (from_rank > 1) x = call_.Reshape(x, after_kept({width}));
    ValueId y = call_.Op("MatMul", {x, call_.Reshape(kernel, {width, -1})});

    Shape sizes = weight.shape();
    sizes.erase(sizes.begin(), sizes.begin() + from_rank);
    if (call_.layer.Bool("use_bias", true)) {
      GRUVE_ASSIGN_OR_RETURN(const ValueId bias, call_.Weight(next_++, sizes));
      y = call_.Op("Add", {y, call_.Reshape(bias, {-1})});
    }
    return call_.Reshape(y, after_kept(sizes));
  }

 private:
  Call& call_;
  int next_ = 0;
};

// Einsum's labels for the projected query, the projected key and value, and the scores.
struct AttentionLabels {
  std::string query;
  std::string source;
  std::string scores;
  int attended_count = 0;
};

absl::StatusOr<AttentionLabels> LabelAttentionAxes(const Layer& layer, int rank) {
  Shape inner;
  for (int axis = 1; axis < rank - 1; ++axis) inner.push_back(axis);
  const Shape axes = layer.Ints("attention_axes", inner);
  if (axes.empty() || !std::ranges::is_sorted(axes) || !std::ranges::includes(inner, axes)) {
    return Unsupported("its attention_axes are ", ShapeToString(axes), ", expected one or more of ",
                       ShapeToString(inner), ", in order");
  }
  AttentionLabels labels = {.attended_count = static_cast<int>(axes.size())};
  std::string attending;
  std::string attended;
  // A projection has the heads in place of the input's last axis, and then each head's values.
  for (int axis = 0; axis < rank; ++axis) {
    const bool attends = std::ranges::binary_search(axes, axis);
    labels.query += static_cast<char>('a' + axis);
    labels.source += static_cast<char>((attends ? 'A' : 'a') + axis);
    (attends ? attending : labels.scores) += labels.query.back();
    if (attends) attended += labels.source.back();
  }
  labels.query += 'z';
  labels.source += 'z';
  labels.scores += attending + attended;
  return labels;
}

absl::StatusOr<ValueId> MultiHeadMask(Call& call, const AttentionInputs& inputs) {
  const std::map<std::string, KerasTensor>& given = call.keywords.tensors;
  ScoreMask mask(call, inputs);
  const auto add_frames = [&](KerasTensor tensor, const char* keyword, bool is_query) {
    const bool is_ignored = is_query && call.version().multi_head_strips_masks();
    if (const auto found = given.find(keyword); found != given.end() && !is_ignored) {
      tensor.mask = call.Cast(found->second.value, DataType::kBool);
      tensor.mask_rank = found->second.rank;
    }
    mask.AddFrames(tensor, is_query);
  };
  if (call.version().multi_head_reads_masks()) {
    add_frames(inputs.query, "query_mask", true);
    add_frames(inputs.value, "value_mask", false);
    // Without a key, the value is used as one. Its mask is not added again, since value_mask= may
    // have replaced it.
    add_frames(call.inputs.size() > 2 ? inputs.key : inputs.key.WithoutMask(), "key_mask", false);
  }
  if (call.keywords.flags.contains("use_causal_mask")) mask.AddCausal();
  if (!call.layer.Setting("sliding_window").is_null()) {
    mask.AddWindow(call.layer.Int("sliding_window", 0));
  }
  if (const auto found = given.find("attention_mask"); found != given.end()) {
    mask.Add(call.Cast(found->second.value, DataType::kBool), found->second.rank);
  }
  return mask.Finish(4);
}

absl::StatusOr<ValueId> MultiHeadSoftmax(Call& call, const AttentionInputs& inputs,
                                         const AttentionLabels& labels, ValueId scores) {
  GRUVE_ASSIGN_OR_RETURN(const ValueId mask, MultiHeadMask(call, inputs));
  const Layer& layer = call.layer;
  const bool is_fused = call.version().multi_head_may_fuse() && layer.Float("dropout", 0) <= 0 &&
                        !call.keywords.flags.contains("return_attention_scores");
  const SoftmaxMasking masking =
      is_fused ? SoftmaxMasking::kReplace
               : call.version().softmax_masking(layer.Bool("softmax_robust_masking", false));
  if (labels.attended_count == 1) return MaskedSoftmax(call, scores, -1, mask, masking);
  // The softmax runs over all the attended axes together.
  Shape merged(labels.scores.size() - labels.attended_count, 0);
  merged.push_back(-1);
  const ValueId weights = call.Op("Softmax", {call.Reshape(scores, merged)});
  return call.Op("Reshape", {weights, call.Op("Shape", {scores})});
}

absl::Status ReturnAttended(Call& call, const KerasTensor& output, const KerasTensor& weights) {
  GRUVE_RETURN_IF_ERROR(call.Return(output));
  if (!call.keywords.flags.contains("return_attention_scores")) return absl::OkStatus();
  return call.Return(weights);
}

}  // namespace

absl::Status BuildAttention(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const AttentionInputs inputs, ReadAttentionInputs(call, 1));
  const KerasTensor& query = inputs.query;
  GRUVE_ASSIGN_OR_RETURN(const ValueId scores, SingleHeadScores(call, inputs));
  ScoreMask conditions(call, inputs);
  conditions.AddFrames(inputs.value, false);
  // Up to Keras 2.9 this was a setting.
  if (call.keywords.flags.contains("use_causal_mask") || call.layer.Bool("causal", false)) {
    conditions.AddCausal();
  }
  GRUVE_ASSIGN_OR_RETURN(const ValueId mask, conditions.Finish(3));
  const KerasTensor weights = {
      MaskedSoftmax(call, scores, -1, mask, call.version().attention_masking()),
      std::max(query.rank, inputs.key.rank)};

  KerasTensor y = {call.Op("MatMul", {weights.value, inputs.value.value}),
                   std::max(weights.rank, inputs.value.rank)};
  if (query.has_mask()) {
    y.value = call.Op("Where", {call.Unsqueeze(query.mask, -1), y.value, call.Scalar(0)});
    if (call.version().attention_passes_on_mask()) y = y.WithMaskOf(query);
  }
  return ReturnAttended(call, y, weights);
}

absl::Status BuildMultiHeadAttention(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const AttentionInputs inputs, ReadAttentionInputs(call, 3));
  const Layer& layer = call.layer;
  const int rank = inputs.query.rank;
  if (inputs.value.rank != rank || inputs.key.rank != rank) {
    return Invalid("its inputs have different numbers of axes");
  }
  GRUVE_ASSIGN_OR_RETURN(const AttentionLabels labels, LabelAttentionAxes(layer, rank));
  const Shape key_heads = {layer.Int("num_heads", 0), layer.Int("key_dim", 0)};
  const Shape value_heads = {key_heads[0], layer.Int("value_dim", key_heads[1])};
  if (key_heads[1] < 1) return Invalid("its key_dim is ", key_heads[1], ", expected at least 1");
  Projections projections(call);
  const auto project = [&](const KerasTensor& x, const Shape& heads) {
    return projections.Apply(x.value, rank, {Axis::kFree}, heads);
  };
  GRUVE_ASSIGN_OR_RETURN(ValueId query, project(inputs.query, key_heads));
  GRUVE_ASSIGN_OR_RETURN(const ValueId key, project(inputs.key, key_heads));
  ValueId gate = kNoValue;
  if (layer.Bool("use_gate", false)) {
    GRUVE_ASSIGN_OR_RETURN(gate, project(inputs.query, value_heads));
  }
  GRUVE_ASSIGN_OR_RETURN(const ValueId value, project(inputs.value, value_heads));

  const auto einsum = [&](ValueId a, ValueId b, const std::string& equation) {
    return call.Op("Einsum", {a, b}, {{"equation", equation}});
  };
  query = call.Op("Mul", {query, call.Scalar(1 / std::sqrt(static_cast<double>(key_heads[1])))});
  const ValueId scores =
      einsum(query, key, absl::StrCat(labels.query, ",", labels.source, "->", labels.scores));
  GRUVE_ASSIGN_OR_RETURN(const ValueId weights, MultiHeadSoftmax(call, inputs, labels, scores));
  ValueId heads =
      einsum(weights, value, absl::StrCat(labels.scores, ",", labels.source, "->", labels.query));
  if (gate != kNoValue) heads = call.Op("Mul", {heads, call.Op("Sigmoid", {gate})});

  Shape output_shape = layer.Ints("output_shape");
  if (output_shape.empty()) output_shape = {Axis::kFree};
  KerasTensor y = {.rank = rank - 1 + static_cast<int>(output_shape.size())};
  GRUVE_ASSIGN_OR_RETURN(y.value, projections.Apply(heads, rank + 1, value_heads, output_shape));
  if (call.version().multi_head_reads_masks()) y = y.WithMaskOf(inputs.query);
  for (const KerasTensor& input : call.inputs) {
    if (!input.has_mask() || !call.version().multi_head_strips_masks()) continue;
    call.build.stripped_masks.emplace(std::pair(input.value, input.mask), &layer);
  }
  return ReturnAttended(call, y, {weights, static_cast<int>(labels.scores.size())});
}

}  // namespace gruve::keras
