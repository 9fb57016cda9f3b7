#include "gruve/recurrent/onednn_common.h"

#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// `arguments` are what follows the kind of propagation in the primitive's description.
template <typename Primitive, typename... Arguments>
dnnl::primitive_desc DescribePrimitive(const dnnl::engine& engine, const Arguments&... arguments) {
  constexpr auto kKind = dnnl::prop_kind::forward_inference;
  dnnl::primitive_attr attributes;
  // The library's own scratchpad would tie a primitive to one thread.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  return typename Primitive::primitive_desc(engine, kKind, arguments..., attributes);
#else
  return typename Primitive::primitive_desc(typename Primitive::desc(kKind, arguments...),
                                            attributes, engine);
#endif
}

}  // namespace

absl::StatusOr<OneDnnDefinition> OneDnnDefinition::From(const CellDefinition& cell) {
  const CellShape& shape = cell.shape;
  const GateWeights& from = cell.weights;
  if (!cell.onednn) return absl::InternalError(absl::StrCat("oneDNN cannot run ", shape.name));
  OneDnnDefinition plain = {.kind = *cell.onednn, .shape = shape};
  auto& to = plain.weights;
  const bool keeps_last_bias = plain.kind == OneDnnCell::kLinearBeforeResetGru;
  GRUVE_ASSIGN_OR_RETURN(to[kOneDnnInput], Zeros({shape.input_size, shape.gates, shape.units}));
  GRUVE_ASSIGN_OR_RETURN(to[kOneDnnHidden], Zeros({shape.state_size, shape.gates, shape.units}));
  GRUVE_ASSIGN_OR_RETURN(to[kOneDnnBias],
                         Zeros({shape.gates + (keeps_last_bias ? 1 : 0), shape.units}));
  const auto add_bias = [&](const Tensor& bias, int64_t part) {
    float* sums = to[kOneDnnBias].data<float>() + part * shape.units;
    for (int64_t i = 0; i < bias.element_count(); ++i) {
      sums[i] += bias.data<float>()[i * bias.dims().stride()];
    }
  };
  for (int64_t gate = 0; gate < shape.gates; ++gate) {
    GRUVE_RETURN_IF_ERROR(Copy(from.input[gate], to[kOneDnnInput].At(gate, 1)));
    GRUVE_RETURN_IF_ERROR(Copy(from.hidden[gate], to[kOneDnnHidden].At(gate, 1)));
    add_bias(from.input_bias[gate], gate);
    add_bias(from.hidden_bias[gate], keeps_last_bias && gate + 1 == shape.gates ? gate + 1 : gate);
  }
  if (from.projection.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(to[kOneDnnProjection], CopyOf(from.projection));
  }
  if (from.peepholes.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(to[kOneDnnPeepholes], CopyOf(from.peepholes));
  }
  return plain;
}

OneDnnLayouts::OneDnnLayouts(const OneDnnDefinition& cell, int64_t frames, int64_t batch,
                             bool plain) {
  using Tag = dnnl::memory::format_tag;
  constexpr auto kFloat = dnnl::memory::data_type::f32;
  constexpr std::array<Tag, kOneDnnWeightCount> kPlainTags = {Tag::ldigo, Tag::ldigo, Tag::ldio,
                                                              Tag::ldgo, Tag::ldgo};
  const CellShape& shape = cell.shape;
  using Layout = dnnl::memory::desc;
  input = Layout({frames, batch, shape.input_size}, kFloat, Tag::tnc);
  output = Layout({frames, batch, shape.state_size}, kFloat, Tag::tnc);
  state = Layout({1, 1, batch, shape.state_size}, kFloat, Tag::ldnc);
  if (shape.has_cell_state) cell_state = Layout({1, 1, batch, shape.units}, kFloat, Tag::ldnc);
  for (int i = 0; i < kOneDnnWeightCount; ++i) {
    if (!cell.weights[i].IsDefined()) continue;
    dnnl::memory::dims sizes = {1, 1};
    for (const int64_t size : cell.weights[i].shape()) sizes.push_back(size);
    weights[i] = Layout(sizes, kFloat, plain || i >= kOneDnnBias ? kPlainTags[i] : Tag::any);
  }
}

dnnl::primitive_desc DescribeOneDnnCell(const dnnl::engine& engine, OneDnnCell kind,
                                        const OneDnnLayouts& layouts) {
  constexpr auto kDirection = dnnl::rnn_direction::unidirectional_left2right;
  const auto& [x, y, h, c, weights] = layouts;
  const auto& [input, hidden, projection, bias, peepholes] = weights;
  if (kind == OneDnnCell::kGru) {
    return DescribePrimitive<dnnl::gru_forward>(engine, kDirection, x, h, input, hidden, bias, y,
                                                h);
  }
  if (kind == OneDnnCell::kLinearBeforeResetGru) {
    return DescribePrimitive<dnnl::lbr_gru_forward>(engine, kDirection, x, h, input, hidden, bias,
                                                    y, h);
  }
  if (kind == OneDnnCell::kLstm) {
    return DescribePrimitive<dnnl::lstm_forward>(engine, kDirection, x, h, c, input, hidden,
                                                 peepholes, projection, bias, y, h, c);
  }
  const auto activation =
      kind == OneDnnCell::kTanhRnn ? dnnl::algorithm::eltwise_tanh : dnnl::algorithm::eltwise_relu;
  return DescribePrimitive<dnnl::vanilla_rnn_forward>(engine, activation, kDirection, x, h, input,
                                                      hidden, bias, y, h);
}

}  // namespace gruve
