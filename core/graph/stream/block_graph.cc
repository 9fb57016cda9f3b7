// Chooses the size of a block, and checks a rewrite's assumptions against traces of other lengths.

#include "gruve/graph/stream/block_graph.h"

#include <algorithm>
#include <set>

#include "gruve/graph/stream/block_rewriter.h"

namespace gruve {
namespace {

constexpr int64_t kMaxBlockFrames = 1 << 16;
// The second trace is longer by a prime number of blocks, so that no other period can hide.
constexpr int64_t kExtraTracedBlocks = 293;

int64_t ReferenceBlocks(const BlockSize& size) {
  return std::max(kShortProofFrames, kLongProofFrames / size.frames);
}

absl::Status WrongLengthError(const absl::Status& why) {
  return Invalid("it does not take every number of frames: ", why.message());
}

// Returns whether a node reads frames in the same way in two traces. Padding at the end may differ.
bool HasSameUses(const BlockGraph::Assumption& assumed, const std::vector<AxisUse>& reference,
                 const std::vector<AxisUse>& other) {
  const bool is_last_frame = assumed.kind == BlockGraph::Assumption::Kind::kLastFrame;
  return std::ranges::equal(reference, other, [&](const AxisUse& a, const AxisUse& b) {
    if (a.input != assumed.time_input) return true;
    if (is_last_frame && a.kind == AxisUse::Kind::kSlice)
      return b.kind == a.kind && b.after == a.after;
    const bool has_border = a.kind == AxisUse::Kind::kEdge || a.kind == AxisUse::Kind::kReflected;
    return a.kind == b.kind && a.before == b.before && a.reach == b.reach && a.stride == b.stride &&
           a.fill == b.fill && (!has_border || a.after == b.after);
  });
}

bool HoldsInTrace(const BlockGraph::Assumption& assumed, const Trace& reference,
                  const Trace& trace) {
  using Kind = BlockGraph::Assumption::Kind;
  const Value& a = reference.values[assumed.value];
  const Value& b = trace.values[assumed.value];
  if (assumed.time_input >= 0 &&
      !HasSameUses(assumed, reference.uses[assumed.node], trace.uses[assumed.node])) {
    return false;
  }
  if (assumed.kind == Kind::kSequence) {
    return a.rank() == b.rank() &&
           a.dims.Without(assumed.axis).Conforms(b.dims.Without(assumed.axis));
  }
  // A trace does not compute what comes from a very long constant.
  return a.dims.Conforms(b.dims) &&
         (assumed.kind != Kind::kConstant || !b.is_constant() || AreSameConstants(a, b));
}

absl::Status DependsOnLengthError(const WholeModel& model, const BlockGraph::Assumption& assumed) {
  if (assumed.node < 0) return Invalid("an input depends on the number of frames");
  const Node& node = model.graph.nodes[assumed.node];
  if (node.attributes.String("auto_pad", "").starts_with("SAME")) {
    return Invalid(node.Describe(), " has \"same\" padding and a stride, so even its first frame ",
                   "depends on the number of frames");
  }
  return Invalid(node.Describe(), " depends on the number of frames");
}

int64_t TailOf(const BlockGraph::Assumption& sequence, const Trace& trace, int64_t blocks) {
  return trace.values[sequence.value].size(sequence.axis) / sequence.outer -
         blocks * sequence.per_block;
}

// Checks a trace of `blocks` blocks. With `is_partial` it has some more frames, and each sequence
// may then be longer by up to a block.
absl::Status CheckAssumptions(const WholeModel& model, const BlockGraph& block, const Trace& trace,
                              int64_t blocks, bool is_partial) {
  for (const BlockGraph::Assumption& assumed : block.assumptions) {
    bool holds = HoldsInTrace(assumed, block.reference, trace);
    if (holds && assumed.kind == BlockGraph::Assumption::Kind::kSequence) {
      const int64_t gain =
          TailOf(assumed, trace, blocks) - TailOf(assumed, block.reference, block.reference_blocks);
      holds = gain >= 0 && gain <= (is_partial ? assumed.per_block : 0);
    }
    if (!holds) return DependsOnLengthError(model, assumed);
  }
  return absl::OkStatus();
}

// Fails only if the model does not run at the lengths of the traces.
absl::StatusOr<BlockRewrite> TryRewrite(const WholeModel& model, const BlockSize& size) {
  BlockGraph block = {.size = size, .reference_blocks = ReferenceBlocks(size)};
  const int64_t frames = size.FramesIn(block.reference_blocks);
  OtherTraces traces = {.longer_blocks = block.reference_blocks + kExtraTracedBlocks};
  GRUVE_ASSIGN_OR_RETURN(block.reference, model.TraceAt(frames));
  GRUVE_ASSIGN_OR_RETURN(traces.longer, model.TraceAt(size.FramesIn(traces.longer_blocks)));
  if (size.frames > 1) {
    if (absl::StatusOr<Trace> partial = model.TraceAt(frames + 1); partial.ok())
      traces.partial = *std::move(partial);
  }
  BlockRewrite rewrite = RewriteIntoBlocks(model, std::move(block), traces);
  if (rewrite.factor == 1 && rewrite.obstacle.empty()) {
    rewrite.obstacle = std::string(
        CheckAssumptions(model, rewrite.block, traces.longer, traces.longer_blocks, false)
            .message());
  }
  return rewrite;
}

// Returns a rewrite with the smallest block that needs no further factor.
absl::StatusOr<BlockRewrite> RewriteWithWholeFrames(const WholeModel& model) {
  // A model with a stride and a skip connection runs only on multiples of that stride.
  constexpr int64_t kFirstSizes[] = {1,  2,  3,  4,   5,   6,   8,   10,  12,  16,   20,   32,
                                     40, 64, 80, 128, 160, 256, 320, 480, 512, 1024, 15360};
  absl::Status first_error;
  for (int64_t frames : kFirstSizes) {
    absl::StatusOr<BlockRewrite> rewrite = TryRewrite(model, {frames});
    while (rewrite.ok() && rewrite->factor > 1) {
      if (rewrite->factor > kMaxBlockFrames / frames) {
        return TooLarge("its strides multiply to more than the limit of ", kMaxBlockFrames);
      }
      frames *= rewrite->factor;
      rewrite = TryRewrite(model, {frames});
    }
    if (rewrite.ok()) return rewrite;
    first_error.Update(rewrite.status());
  }
  return WrongLengthError(first_error);
}

// Returns the input frames that the outputs wait for, summed over the outputs.
int64_t TotalWait(const BlockGraph& block) {
  int64_t frames = 0;
  for (const BlockGraph::Output& output : block.outputs)
    frames += block.size.FramesIn(output.schedule.BlocksFor(1));
  return frames;
}

// Looks for what the two traces of a rewrite cannot show: a cap or a floor on the length, and a
// dependence on where in a block the stream ends.
absl::Status CheckOtherLengths(const WholeModel& model, const BlockGraph& block) {
  // A trace computes no constants that are much longer than this.
  constexpr int64_t kLongFrames = 400'009;
  const BlockSize& size = block.size;
  const int64_t blocks = std::max(kLongFrames / size.frames, 4 * block.reference_blocks + 1);
  const absl::StatusOr<Trace> longest = model.TraceAt(size.FramesIn(blocks));
  if (longest.ok()) {
    GRUVE_RETURN_IF_ERROR(CheckAssumptions(model, block, *longest, blocks, false));
  } else if (!absl::IsResourceExhausted(longest.status())) {
    return WrongLengthError(longest.status());
  }
  int64_t few = 1;
  for (const BlockGraph::Output& output : block.outputs)
    few = std::max(few, output.schedule.BlocksFor(2));
  const absl::StatusOr<Trace> shortest = model.TraceAt(size.FramesIn(few + 1));
  for (const BlockGraph::Assumption& assumed : block.assumptions) {
    if (shortest.ok() && assumed.kind == BlockGraph::Assumption::Kind::kConstant &&
        !HoldsInTrace(assumed, block.reference, *shortest)) {
      return DependsOnLengthError(model, assumed);
    }
  }
  // Every other ending is checked when a stream first finishes there.
  for (const int64_t extra :
       std::set<int64_t>{1, 2, 3, size.frames / 4, size.frames / 2, size.frames - 1}) {
    if (extra == 0 || extra >= size.frames) continue;
    const absl::StatusOr<Trace> trace =
        model.TraceAt(size.FramesIn(block.reference_blocks) + extra);
    if (trace.ok())
      GRUVE_RETURN_IF_ERROR(CheckAssumptions(model, block, *trace, block.reference_blocks, true));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BlockSize> FindBlockSize(const WholeModel& model) {
  constexpr int kMaxPhasesTried = 8;
  GRUVE_ASSIGN_OR_RETURN(BlockRewrite best, RewriteWithWholeFrames(model));
  if (!best.obstacle.empty()) return Invalid(best.obstacle);
  BlockSize size = best.block.size;
  int64_t spare_frames = best.spare_frames;
  for (int tried = 0; tried < kMaxPhasesTried && spare_frames % size.frames != 0; ++tried) {
    size.phase = (size.phase + spare_frames) % size.frames;
    absl::StatusOr<BlockRewrite> other = TryRewrite(model, size);
    if (!other.ok() || other->factor != 1 || !other->obstacle.empty()) break;
    spare_frames = other->spare_frames;
    if (TotalWait(other->block) < TotalWait(best.block)) best = *std::move(other);
  }
  GRUVE_RETURN_IF_ERROR(CheckOtherLengths(model, best.block));
  return best.block.size;
}

absl::StatusOr<BlockGraph> MakeBlockGraph(const WholeModel& model, BlockSize size) {
  GRUVE_ASSIGN_OR_RETURN(BlockRewrite rewrite, TryRewrite(model, size));
  if (rewrite.factor != 1) return Invalid("its frame rate depends on the sizes of other axes");
  if (!rewrite.obstacle.empty()) return Invalid(rewrite.obstacle);
  return std::move(rewrite.block);
}

absl::StatusOr<std::vector<int64_t>> SequenceTails(const WholeModel& model, const BlockGraph& block,
                                                   int64_t extra_frames) {
  const int64_t blocks = block.reference_blocks;
  GRUVE_ASSIGN_OR_RETURN(const Trace trace,
                         model.TraceAt(block.size.FramesIn(blocks) + extra_frames));
  GRUVE_RETURN_IF_ERROR(CheckAssumptions(model, block, trace, blocks, extra_frames > 0));
  std::vector<int64_t> tails;
  tails.reserve(block.sequences.size());
  for (const BlockGraph::Sequence& sequence : block.sequences) {
    const auto assumed =
        std::ranges::find(block.assumptions, sequence.value, &BlockGraph::Assumption::value);
    tails.push_back(TailOf(*assumed, trace, blocks));
  }
  return tails;
}

int64_t BlocksOfShortStream(const BlockGraph& block) {
  int64_t blocks = 0;
  for (const BlockGraph::Assumption& assumed : block.assumptions) {
    if (assumed.kind != BlockGraph::Assumption::Kind::kSequence) continue;
    const int64_t tail = TailOf(assumed, block.reference, block.reference_blocks);
    blocks = std::max(blocks, CeilDivide(std::abs(tail) + 1, assumed.per_block));
  }
  return blocks + 1;
}

bool IsRegularAt(const WholeModel& model, const BlockGraph& block, int64_t frames) {
  const int64_t blocks = block.size.BlocksIn(frames);
  const absl::StatusOr<Trace> trace = model.TraceAt(frames);
  const absl::StatusOr<Trace> regular = model.TraceAt(block.size.FramesIn(block.reference_blocks) +
                                                      frames - block.size.FramesIn(blocks));
  if (!trace.ok() || !regular.ok()) return false;
  return std::ranges::all_of(block.assumptions, [&](const BlockGraph::Assumption& assumed) {
    if (assumed.kind != BlockGraph::Assumption::Kind::kSequence) return true;
    if (trace->values[assumed.value].rank() != regular->values[assumed.value].rank() ||
        TailOf(assumed, *trace, blocks) != TailOf(assumed, *regular, block.reference_blocks)) {
      return false;
    }
    // A reflection that is longer than its sequence would have to turn back again.
    return assumed.time_input < 0 ||
           std::ranges::none_of(trace->uses[assumed.node], [&](const AxisUse& use) {
             return use.kind == AxisUse::Kind::kReflected && use.axis == assumed.axis &&
                    std::max(use.before, use.after) >=
                        trace->values[model.graph.nodes[assumed.node].inputs[0]].size(use.axis);
           });
  });
}

}  // namespace gruve
