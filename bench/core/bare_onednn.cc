#include "bare_onednn.h"

#include <omp.h>

#include <memory>
#include <vector>

#include "gruve/recurrent/onednn_common.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class BarePrimitive {
 public:
  BarePrimitive(const OneDnnDefinition& cell, const RecurrentPass& pass) {
    const int64_t frames = pass.input.size(1);
    const int64_t batch = pass.input.size(2);
    const OneDnnLayouts plain(cell, frames, batch, /*plain=*/true);
    const dnnl::primitive_desc described =
        DescribeOneDnnCell(engine_, cell.kind, {cell, frames, batch, /*plain=*/false});
    primitive_ = dnnl::primitive(described);
    for (int i = 0; i < kOneDnnWeightCount; ++i) {
      if (!cell.weights[i].IsDefined()) continue;
      Bind(kOneDnnWeightArguments[i], Reordered({plain.weights[i], engine_, cell.weights[i].data()},
                                                WantedLayout(described, i)));
    }
    Bind(DNNL_ARG_SRC_LAYER, {plain.input, engine_, pass.input.data()});
    Bind(DNNL_ARG_SRC_ITER, {plain.state, engine_, pass.initial_state.data()});
    Bind(DNNL_ARG_DST_LAYER, {plain.output, engine_, pass.output.data()});
    Bind(DNNL_ARG_DST_ITER, {plain.state, engine_, pass.final_state.data()});
    Bind(DNNL_ARG_SCRATCHPAD, {described.scratchpad_desc(), engine_});
    if (!cell.shape.has_cell_state) return;
    Bind(DNNL_ARG_SRC_ITER_C, {plain.cell_state, engine_, pass.initial_cell.data()});
    Bind(DNNL_ARG_DST_ITER_C, {plain.cell_state, engine_, pass.final_cell.data()});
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

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive primitive_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace

absl::StatusOr<std::function<absl::Status()>> PrepareBareOneDnn(const CellDefinition& cell,
                                                                const RecurrentPass& pass) {
  omp_set_num_threads(1);
  GRUVE_ASSIGN_OR_RETURN(const OneDnnDefinition plain, OneDnnDefinition::From(cell));
  try {
    return [bare = std::make_shared<BarePrimitive>(plain, pass)] { return bare->Execute(); };
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
}

std::string OneDnnVersion() {
  const dnnl::version_t& version = *dnnl::version();
  return absl::StrCat(version.major, ".", version.minor, ".", version.patch);
}

}  // namespace gruve
