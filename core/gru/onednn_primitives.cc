#include "gruve/gru/onednn_primitives.h"

#include <map>
#include <mutex>
#include <vector>

#include "gruve/gru/onednn_call.h"
#include "gruve/gru/onednn_descriptor.h"
#include "gruve/gru/onednn_weights.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// oneDNN asks for a layout that depends on the shape. Past this many copies of a matrix, a new
// shape makes do with the plain one.
constexpr size_t kMaxWeightLayouts = 4;

class PrimitiveCache final : public OneDnnPrimitives {
 public:
  PrimitiveCache(const GruCell& cell, OneDnnWeights weights)
      : cell_(cell), weights_(std::move(weights)) {
    const OneDnnLayouts plain(cell, 1, 1, OneDnnLayouts::Tag::ldigo);
    input_copies_.emplace_back(plain.input_weights, engine_, weights_.input.data());
    hidden_copies_.emplace_back(plain.hidden_weights, engine_, weights_.hidden.data());
    bias_memory_ = {plain.bias, engine_, weights_.bias.data()};
  }

  absl::StatusOr<int64_t> ScratchpadBytes(int64_t frames, int64_t batch) override {
    int64_t bytes = 0;
    GRUVE_RETURN_IF_ERROR(CallOneDnn([&] { bytes = Find(frames, batch).scratchpad.get_size(); }));
    return bytes;
  }

  absl::Status Execute(const Call& call) override {
    return CallOneDnn([&] {
      const Entry& entry = Find(call.frames, call.batch);
      const auto wrap = [&](const dnnl::memory::desc& layout, const void* data) {
        return dnnl::memory(layout, engine_, const_cast<void*>(data));
      };
      dnnl::stream stream(engine_);
      entry.primitive.execute(stream,
                              {{DNNL_ARG_SRC_LAYER, wrap(entry.layouts.input, call.input)},
                               {DNNL_ARG_SRC_ITER, wrap(entry.layouts.state, call.initial_state)},
                               {DNNL_ARG_WEIGHTS_LAYER, entry.input_weights},
                               {DNNL_ARG_WEIGHTS_ITER, entry.hidden_weights},
                               {DNNL_ARG_BIAS, bias_memory_},
                               {DNNL_ARG_DST_LAYER, wrap(entry.layouts.output, call.output)},
                               {DNNL_ARG_DST_ITER, wrap(entry.layouts.state, call.final_state)},
                               {DNNL_ARG_SCRATCHPAD, wrap(entry.scratchpad, call.scratchpad)}});
      stream.wait();
    });
  }

 private:
  struct Entry {
    OneDnnLayouts layouts;
    dnnl::memory::desc scratchpad;
    dnnl::memory input_weights;
    dnnl::memory hidden_weights;
    dnnl::primitive primitive;
  };

  const Entry& Find(int64_t frames, int64_t batch) {
    const std::lock_guard lock(mutex_);
    const std::pair shape(frames, batch);
    if (const auto found = entries_.find(shape); found != entries_.end()) return found->second;
    Entry entry = cell_.reset == ResetForm::kAfter ? Make<dnnl::lbr_gru_forward>(frames, batch)
                                                   : Make<dnnl::gru_forward>(frames, batch);
    return entries_.emplace(shape, std::move(entry)).first->second;
  }

  template <typename Gru>
  Entry Make(int64_t frames, int64_t batch) {
    OneDnnLayouts layouts(cell_, frames, batch, OneDnnLayouts::Tag::any);
    auto gru = DescribeOneDnnGru<Gru>(engine_, layouts);
    if (!HasRoom(input_copies_, gru.weights_layer_desc()) ||
        !HasRoom(hidden_copies_, gru.weights_iter_desc())) {
      layouts = OneDnnLayouts(cell_, frames, batch, OneDnnLayouts::Tag::ldigo);
      gru = DescribeOneDnnGru<Gru>(engine_, layouts);
    }
    return {layouts, gru.scratchpad_desc(), InLayout(input_copies_, gru.weights_layer_desc()),
            InLayout(hidden_copies_, gru.weights_iter_desc()), Gru(gru)};
  }

  static const dnnl::memory* FindCopy(const std::vector<dnnl::memory>& copies,
                                      const dnnl::memory::desc& layout) {
    for (const dnnl::memory& copy : copies) {
      if (copy.get_desc() == layout) return &copy;
    }
    return nullptr;
  }

  static bool HasRoom(const std::vector<dnnl::memory>& copies, const dnnl::memory::desc& layout) {
    return copies.size() < kMaxWeightLayouts || FindCopy(copies, layout) != nullptr;
  }

  dnnl::memory InLayout(std::vector<dnnl::memory>& copies, const dnnl::memory::desc& layout) {
    if (const dnnl::memory* copy = FindCopy(copies, layout)) return *copy;
    dnnl::memory copy(layout, engine_);
    dnnl::stream stream(engine_);
    dnnl::reorder(copies.front(), copy).execute(stream, copies.front(), copy);
    stream.wait();
    return copies.emplace_back(copy);
  }

  const GruCell cell_;
  const OneDnnWeights weights_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::memory bias_memory_;

  std::mutex mutex_;                        // Guards what follows. An entry never changes or moves.
  std::vector<dnnl::memory> input_copies_;  // The plain layout first.
  std::vector<dnnl::memory> hidden_copies_;
  std::map<std::pair<int64_t, int64_t>, Entry> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<OneDnnPrimitives>> OneDnnPrimitives::Create(
    const GruCell& cell, const GruWeights& weights) {
  GRUVE_ASSIGN_OR_RETURN(const OneDnnWeights plain, ToOneDnnWeights(cell, weights));
  std::unique_ptr<OneDnnPrimitives> primitives;
  GRUVE_RETURN_IF_ERROR(
      CallOneDnn([&] { primitives = std::make_unique<PrimitiveCache>(cell, plain); }));
  return primitives;
}

}  // namespace gruve
