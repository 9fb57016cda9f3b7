// The release of Keras that saved a file, and each rule in which releases compute differently.
// docs/keras.md lists the rules for users. Each boundary was found in the sources of the releases
// on both sides of it.

#ifndef GRUVE_IMPORT_KERAS_VERSION_H_
#define GRUVE_IMPORT_KERAS_VERSION_H_

#include <tuple>

namespace gruve::keras {

// How a softmax leaves out masked scores. The ways differ only where all the scores are masked.
enum class SoftmaxMasking {
  // Subtracts 1e9 from them, which rounds small scores to equal values.
  kSubtract,
  // Replaces them with -1e9, which gives equal weights.
  kReplace,
  // Sets their weights to zero.
  kZero,
};

struct Version {
  int major = 2;
  int minor = 0;
  int patch = 0;
  // Up to 2.3, Keras was two libraries with the same numbers: the standalone package, and the copy
  // inside TensorFlow, whose version ends in "-tf". From 2.4 on, Keras 2 is always the latter.
  bool has_tf_suffix = false;

  bool IsAtLeast(int other_major, int other_minor = 0, int other_patch = 0) const {
    return std::tie(major, minor, patch) >= std::tie(other_major, other_minor, other_patch);
  }

  // Which frames the result of a merge layer keeps.
  enum class MergedMask { kKeptByEvery, kNoMask, kKeptByAny };
  MergedMask merged_mask() const {
    if (IsAtLeast(3, 4)) return MergedMask::kKeptByAny;
    return IsAtLeast(3) ? MergedMask::kNoMask : MergedMask::kKeptByEvery;
  }
  // Whether Multiply, Maximum and Minimum leave masked frames out of their result.
  bool merges_skip_masked_frames() const { return IsAtLeast(3, 4); }

  // Whether a layer that is called with `mask=` passes that mask on, in place of its input's.
  bool passes_on_mask_argument() const { return !IsAtLeast(3) || IsAtLeast(3, 11); }

  // Whether a mask propagates past a recurrent layer, Bidirectional or TimeDistributed. Keras
  // 3.16.0 dropped it without explanation, so a later release may do either.
  enum class MaskAfterSequenceLayer { kPassedOn, kDropped, kUnknown };
  MaskAfterSequenceLayer mask_after_sequence_layer() const {
    if (IsAtLeast(3, 16, 1)) return MaskAfterSequenceLayer::kUnknown;
    return IsAtLeast(3, 16) ? MaskAfterSequenceLayer::kDropped : MaskAfterSequenceLayer::kPassedOn;
  }

  // The ReLU layer of TensorFlow's Keras misspelled `supports_masking` at first.
  bool relu_layer_drops_mask() const { return is_inside_tensorflow() && !IsAtLeast(2, 5); }
  // `is_robust` is the layer's setting, which only late releases of Keras 2 have.
  SoftmaxMasking softmax_masking(bool is_robust) const {
    if (IsAtLeast(3, 10)) return SoftmaxMasking::kZero;
    return is_robust ? SoftmaxMasking::kReplace : SoftmaxMasking::kSubtract;
  }

  // These two are the rules of Attention and AdditiveAttention.
  SoftmaxMasking attention_masking() const {
    return IsAtLeast(3, 16) ? SoftmaxMasking::kZero : SoftmaxMasking::kSubtract;
  }
  bool attention_passes_on_mask() const { return merged_mask() != MergedMask::kNoMask; }

  // Whether MultiHeadAttention obeys the masks of its inputs, and passes on that of its query.
  bool multi_head_reads_masks() const { return IsAtLeast(2, 10); }
  // Whether it calls the backend's fused attention where it can, which has its own way to mask.
  bool multi_head_may_fuse() const { return IsAtLeast(3, 7); }
  // Whether it ignores `query_mask=`, and strips the masks from the tensors that it is given, so
  // that layers that run later find none on them.
  bool multi_head_strips_masks() const { return IsAtLeast(3, 8); }

  // Whether Bidirectional gives zeros at masked frames, where a layer alone repeats its output.
  bool bidirectional_zeroes_masked() const {
    return is_inside_tensorflow() ? IsAtLeast(2, 2, 4) : IsAtLeast(3);
  }
  // On a CPU, a GRU or LSTM of TensorFlow 2.0 and 2.1 repeats its output regardless, if it has the
  // settings that cuDNN supports.
  bool cudnn_form_never_zeroes_masked() const { return has_tf_suffix && !IsAtLeast(2, 3); }
  // Whether a cell's output is its initial state, and not zero, until the first unmasked frame.
  bool masked_output_starts_as_state() const { return !IsAtLeast(2, 2, has_tf_suffix ? 4 : 5); }
  // Those releases also give the first state of a stack of cells as its output at a masked frame,
  // and some of them list its states in reverse.
  bool has_legacy_stacked_states() const { return masked_output_starts_as_state(); }

  float hard_sigmoid_slope() const { return IsAtLeast(3) ? 1.0F / 6 : 0.2F; }
  // Before 2.4, "gelu" named a user's own function, which was often the tanh approximation.
  bool has_gelu() const { return IsAtLeast(2, 4); }
  // The floors under the sum of squares in UnitNormalization, and in Dot with `normalize`.
  double unit_norm_min_square() const { return IsAtLeast(3, 6) ? 1e-24 : 1e-12; }
  double dot_min_square() const {
    if (!IsAtLeast(3)) return 1e-12;
    return IsAtLeast(3, 0, 5) ? 1e-14 : 1e-7;
  }

 private:
  bool is_inside_tensorflow() const { return major == 2 && (has_tf_suffix || minor >= 4); }
};

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_VERSION_H_
