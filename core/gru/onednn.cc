// The oneDNN engine. A oneDNN primitive takes only packed, forward sequences of equal length. So a
// pass is cut into spans of time in which the same sequences have frames, and the inputs of each
// span are gathered into a packed buffer.

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <map>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/gru/engines.h"
#include "gruve/gru/onednn_common.h"
#include "gruve/gru/sequences.h"
#include "gruve/tensor/denormals.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// oneDNN chooses a layout of the weights that depends on the shape. Once a matrix has this many
// copies, a new shape uses the plain layout.
constexpr size_t kMaxWeightLayouts = 4;

// Owns one layer's weights, and a oneDNN primitive for each shape that has been asked for. The
// caller bounds their number by asking for few shapes. Any number of threads may use it at once.
class PrimitiveCache {
 public:
  // The buffers of one execution. They are packed, and do not overlap.
  struct Call {
    int64_t frames;
    int64_t batch;
    const float* input;          // [frames,batch,input_size]
    const float* initial_state;  // [batch,hidden_size]
    float* output;               // [frames,batch,hidden_size]
    float* final_state;          // [batch,hidden_size]
    void* scratchpad;            // At least ScratchpadBytes().
  };

  // Throws dnnl::error.
  PrimitiveCache(const GruCell& cell, OneDnnWeights weights)
      : cell_(cell), weights_(std::move(weights)) {
    const OneDnnLayouts plain(cell, 1, 1, OneDnnLayouts::Tag::ldigo);
    input_copies_.emplace_back(plain.input_weights, engine_, weights_.input.data());
    hidden_copies_.emplace_back(plain.hidden_weights, engine_, weights_.hidden.data());
    bias_memory_ = {plain.bias, engine_, weights_.bias.data()};
  }

  absl::StatusOr<int64_t> ScratchpadBytes(int64_t frames, int64_t batch) {
    int64_t bytes = 0;
    GRUVE_RETURN_IF_ERROR(CallOneDnn([&] { bytes = Find(frames, batch).scratchpad.get_size(); }));
    return bytes;
  }

  absl::Status Execute(const Call& call) {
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
    const MutexLock lock(mutex_);
    const std::pair shape(frames, batch);
    if (const auto found = entries_.find(shape); found != entries_.end()) return found->second;
    Entry entry = cell_.reset == ResetForm::kAfter ? Make<dnnl::lbr_gru_forward>(frames, batch)
                                                   : Make<dnnl::gru_forward>(frames, batch);
    return entries_.emplace(shape, std::move(entry)).first->second;
  }

