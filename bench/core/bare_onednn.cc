#include "bare_onednn.h"

#include <omp.h>

#include <memory>
#include <vector>

#include "gruve/gru/onednn_common.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class BareGru {
 public:
  BareGru(const GruCell& cell, OneDnnWeights weights, const GruPass& pass)
      : weights_(std::move(weights)) {
    const int64_t frames = pass.input.size(1);
    const int64_t batch = pass.input.size(2);
    const OneDnnLayouts plain(cell, frames, batch, OneDnnLayouts::Tag::ldigo);
    const auto gru = DescribeOneDnnGru<dnnl::lbr_gru_forward>(
        engine_, {cell, frames, batch, OneDnnLayouts::Tag::any});
    primitive_ = dnnl::lbr_gru_forward(gru);
    Bind(DNNL_ARG_SRC_LAYER, {plain.input, engine_, pass.input.data()});
    Bind(DNNL_ARG_SRC_ITER, {plain.state, engine_, pass.initial_state.data()});
    Bind(DNNL_ARG_WEIGHTS_LAYER, Reordered({plain.input_weights, engine_, weights_.input.data()},
                                           gru.weights_layer_desc()));
    Bind(DNNL_ARG_WEIGHTS_ITER, Reordered({plain.hidden_weights, engine_, weights_.hidden.data()},
                                          gru.weights_iter_desc()));
    Bind(DNNL_ARG_BIAS, {plain.bias, engine_, weights_.bias.data()});
    Bind(DNNL_ARG_DST_LAYER, {plain.output, engine_, pass.output.data()});
    Bind(DNNL_ARG_DST_ITER, {plain.state, engine_, pass.final_state.data()});
    Bind(DNNL_ARG_SCRATCHPAD, {gru.scratchpad_desc(), engine_});
  }

  // Through the C interface, which spares the C++ one's copy of the arguments.
  absl::Status Execute() const {
    const dnnl_status_t status = dnnl_primitive_execute(
        primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data());
    dnnl_stream_wait(stream_.get());
    return status == dnnl_success ? absl::OkStatus() : absl::InternalError("oneDNN failed to run");
  }

 private:
  void Bind(int name, const dnnl::memory& memory) {
    arguments_.push_back({name, memories_.emplace_back(memory).get()});
  }

  dnnl::memory Reordered(dnnl::memory from, const dnnl::memory::desc& layout) {
    dnnl::memory to(layout, engine_);
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
    return to;
  }

  OneDnnWeights weights_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive primitive_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace

absl::StatusOr<std::function<absl::Status()>> PrepareBareOneDnn(const GruCell& cell,
                                                                const GruWeights& weights,
                                                                const GruPass& pass) {
  omp_set_num_threads(1);
  GRUVE_ASSIGN_OR_RETURN(OneDnnWeights plain, ToOneDnnWeights(cell, weights));
  try {
    return
        [gru = std::make_shared<BareGru>(cell, std::move(plain), pass)] { return gru->Execute(); };
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
}

std::string OneDnnVersion() {
  const dnnl::version_t& version = *dnnl::version();
  return absl::StrCat(version.major, ".", version.minor, ".", version.patch);
}

}  // namespace gruve
