// The oneDNN engine. A oneDNN primitive takes only packed, forward sequences of equal length. So a
// pass is cut into spans of time in which the same sequences have frames, and the inputs of each
// span are gathered into a packed buffer.

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <map>
#include <unordered_map>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/recurrent/engines.h"
#include "gruve/recurrent/onednn_common.h"
#include "gruve/recurrent/sequences.h"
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
    const float* initial_state;  // [batch,state_size]
    const float* initial_cell;   // [batch,units], if there is a cell state.
    float* output;               // [frames,batch,state_size]
    float* final_state;          // [batch,state_size]
    float* final_cell;           // [batch,units], if there is a cell state.
    void* scratchpad;            // At least ScratchpadBytes().
  };

  // Throws dnnl::error.
  explicit PrimitiveCache(OneDnnDefinition cell) : cell_(std::move(cell)) {
    const OneDnnLayouts plain(cell_, 1, 1, /*plain=*/true);
    for (int i = 0; i < kOneDnnWeightCount; ++i) {
      if (!cell_.weights[i].IsDefined()) continue;
      copies_[i].emplace_back(plain.weights[i], engine_, cell_.weights[i].data());
    }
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
      const OneDnnLayouts& layouts = entry.layouts;
      std::unordered_map<int, dnnl::memory> arguments = entry.weights;
      arguments.insert({{DNNL_ARG_SRC_LAYER, wrap(layouts.input, call.input)},
                        {DNNL_ARG_SRC_ITER, wrap(layouts.state, call.initial_state)},
                        {DNNL_ARG_DST_LAYER, wrap(layouts.output, call.output)},
                        {DNNL_ARG_DST_ITER, wrap(layouts.state, call.final_state)},
                        {DNNL_ARG_SCRATCHPAD, wrap(entry.scratchpad, call.scratchpad)}});
      if (cell_.shape.has_cell_state) {
        arguments.insert({{DNNL_ARG_SRC_ITER_C, wrap(layouts.cell_state, call.initial_cell)},
                          {DNNL_ARG_DST_ITER_C, wrap(layouts.cell_state, call.final_cell)}});
      }
      dnnl::stream stream(engine_);
      entry.primitive.execute(stream, arguments);
      stream.wait();
    });
  }

 private:
  struct Entry {
    OneDnnLayouts layouts;
    dnnl::memory::desc scratchpad;
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> weights;  // By the number of their argument.
  };

  const Entry& Find(int64_t frames, int64_t batch) {
    const MutexLock lock(mutex_);
    const std::pair shape(frames, batch);
    if (const auto found = entries_.find(shape); found != entries_.end()) return found->second;
    return entries_.emplace(shape, Make(frames, batch)).first->second;
  }

  Entry Make(int64_t frames, int64_t batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    OneDnnLayouts layouts(cell_, frames, batch, /*plain=*/false);
    dnnl::primitive_desc described = DescribeOneDnnCell(engine_, cell_.kind, layouts);
    bool has_room = true;
    for (int i = 0; i < kOneDnnWeightCount; ++i) {
      has_room = has_room && HasRoom(copies_[i], WantedLayout(described, i));
    }
    if (!has_room) {
      layouts = OneDnnLayouts(cell_, frames, batch, /*plain=*/true);
      described = DescribeOneDnnCell(engine_, cell_.kind, layouts);
    }
    Entry entry = {layouts, described.scratchpad_desc(), dnnl::primitive(described)};
    for (int i = 0; i < kOneDnnWeightCount; ++i) {
      if (copies_[i].empty()) continue;
      entry.weights[kOneDnnWeightArguments[i]] = InLayout(copies_[i], WantedLayout(described, i));
    }
    return entry;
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

  const OneDnnDefinition cell_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};

  Mutex mutex_;
  // The weights in each layout that a primitive has asked for. The plain layout is first.
  std::array<std::vector<dnnl::memory>, kOneDnnWeightCount> copies_ ABSL_GUARDED_BY(mutex_);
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

