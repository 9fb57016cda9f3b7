// The supported layers, their settings and their weights.

#include <span>

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

WeightCount OneWeight(const Layer& /*layer*/) { return {1}; }
WeightCount KernelAndBias(const Layer& layer) { return {1 + layer.Bool("use_bias", true)}; }
WeightCount CellWeights(const Layer& layer) { return {2 + layer.Bool("use_bias", true)}; }
WeightCount PeepholeWeights(const Layer& layer) { return {CellWeights(layer).trainable + 3}; }

WeightCount AttentionWeights(const Layer& layer) {
  return {layer.Bool("use_scale", layer.type == "AdditiveAttention") +
          (layer.String("score_mode", "") == "concat")};
}

// These are the projections of the query, the key, any gate, the value and the output.
WeightCount MultiHeadWeights(const Layer& layer) {
  return {(4 + layer.Bool("use_gate", false)) * KernelAndBias(layer).trainable};
}

WeightCount ScaleAndCenter(const Layer& layer) {
  return {layer.Bool("scale", true) + layer.Bool("center", true)};
}

WeightCount BatchNormWeights(const Layer& layer) { return {ScaleAndCenter(layer).trainable, 2}; }

// Without a "mean" setting, adapt() saved three weights: mean, variance and count.
WeightCount AdaptedWeights(const Layer& layer) {
  return {0, layer.Setting("mean").is_null() ? 3 : 0};
}

// The `build` of a cell, which its RNN layer reads directly, and of InputLayer, which is no call.
absl::Status RefuseCall(Call& /*call*/) { return Unsupported("it cannot be called on its own"); }

#define GRUVE_CELL_SETTINGS                                                         \
  "units:i activation:g use_bias:b dropout:* recurrent_dropout:* implementation:* " \
  "enable_caching_device:* "
#define GRUVE_GRU_SETTINGS GRUVE_CELL_SETTINGS "recurrent_activation:g reset_after:b "
#define GRUVE_LSTM_SETTINGS GRUVE_CELL_SETTINGS "recurrent_activation:g unit_forget_bias:* "
#define GRUVE_RNN_SETTINGS                                                                       \
  "return_sequences:b return_state:b go_backwards:b stateful:b zero_output_for_mask:b unroll:* " \
  "use_cudnn:* time_major=false "
#define GRUVE_ATTENTION_KEYWORDS "use_causal_mask:b return_attention_scores:b"

constexpr std::string_view kMultiHeadSettings =
    "num_heads:i key_dim:i value_dim:i use_bias:b use_gate:b output_shape:I attention_axes:I "
    "sliding_window:i dropout:f softmax_robust_masking:b query_shape:* key_shape:* value_shape:*";
constexpr std::string_view kConvSettings =
    "filters:i kernel_size:I strides:I padding:s dilation_rate:I groups:i activation:a use_bias:b "
    "data_format=\"channels_last\"";
constexpr std::string_view kPoolSettings =
    "pool_size:I strides:I padding:s data_format=\"channels_last\"";
constexpr std::string_view kGlobalPoolSettings = "keepdims:b data_format=\"channels_last\"";
constexpr std::string_view kNoiseSettings = "rate:* noise_shape:* stddev:* data_format:*";
constexpr std::string_view kBatchNormSettings =
    "axis:I epsilon:f center:b scale:b momentum:* synchronized:* fused:* renorm=false "
    "renorm_momentum:*";

