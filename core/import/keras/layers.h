// The functions that add each kind of Keras layer to a graph, grouped by the files that define
// them. layer_table.cc says which layer uses which.

#ifndef GRUVE_IMPORT_KERAS_LAYERS_H_
#define GRUVE_IMPORT_KERAS_LAYERS_H_

#include <optional>
#include <string_view>

#include "gruve/import/keras/call.h"

namespace gruve::keras {

// activations.cc

// An activation that a recurrent node can apply, with ONNX's name and parameters.
struct SimpleActivation {
  const char* op;
  std::optional<float> alpha;
  std::optional<float> beta;
};

std::optional<SimpleActivation> FindSimpleActivation(std::string_view name, Version version);
bool IsActivation(std::string_view name);
// Whether a layer of this class may stand in place of an activation's name.
bool IsActivationLayer(const Json& class_name);

// Applies the layer's "activation" to `tensor`, and makes that the call's output.
absl::Status ReturnActivated(Call& call, const KerasTensor& tensor);

// Returns the softmax of `scores` along `axis`, over the elements where `mask` is true. `mask` may
// be kNoValue.
ValueId MaskedSoftmax(Call& call, ValueId scores, int64_t axis, ValueId mask,
                      SoftmaxMasking masking);

absl::Status BuildActivation(Call& call);
absl::Status BuildElu(Call& call);
absl::Status BuildLeakyRelu(Call& call);
absl::Status BuildPRelu(Call& call);
absl::Status BuildRelu(Call& call);
absl::Status BuildSoftmax(Call& call);
absl::Status BuildThresholdedRelu(Call& call);

// attention.cc
absl::Status BuildAttention(Call& call);
absl::Status BuildMultiHeadAttention(Call& call);

// core_layers.cc
absl::Status BuildDense(Call& call);
absl::Status BuildEmbedding(Call& call);
absl::Status BuildFlatten(Call& call);
absl::Status BuildIdentity(Call& call);
absl::Status BuildMasking(Call& call);
absl::Status BuildPermute(Call& call);
absl::Status BuildRepeatVector(Call& call);
absl::Status BuildReshape(Call& call);
absl::Status BuildTimeDistributed(Call& call);

// merges.cc
absl::Status BuildConcatenate(Call& call);
absl::Status BuildDot(Call& call);
absl::Status BuildMerge(Call& call);

// models.cc
absl::Status BuildFunctional(Call& call);
absl::Status BuildSequential(Call& call);

// norms.cc
absl::Status BuildBatchNorm(Call& call);
absl::Status BuildLayerNorm(Call& call);
absl::Status BuildNormalization(Call& call);
absl::Status BuildRescaling(Call& call);
absl::Status BuildUnitNorm(Call& call);
// Returns x / sqrt(max(sum of x² along `axes`, `min_square`)).
ValueId UnitLength(Call& call, ValueId x, const Shape& axes, double min_square);

// operations.cc
absl::Status BuildArithmetic(Call& call);
absl::Status BuildBroadcastTo(Call& call);
absl::Status BuildComparison(Call& call);
absl::Status BuildConversion(Call& call);
absl::Status BuildExpandDims(Call& call);
absl::Status BuildFilledLike(Call& call);
absl::Status BuildFunction(Call& call);
absl::Status BuildGetItem(Call& call);
absl::Status BuildJoin(Call& call);
absl::Status BuildLogic(Call& call);
absl::Status BuildMatmul(Call& call);
absl::Status BuildReduction(Call& call);
absl::Status BuildSqueeze(Call& call);

// recurrent.cc
absl::Status BuildBidirectional(Call& call);
absl::Status BuildRecurrent(Call& call);
// Whether `layer` is a recurrent layer, or Bidirectional.
bool IsRecurrent(const Layer& layer);

// conv_and_pool.cc
absl::Status BuildConv(Call& call);
absl::Status BuildCropping(Call& call);
absl::Status BuildGlobalPooling(Call& call);
absl::Status BuildPooling(Call& call);
absl::Status BuildUpSampling(Call& call);
absl::Status BuildZeroPadding(Call& call);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_LAYERS_H_
