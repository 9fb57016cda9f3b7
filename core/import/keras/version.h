// The release of Keras that saved a file, and each rule in which releases compute differently.
// docs/keras.md lists the rules for users. Each boundary was found in the sources of the releases
// on both sides of it.

#ifndef GRUVE_IMPORT_KERAS_VERSION_H_
#define GRUVE_IMPORT_KERAS_VERSION_H_

#include <tuple>

namespace gruve::keras {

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

  // Whether a mask propagates past a GRU, Bidirectional or TimeDistributed. Keras 3.16.0 dropped it
  // without explanation, so a later release may do either.
  enum class MaskAfterSequenceLayer { kPassedOn, kDropped, kUnknown };
  MaskAfterSequenceLayer mask_after_sequence_layer() const {
    if (IsAtLeast(3, 16, 1)) return MaskAfterSequenceLayer::kUnknown;
    return IsAtLeast(3, 16) ? MaskAfterSequenceLayer::kDropped : MaskAfterSequenceLayer::kPassedOn;
  }

  // The ReLU layer of TensorFlow's Keras misspelled `supports_masking` at first.
  bool relu_layer_drops_mask() const { return is_inside_tensorflow() && !IsAtLeast(2, 5); }
  // Whether a masked Softmax sets its masked elements to zero, even where all are masked.
  bool softmax_zeroes_masked() const { return IsAtLeast(3, 10); }

  // Whether Bidirectional gives zeros at masked frames, where a GRU alone repeats its output.
  bool bidirectional_zeroes_masked() const {
    return is_inside_tensorflow() ? IsAtLeast(2, 2, 4) : IsAtLeast(3);
  }
  // On a CPU, the GRU of TensorFlow 2.0 and 2.1 repeats its output regardless, if it has the
  // settings that cuDNN supports.
  bool cudnn_form_never_zeroes_masked() const { return has_tf_suffix && !IsAtLeast(2, 3); }
  // Whether a GRU's output is its initial state, and not zero, until the first unmasked frame.
  bool masked_output_starts_as_state() const { return !IsAtLeast(2, 2, has_tf_suffix ? 4 : 5); }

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
