// The graphs that turn a block of samples into a model's features, and its output back.

#ifndef GRUVE_AUDIO_TRANSFORMS_H_
#define GRUVE_AUDIO_TRANSFORMS_H_

#include <memory>
#include <span>

#include "gruve/audio/settings.h"
#include "gruve/graph/graph.h"
#include "gruve/graph/plan.h"

namespace gruve {

// A plan with one float32 input and one float32 output, whose rows are the blocks of all the
// sessions in a batch. It is immutable.
class BlockTransform {
 public:
  struct Block {
    const float* input = nullptr;
    float* output = nullptr;
    absl::Status status;

    static absl::Status CheckWanted() { return absl::OkStatus(); }
  };

  // For log_mel, `settings` must have the number of bands.
  static absl::StatusOr<BlockTransform> ToFeatures(const AudioSettings& settings);
  // Its results are weighted so that overlap-adding them gives the signal. Fails if the window
  // cannot be inverted at its hop.
  static absl::StatusOr<BlockTransform> ToSamples(const AudioSettings& settings);

  double work() const { return plan_->work(); }

  // A block's output may be its input. Returns the first error of any block.
  absl::Status Run(std::span<Block> blocks, Workspace& workspace) const;

 private:
  static absl::StatusOr<BlockTransform> Compile(Graph graph, ValueId result, const Shape& input);

  std::shared_ptr<const Plan> plan_;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_TRANSFORMS_H_