constexpr LayerKind kLayers[] = {
    {.name = "Sequential", .build = BuildSequential, .takes_integers = true},
    {.name = "Functional", .build = BuildFunctional, .takes_integers = true},
    {.name = "Model", .build = BuildFunctional, .takes_integers = true},
    {"InputLayer", RefuseCall, "sparse=false ragged=false optional=false"},

    {"GRU", BuildRecurrent, GRUVE_GRU_SETTINGS GRUVE_RNN_SETTINGS, CellWeights},
    {"LSTM", BuildRecurrent, GRUVE_LSTM_SETTINGS GRUVE_RNN_SETTINGS, CellWeights},
    {"SimpleRNN", BuildRecurrent, GRUVE_CELL_SETTINGS GRUVE_RNN_SETTINGS, CellWeights},
    {"CuDNNGRU", BuildRecurrent, "units:i " GRUVE_RNN_SETTINGS, CellWeights},
    {"CuDNNLSTM", BuildRecurrent, "units:i unit_forget_bias:* " GRUVE_RNN_SETTINGS, CellWeights},
    {"RNN", BuildRecurrent, "cell:* " GRUVE_RNN_SETTINGS},
    {"GRUCell", RefuseCall, GRUVE_GRU_SETTINGS, CellWeights},
    {"LSTMCell", RefuseCall, GRUVE_LSTM_SETTINGS, CellWeights},
    {"PeepholeLSTMCell", RefuseCall, GRUVE_LSTM_SETTINGS, PeepholeWeights},
    {"SimpleRNNCell", RefuseCall, GRUVE_CELL_SETTINGS, CellWeights},
    {"StackedRNNCells", RefuseCall, "cells:*"},
    {"Bidirectional", BuildBidirectional, "layer:* backward_layer:* merge_mode:s"},
    {"TimeDistributed", BuildTimeDistributed, "layer:*", nullptr, true},

    {"Attention", BuildAttention, "use_scale:b score_mode:s causal:b dropout:*", AttentionWeights,
     false, GRUVE_ATTENTION_KEYWORDS},
    {"AdditiveAttention", BuildAttention, "use_scale:b causal:b dropout:*", AttentionWeights, false,
     GRUVE_ATTENTION_KEYWORDS},
    {"MultiHeadAttention", BuildMultiHeadAttention, kMultiHeadSettings, MultiHeadWeights, false,
     GRUVE_ATTENTION_KEYWORDS " query_mask:t value_mask:t key_mask:t attention_mask:t"},

    {"Dense", BuildDense, "units:i activation:a use_bias:b input_dim:*", KernelAndBias},
    {"Embedding", BuildEmbedding,
     "input_dim:i output_dim:i mask_zero:b input_length:* sparse=false", OneWeight, true},
    {"Masking", BuildMasking, "mask_value:f"},
    {"Flatten", BuildFlatten, "data_format=\"channels_last\""},
    {"Reshape", BuildReshape, "target_shape:I"},
    {"Permute", BuildPermute, "dims:I"},
    {"RepeatVector", BuildRepeatVector, "n:i"},

    {"Conv1D", BuildConv, kConvSettings, KernelAndBias},
    {"Conv2D", BuildConv, kConvSettings, KernelAndBias},
    {"MaxPooling1D", BuildPooling, kPoolSettings},
    {"MaxPooling2D", BuildPooling, kPoolSettings},
    {"AveragePooling1D", BuildPooling, kPoolSettings},
    {"AveragePooling2D", BuildPooling, kPoolSettings},
    {"GlobalMaxPooling1D", BuildGlobalPooling, kGlobalPoolSettings},
    {"GlobalMaxPooling2D", BuildGlobalPooling, kGlobalPoolSettings},
    {"GlobalAveragePooling1D", BuildGlobalPooling, kGlobalPoolSettings},
    {"GlobalAveragePooling2D", BuildGlobalPooling, kGlobalPoolSettings},
    {"ZeroPadding1D", BuildZeroPadding, "padding:I data_format=\"channels_last\""},
    {"ZeroPadding2D", BuildZeroPadding, "padding:I data_format=\"channels_last\""},
    {"Cropping1D", BuildCropping, "cropping:I"},
    {"UpSampling1D", BuildUpSampling, "size:i"},

    {"BatchNormalization", BuildBatchNorm, kBatchNormSettings, BatchNormWeights},
    {"BatchNormalizationV1", BuildBatchNorm, kBatchNormSettings, BatchNormWeights},
    {"LayerNormalization", BuildLayerNorm, "axis:I epsilon:f center:b scale:b rms_scaling=false",
     ScaleAndCenter},
    {"UnitNormalization", BuildUnitNorm, "axis:I"},
    {"Normalization", BuildNormalization, "axis:I invert:b mean:* variance:*", AdaptedWeights},
    {"Rescaling", BuildRescaling, "scale:f offset:f"},

    {"Activation", BuildActivation, "activation:a"},
    {"ReLU", BuildRelu, "max_value:f negative_slope:f threshold:f"},
    {"LeakyReLU", BuildLeakyRelu, "alpha:f negative_slope:f"},
    {"PReLU", BuildPRelu, "shared_axes:*", OneWeight},
    {"ELU", BuildElu, "alpha:f"},
    {"ThresholdedReLU", BuildThresholdedRelu, "theta:f"},
    {"Softmax", BuildSoftmax, "axis:I robust_masking:b"},

    {"Add", BuildMerge},
    {"Subtract", BuildMerge},
    {"Multiply", BuildMerge},
    {"Average", BuildMerge},
    {"Maximum", BuildMerge},
    {"Minimum", BuildMerge},
    {"Concatenate", BuildConcatenate, "axis:i"},
    {"Dot", BuildDot, "axes:I normalize:b"},

    {"Identity", BuildIdentity},
    {"Dropout", BuildIdentity, kNoiseSettings},
    {"SpatialDropout1D", BuildIdentity, kNoiseSettings},
    {"SpatialDropout2D", BuildIdentity, kNoiseSettings},
    {"AlphaDropout", BuildIdentity, kNoiseSettings},
    {"GaussianDropout", BuildIdentity, kNoiseSettings},
    {"GaussianNoise", BuildIdentity, kNoiseSettings},
    {"ActivityRegularization", BuildIdentity, "l1:* l2:*"},
};

