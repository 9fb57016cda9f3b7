// Helpers for calling oneDNN, which the engines and the core benchmark share.

#ifndef GRUVE_GRU_ONEDNN_COMMON_H_
#define GRUVE_GRU_ONEDNN_COMMON_H_

#include <omp.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/gru/cell.h"
#include "gruve/tensor/status.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace gruve {

// Runs `body`, and turns a dnnl::error into a status. Limits OpenMP to one thread meanwhile, since
// the caller is already one worker of many.
template <typename Body>
absl::Status CallOneDnn(const Body& body) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  absl::Status status;
  try {
    body();
  } catch (const dnnl::error& error) {
    status = error.status == dnnl_out_of_memory
                 ? TooLarge("oneDNN is out of memory: ", error.what())
                 : absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
  omp_set_num_threads(threads);
  return status;
}

// oneDNN's memory descriptors for a float32 GRU of one layer and one direction.
struct OneDnnLayouts {
  using Tag = dnnl::memory::format_tag;

  // The weights are [in,gate,H] for Tag::ldigo. Tag::any leaves them to the primitive.
  OneDnnLayouts(const GruCell& cell, int64_t frames, int64_t batch, Tag weights)
      : input(Floats({frames, batch, cell.input_size}, Tag::tnc)),
        output(Floats({frames, batch, cell.hidden_size}, Tag::tnc)),
        state(Floats({1, 1, batch, cell.hidden_size}, Tag::ldnc)),
        input_weights(Floats({1, 1, cell.input_size, kGateCount, cell.hidden_size}, weights)),
        hidden_weights(Floats({1, 1, cell.hidden_size, kGateCount, cell.hidden_size}, weights)),
        bias(Floats({1, 1, cell.reset == ResetForm::kAfter ? 4 : 3, cell.hidden_size}, Tag::ldgo)) {
  }

  static dnnl::memory::desc Floats(const dnnl::memory::dims& sizes, Tag tag) {
    return {sizes, dnnl::memory::data_type::f32, tag};
  }

  dnnl::memory::desc input, output, state, input_weights, hidden_weights, bias;
};

// Describes the primitive, in oneDNN 2.6 or 3.x. Gru is dnnl::lbr_gru_forward (reset-after) or
// dnnl::gru_forward (reset-before). Throws dnnl::error.
template <typename Gru>
typename Gru::primitive_desc DescribeOneDnnGru(const dnnl::engine& engine,
                                               const OneDnnLayouts& layouts) {
  constexpr auto kKind = dnnl::prop_kind::forward_inference;
  constexpr auto kDirection = dnnl::rnn_direction::unidirectional_left2right;
  const auto& [input, output, state, input_weights, hidden_weights, bias] = layouts;
  dnnl::primitive_attr attributes;
  // The library's own scratchpad would tie a primitive to one thread.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  return {engine,         kKind, kDirection, input, state,     input_weights,
          hidden_weights, bias,  output,     state, attributes};
#else
  const typename Gru::desc gru(kKind, kDirection, input, state, input_weights, hidden_weights, bias,
                               output, state);
  return {gru, attributes, engine};
#endif
}

// A copy of a layer's weights, in oneDNN's plain layouts.
struct OneDnnWeights {
  Tensor input;   // [input_size,gate,H]
  Tensor hidden;  // [H,gate,H]
  Tensor bias;    // [4,H]: each gate's two biases summed, except that reset-after keeps b_hn apart.
};

absl::StatusOr<OneDnnWeights> ToOneDnnWeights(const GruCell& cell, const GruWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRU_ONEDNN_COMMON_H_