  template <typename Gru>
  Entry Make(int64_t frames, int64_t batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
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

  Mutex mutex_;
  // The weights in each layout that a primitive has asked for. The plain layout is first.
  std::vector<dnnl::memory> input_copies_ ABSL_GUARDED_BY(mutex_);
  std::vector<dnnl::memory> hidden_copies_ ABSL_GUARDED_BY(mutex_);
  // An entry never changes or moves, so it can be used without the lock.
  std::map<std::pair<int64_t, int64_t>, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

// With the buckets below, a layer has at most 11 × 6 primitives.
constexpr int64_t kOneDnnBatch = 64;
constexpr int64_t kOneDnnFrames = 32;

// Sizes are rounded to a few values, called buckets. A batch is padded up to its bucket. Time
// cannot be padded, so it is run in pieces whose lengths are powers of two.
int64_t BatchBucket(uint64_t rows) { return rows <= 8 ? std::bit_ceil(rows) : (rows + 7) / 8 * 8; }
int64_t FrameBucket(uint64_t frames) { return std::bit_floor(frames); }

using Members = std::bitset<kOneDnnBatch>;

Members MembersAt(const Sequences& sequences, std::span<const Sequence> group, int64_t done) {
  Members members;
  for (size_t i = 0; i < group.size(); ++i) {
    members[i] = sequences.Has(group[i], sequences.FrameAfter(done));
  }
  return members;
}

class OneDnnLayer final : public GruLayer {
 public:
  OneDnnLayer(const GruCell& cell, std::unique_ptr<PrimitiveCache> primitives)
      : cell_(cell), primitives_(std::move(primitives)) {}

  absl::Status Run(const GruPass& pass, Scratch& scratch) const override {
    GRUVE_RETURN_IF_ERROR(CheckPass(cell_, pass));
    const FlushDenormals flush;
    Sequences sequences(cell_, pass);
    std::array<Sequence, kOneDnnBatch> storage;
    for (int64_t left = sequences.count(); left > 0; left -= kOneDnnBatch) {
      const std::span group(storage.data(), std::min(left, kOneDnnBatch));
      // Between spans, each state is kept in the memory of the final state.
      for (Sequence& sequence : group) {
        sequence = sequences.Next();
        sequences.ReadInitialState(sequence, sequence.final_state);
      }
      GRUVE_RETURN_IF_ERROR(RunGroup(sequences, group, scratch));
    }
    return absl::OkStatus();
  }

  Engine EngineFor(int64_t /*frames*/, int64_t /*batch*/) const override { return Engine::kOneDnn; }

 private:
  absl::Status RunGroup(const Sequences& sequences, std::span<const Sequence> group,
                        Scratch& scratch) const {
    for (int64_t done = 0; done < sequences.frames();) {
      const Members members = MembersAt(sequences, group, done);
      const int64_t most = std::min(sequences.frames() - done, kOneDnnFrames);
      int64_t frames = 1;
      while (frames < most && MembersAt(sequences, group, done + frames) == members) ++frames;
      frames = FrameBucket(frames);

      std::array<const Sequence*, kOneDnnBatch> active;
      size_t count = 0;
      for (size_t i = 0; i < group.size(); ++i) {
        if (members[i]) {
          active[count++] = &group[i];
          continue;
        }
        for (int64_t t = 0; t < frames; ++t)
          sequences.Skip(group[i], sequences.FrameAfter(done + t));
      }
      if (count > 0) {
        GRUVE_RETURN_IF_ERROR(RunSpan(sequences, {active.data(), count}, done, frames, scratch));
      }
      done += frames;
    }
    return absl::OkStatus();
  }

  absl::Status RunSpan(const Sequences& sequences, std::span<const Sequence* const> active,
                       int64_t done, int64_t frames, Scratch& scratch) const {
    const int64_t inputs = cell_.input_size;
    const int64_t units = cell_.hidden_size;
    const int64_t count = std::ssize(active);
    const int64_t batch = BatchBucket(count);
    const auto aligned = [](int64_t floats) { return (floats + 15) / 16 * 16; };
    const int64_t input_floats = aligned(frames * batch * inputs);
    const int64_t output_floats = aligned(frames * batch * units);
    const int64_t state_floats = aligned(batch * units);
    const int64_t floats = input_floats + output_floats + 2 * state_floats;
    GRUVE_ASSIGN_OR_RETURN(const int64_t pad_bytes, primitives_->ScratchpadBytes(frames, batch));
    GRUVE_ASSIGN_OR_RETURN(const std::span memory,
                           scratch.Reserve(floats * sizeof(float) + pad_bytes));
    auto* input = reinterpret_cast<float*>(memory.data());
    float* output = input + input_floats;
    float* before = output + output_floats;
    float* after = before + state_floats;

    for (int64_t t = 0; t < frames; ++t) {
      const int64_t frame = sequences.FrameAfter(done + t);
      float* to = input + t * batch * inputs;
      for (const Sequence* sequence : active)
        to = std::copy_n(sequences.Input(*sequence, frame), inputs, to);
      std::fill_n(to, (batch - count) * inputs, 0.0F);
    }
    float* state = before;
    for (const Sequence* sequence : active)
      state = std::copy_n(sequence->final_state, units, state);
    std::fill_n(state, (batch - count) * units, 0.0F);

    GRUVE_RETURN_IF_ERROR(
        primitives_->Execute({frames, batch, input, before, output, after, after + state_floats}));

    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(after + i * units, units, active[i]->final_state);
      for (int64_t t = 0; t < frames && active[i]->output != nullptr; ++t) {
        std::copy_n(output + (t * batch + i) * units, units,
                    sequences.Output(*active[i], sequences.FrameAfter(done + t)));
      }
    }
    return absl::OkStatus();
  }

  GruCell cell_;
  std::unique_ptr<PrimitiveCache> primitives_;
};

}  // namespace

PackedLayer PackOneDnnLayer(const GruCell& cell, const GruWeights& weights) {
  GRUVE_ASSIGN_OR_RETURN(const OneDnnWeights plain, ToOneDnnWeights(cell, weights));
  std::unique_ptr<PrimitiveCache> primitives;
  GRUVE_RETURN_IF_ERROR(
      CallOneDnn([&] { primitives = std::make_unique<PrimitiveCache>(cell, plain); }));
  return std::make_unique<OneDnnLayer>(cell, std::move(primitives));
}

}  // namespace gruve