#undef GRUVE_CELL_SETTINGS
#undef GRUVE_GRU_SETTINGS
#undef GRUVE_LSTM_SETTINGS
#undef GRUVE_RNN_SETTINGS
#undef GRUVE_ATTENTION_KEYWORDS

constexpr std::string_view kReductionSettings = "axis:I keepdims:b";

constexpr LayerKind kOperations[] = {
    {"Add", BuildArithmetic},
    {"Subtract", BuildArithmetic},
    {"Multiply", BuildArithmetic},
    {"Divide", BuildArithmetic},
    {"TrueDivide", BuildArithmetic},
    {"Matmul", BuildMatmul, "transpose_a:b transpose_b:b"},
    {"Exp", BuildFunction},
    {"Relu", BuildFunction},
    {"Sigmoid", BuildFunction},
    {"Tanh", BuildFunction},
    {"Softmax", BuildFunction, "axis:i"},
    {"Equal", BuildComparison},
    {"NotEqual", BuildComparison},
    {"LogicalAnd", BuildLogic, "", nullptr, true},
    {"LogicalOr", BuildLogic, "", nullptr, true},
    {"Any", BuildReduction, kReductionSettings, nullptr, true},
    {"All", BuildReduction, kReductionSettings, nullptr, true},
    {"Sum", BuildReduction, kReductionSettings},
    {"Mean", BuildReduction, kReductionSettings, nullptr, true},
    {"Max", BuildReduction, kReductionSettings},
    {"ConvertToTensor", BuildConversion, "", nullptr, true},
    {"ZerosLike", BuildFilledLike, "", nullptr, true},
    {"OnesLike", BuildFilledLike, "", nullptr, true},
    {"BroadcastTo", BuildBroadcastTo, "shape:*", nullptr, true},
    {"ExpandDims", BuildExpandDims, "axis:i", nullptr, true},
    {"Squeeze", BuildSqueeze, "axis:I", nullptr, true},
    {"Concatenate", BuildJoin, "axis:i", nullptr, true},
    {"GetItem", BuildGetItem, "", nullptr, true},
};

}  // namespace

const LayerKind* FindLayerKind(std::string_view name, bool is_operation) {
  using Kinds = std::span<const LayerKind>;
  for (const LayerKind& kind : is_operation ? Kinds(kOperations) : Kinds(kLayers)) {
    if (kind.name == name) return &kind;
  }
  return nullptr;
}

}  // namespace gruve::keras
