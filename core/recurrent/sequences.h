// Helpers that every engine uses to check a RecurrentPass, and to read it as separate sequences.

#ifndef GRUVE_RECURRENT_SEQUENCES_H_
#define GRUVE_RECURRENT_SEQUENCES_H_

#include <algorithm>
#include <cstdint>

#include "gruve/recurrent/cell_definition.h"
#include "gruve/recurrent/layer.h"

namespace gruve {

absl::Status CheckPass(const CellShape& shape, const RecurrentPass& pass);

// Pointers to the start of one sequence's data. Each is null if the pass leaves it undefined.
struct Sequence {
  const float* input;
  const float* initial_state;
  const uint8_t* mask;
  int64_t length;
  float* output;
  float* final_state;
  const float* initial_cell;
  float* final_cell;
};

// Reads a checked pass, which must outlive it, as R × B sequences.
class Sequences {
 public:
  // Next() starts at sequence `first`.
  Sequences(const CellShape& shape, const RecurrentPass& pass, int64_t first = 0)
      : pass_(pass),
        state_size_(shape.state_size),
        cell_size_(shape.has_cell_state ? shape.units : 0),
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
  // Returns 0 if there is no cell state.
  int64_t cell_size() const { return cell_size_; }
  // Returns the index of the frame that is computed after `done` others.
  int64_t FrameAfter(int64_t done) const { return pass_.reverse ? frames_ - 1 - done : done; }

  // Returns the next sequence. A constant `has_cell_state` spares the other cells any cost.
  [[gnu::always_inline]] Sequence Next(bool has_cell_state) {
    const int32_t* length = Find<const int32_t>(pass_.lengths, 1);
    const Sequence sequence = {
        .input = Find<const float>(pass_.input, 2),
        .initial_state = Find<const float>(pass_.initial_state, 1),
        .mask = Find<const uint8_t>(pass_.mask, 2),
        .length = length != nullptr ? *length : frames_,
        .output = Find<float>(pass_.output, 2),
        .final_state = Find<float>(pass_.final_state, 1),
        .initial_cell = has_cell_state ? Find<const float>(pass_.initial_cell, 1) : nullptr,
        .final_cell = has_cell_state ? Find<float>(pass_.final_cell, 1) : nullptr};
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
    if (float* output = Output(sequence, frame)) std::fill_n(output, state_size_, 0.0F);
  }
  template <typename T>
  void ReadInitialState(const Sequence& sequence, T* state) const {
    CopyOrClear(sequence.initial_state, state_size_, state);
  }
  template <typename T>
  void ReadInitialCell(const Sequence& sequence, T* cell) const {
    CopyOrClear(sequence.initial_cell, cell_size_, cell);
  }

 private:
  template <typename T>
  static void CopyOrClear(const float* from, int64_t count, T* to) {
    if (from != nullptr) {
      std::copy_n(from, count, to);
    } else {
      std::fill_n(to, count, T{0});
    }
  }

  template <typename T>
  T* Find(const Tensor& tensor, int batch_axis) const {
    // An empty view may point anywhere, or nowhere.
    if (!tensor.IsDefined() || tensor.size(1) == 0) return nullptr;
    const Dims& dims = tensor.dims();
    return tensor.data<T>() + row_ * dims.stride(0) + member_ * dims.stride(batch_axis);
  }

  const RecurrentPass& pass_;
  int64_t state_size_;
  int64_t cell_size_;
  int64_t frames_;
  int64_t input_stride_;
  int64_t mask_stride_;
  int64_t output_stride_;
  int64_t row_ = 0;
  int64_t member_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_RECURRENT_SEQUENCES_H_
