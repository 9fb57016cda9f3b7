// A cell in oneDNN's terms, which the engines and the core benchmark share.

#ifndef GRUVE_RECURRENT_ONEDNN_COMMON_H_
#define GRUVE_RECURRENT_ONEDNN_COMMON_H_

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/kernels/onednn_call.h"
#include "gruve/recurrent/cell_definition.h"

namespace gruve {

// Indexes the weights of a primitive. Those before kOneDnnBias are matrices.
enum OneDnnWeight {
  kOneDnnInput,
  kOneDnnHidden,
  kOneDnnProjection,
  kOneDnnBias,
  kOneDnnPeepholes,
  kOneDnnWeightCount
};
inline constexpr std::array<int, kOneDnnWeightCount> kOneDnnWeightArguments = {
    DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_WEIGHTS_PROJECTION, DNNL_ARG_BIAS,
    DNNL_ARG_WEIGHTS_PEEPHOLE};

// A float32 cell as oneDNN takes it, for one layer and one direction. It owns its weights.
struct OneDnnDefinition {
  // The cell's `onednn` must be set.
  static absl::StatusOr<OneDnnDefinition> From(const CellDefinition& cell);

  OneDnnCell kind = OneDnnCell::kGru;
  CellShape shape;
  // In oneDNN's plain layouts, or undefined if the cell has no such weight. Each gate's two biases
  // are summed, except that a linear-before-reset GRU keeps b_hn apart.
  std::array<Tensor, kOneDnnWeightCount> weights;
};

// oneDNN's memory descriptors for one shape of pass. What the cell lacks is a zero descriptor.
struct OneDnnLayouts {
  // Unless `plain` is set, the layouts of the matrices are left to the primitive.
  OneDnnLayouts(const OneDnnDefinition& cell, int64_t frames, int64_t batch, bool plain);

  dnnl::memory::desc input, output, state, cell_state;
  std::array<dnnl::memory::desc, kOneDnnWeightCount> weights;
};

// Describes the primitive, in oneDNN 2.6 or 3.x. Throws dnnl::error.
dnnl::primitive_desc DescribeOneDnnCell(const dnnl::engine& engine, OneDnnCell kind,
                                        const OneDnnLayouts& layouts);

// Returns the layout in which a primitive wants one of its weights.
inline dnnl::memory::desc WantedLayout(const dnnl::primitive_desc& primitive, int weight) {
  return primitive.query_md(dnnl::query::exec_arg_md, kOneDnnWeightArguments[weight]);
}

}  // namespace gruve

#endif  // GRUVE_RECURRENT_ONEDNN_COMMON_H_
