// Helpers that every engine uses to check a GruPass, and to read it as separate sequences.

#ifndef GRUVE_GRU_SEQUENCES_H_
#define GRUVE_GRU_SEQUENCES_H_

#include <algorithm>
#include <cstdint>

#include "gruve/gru/engine.h"

namespace gruve {

absl::Status CheckPass(const GruCell& cell, const GruPass& pass);

// Pointers to the start of one sequence's data. Each is null if the pass leaves it undefined.
struct Sequence {
  const float* input;
  const float* initial_state;
  const uint8_t* mask;
  int64_t length;
  float* output;
  float* final_state;
};

// Reads a checked pass, which must outlive it, as R × B sequences.
class Sequences {
 public:
  // Next() starts at sequence `first`.
  Sequences(const GruCell& cell, const GruPass& pass, int64_t first = 0)
      : pass_(pass),
        units_(cell.hidden_size),
        frames_(pass.input.size(1)),
        input_stride_(pass.input.dims().stride(1)),
        mask_stride_(pass.mask.dims().stride(1)),
        output_stride_(pass.output.dims().stride(1)) {
    if (first == 0) return;
    row_ = first / pass.input.size(2);
    member_ = first % pass.input.size(2);
  }

  int64_t count() const { return pass_.input.size(0) * pass_.input.size(2); }
  int64_t frames() const { return frames_; }
  // Returns the index of the frame that is computed after `done` others.
  int64_t FrameAfter(int64_t done) const { return pass_.reverse ? frames_ - 1 - done : done; }

  // Returns the next sequence.
  [[gnu::always_inline]] Sequence Next() {
    const int32_t* length = Find<const int32_t>(pass_.lengths, 1);
    const Sequence sequence = {.input = Find<const float>(pass_.input, 2),
                               .initial_state = Find<const float>(pass_.initial_state, 1),
                               .mask = Find<const uint8_t>(pass_.mask, 2),
                               .length = length != nullptr ? *length : frames_,
                               .output = Find<float>(pass_.output, 2),
                               .final_state = Find<float>(pass_.final_state, 1)};
    if (++member_ == pass_.input.size(2)) {
      member_ = 0;
      ++row_;
    }
    return sequence;
  }

  bool Has(const Sequence& sequence, int64_t frame) const {
    return frame < sequence.length &&
           (sequence.mask == nullptr || sequence.mask[frame * mask_stride_] != 0);
  }
  const float* Input(const Sequence& sequence, int64_t frame) const {
    return sequence.input + frame * input_stride_;
  }
  // Returns null if no output is wanted.
  float* Output(const Sequence& sequence, int64_t frame) const {
    return sequence.output != nullptr ? sequence.output + frame * output_stride_ : nullptr;
  }

  // Writes zeros as the output of a frame that is masked, or past the sequence's length.
  void Skip(const Sequence& sequence, int64_t frame) const {
    if (float* output = Output(sequence, frame)) std::fill_n(output, units_, 0.0F);
  }
  template <typename T>
  void ReadInitialState(const Sequence& sequence, T* state) const {
    if (sequence.initial_state != nullptr) {
      std::copy_n(sequence.initial_state, units_, state);
    } else {
      std::fill_n(state, units_, T{0});
    }
  }

 private:
  template <typename T>
  T* Find(const Tensor& tensor, int batch_axis) const {
    // An empty view may point anywhere, or nowhere.
    if (!tensor.IsDefined() || tensor.size(1) == 0) return nullptr;
    const Dims& dims = tensor.dims();
    return tensor.data<T>() + row_ * dims.stride(0) + member_ * dims.stride(batch_axis);
  }

  const GruPass& pass_;
  int64_t units_;
  int64_t frames_;
  int64_t input_stride_;
  int64_t mask_stride_;
  int64_t output_stride_;
  int64_t row_ = 0;
  int64_t member_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_GRU_SEQUENCES_H_
