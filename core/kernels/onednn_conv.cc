#include "gruve/kernels/onednn_conv.h"

#include <string_view>

#include "gruve/kernels/onednn_call.h"

namespace gruve {
namespace {

class ConvPrimitive final : public OneDnnConv {
 public:
  // Throws dnnl::error.
  ConvPrimitive(const Geometry& geometry, const Tensor& filter, Tensor bias)
      : bias_values_(std::move(bias)),
        bias_({{bias_values_.size(0)}, kType, Tag::a}, engine_, bias_values_.data()),
        in_(ImageLayout(geometry.input)),
        out_(ImageLayout(geometry.output)) {
    dnnl::memory::dims sizes;
    dnnl::memory::dims strides;
    for (const int axis : {0, 4, 3, 1, 2}) {
      // oneDNN has faster code for a filter without an axis of groups.
      if (axis == 0 && filter.size(0) == 1) continue;
      sizes.push_back(filter.size(axis));
      strides.push_back(filter.dims().stride(axis));
    }
    const auto description = Describe(geometry, Layout(sizes, kType, Tag::any));
    is_optimised_ = !std::string_view(description.impl_info_str()).starts_with("ref");
    scratchpad_ = description.scratchpad_desc();
    primitive_ = dnnl::convolution_forward(description);
    dnnl::memory plain(Layout(sizes, kType, strides), engine_, filter.data());
    weights_ = {description.weights_desc(), engine_};
    dnnl::stream stream(engine_);
    dnnl::reorder(plain, weights_).execute(stream, plain, weights_);
    stream.wait();
  }

  bool is_optimised() const { return is_optimised_; }

  int64_t scratch_bytes() const override { return static_cast<int64_t>(scratchpad_.get_size()); }

  absl::Status Run(const float* in, float* out, std::byte* scratch) const override {
    return CallOneDnn([&] {
      dnnl::stream stream(engine_);
      primitive_.execute(stream, {{DNNL_ARG_SRC, {in_, engine_, const_cast<float*>(in)}},
                                  {DNNL_ARG_WEIGHTS, weights_},
                                  {DNNL_ARG_BIAS, bias_},
                                  {DNNL_ARG_DST, {out_, engine_, out}},
                                  {DNNL_ARG_SCRATCHPAD, {scratchpad_, engine_, scratch}}});
      stream.wait();
    });
  }

 private:
  using Layout = dnnl::memory::desc;
  using Tag = dnnl::memory::format_tag;
  static constexpr auto kType = dnnl::memory::data_type::f32;

  static Layout ImageLayout(const Shape& shape) {
    return {{shape[0], shape[3], shape[1], shape[2]}, kType, Tag::nhwc};
  }

  dnnl::convolution_forward::primitive_desc Describe(const Geometry& geometry,
                                                     const Layout& weights) const {
    // oneDNN counts the gap between two taps, and not their distance.
    const dnnl::memory::dims gaps = {geometry.dilations[0] - 1, geometry.dilations[1] - 1};
    const dnnl::memory::dims strides(geometry.strides.begin(), geometry.strides.end());
    const dnnl::memory::dims before(geometry.before.begin(), geometry.before.end());
    const dnnl::memory::dims after(geometry.after.begin(), geometry.after.end());
    constexpr auto kKind = dnnl::prop_kind::forward_inference;
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    return {engine_, kKind,   kDirect, in_,    weights, bias_.get_desc(),
            out_,    strides, gaps,    before, after,   attributes};
#else
    return {{kKind, kDirect, in_, weights, bias_.get_desc(), out_, strides, gaps, before, after},
            attributes,
            engine_};
#endif
  }

  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  const Tensor bias_values_;
  const dnnl::memory bias_;
  const Layout in_;
  const Layout out_;
  Layout scratchpad_;
  dnnl::memory weights_;
  dnnl::convolution_forward primitive_;
  bool is_optimised_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const OneDnnConv>> OneDnnConv::Create(const Geometry& geometry,
                                                                     const Tensor& filter,
                                                                     const Tensor& bias) {
  std::shared_ptr<ConvPrimitive> conv;
  GRUVE_RETURN_IF_ERROR(
      CallOneDnn([&] { conv = std::make_shared<ConvPrimitive>(geometry, filter, bias); }));
  if (conv->is_optimised()) return conv;
  return absl::UnimplementedError("oneDNN has only its reference code for this convolution");
}

}  // namespace gruve