class OneDnnLayer final : public RecurrentLayer {
 public:
  OneDnnLayer(const CellShape& shape, std::unique_ptr<PrimitiveCache> primitives)
      : shape_(shape), primitives_(std::move(primitives)) {}

  absl::Status Run(const RecurrentPass& pass, Scratch& scratch) const override {
    GRUVE_RETURN_IF_ERROR(CheckPass(shape_, pass));
    const FlushDenormals flush;
    Sequences sequences(shape_, pass);
    std::array<Sequence, kOneDnnBatch> storage;
    for (int64_t left = sequences.count(); left > 0; left -= kOneDnnBatch) {
      const std::span group(storage.data(), std::min(left, kOneDnnBatch));
      // Between spans, each state is kept in the memory of the final state.
      for (Sequence& sequence : group) {
        sequence = sequences.Next(shape_.has_cell_state);
        sequences.ReadInitialCell(sequence, sequence.final_cell);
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
    const int64_t inputs = shape_.input_size;
    const int64_t outputs = shape_.state_size;
    const int64_t cells = sequences.cell_size();
    const int64_t count = std::ssize(active);
    const int64_t batch = BatchBucket(count);
    const auto aligned = [](int64_t floats) { return (floats + 15) / 16 * 16; };
    const int64_t input_floats = aligned(frames * batch * inputs);
    const int64_t output_floats = aligned(frames * batch * outputs);
    const int64_t state_floats = aligned(batch * outputs);
    const int64_t cell_floats = aligned(batch * cells);
    const int64_t floats = input_floats + output_floats + 2 * state_floats + 2 * cell_floats;
    GRUVE_ASSIGN_OR_RETURN(const int64_t pad_bytes, primitives_->ScratchpadBytes(frames, batch));
    GRUVE_ASSIGN_OR_RETURN(const std::span memory,
                           scratch.Reserve(floats * sizeof(float) + pad_bytes));
    auto* input = reinterpret_cast<float*>(memory.data());
    float* output = input + input_floats;
    float* before = output + output_floats;
    float* after = before + state_floats;
    float* cells_before = after + state_floats;
    float* cells_after = cells_before + cell_floats;

    for (int64_t t = 0; t < frames; ++t) {
      const int64_t frame = sequences.FrameAfter(done + t);
      float* to = input + t * batch * inputs;
      for (const Sequence* sequence : active)
        to = std::copy_n(sequences.Input(*sequence, frame), inputs, to);
      std::fill_n(to, (batch - count) * inputs, 0.0F);
    }
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(active[i]->final_state, outputs, before + i * outputs);
      std::copy_n(active[i]->final_cell, cells, cells_before + i * cells);
    }
    std::fill_n(before + count * outputs, (batch - count) * outputs, 0.0F);
    std::fill_n(cells_before + count * cells, (batch - count) * cells, 0.0F);

    GRUVE_RETURN_IF_ERROR(primitives_->Execute({frames, batch, input, before, cells_before, output,
                                                after, cells_after, cells_after + cell_floats}));

    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(after + i * outputs, outputs, active[i]->final_state);
      std::copy_n(cells_after + i * cells, cells, active[i]->final_cell);
      for (int64_t t = 0; t < frames && active[i]->output != nullptr; ++t) {
        std::copy_n(output + (t * batch + i) * outputs, outputs,
                    sequences.Output(*active[i], sequences.FrameAfter(done + t)));
      }
    }
    return absl::OkStatus();
  }

  CellShape shape_;
  std::unique_ptr<PrimitiveCache> primitives_;
};

}  // namespace

PackedLayer PackOneDnnLayer(const CellDefinition& cell) {
  GRUVE_ASSIGN_OR_RETURN(const OneDnnDefinition plain, OneDnnDefinition::From(cell));
  std::unique_ptr<PrimitiveCache> primitives;
  GRUVE_RETURN_IF_ERROR(CallOneDnn([&] { primitives = std::make_unique<PrimitiveCache>(plain); }));
  return std::make_unique<OneDnnLayer>(cell.shape, std::move(primitives));
}

}  // namespace gruve
