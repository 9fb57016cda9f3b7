// Rewrites a graph into a block graph, node by node, from traces at several lengths.

#ifndef GRUVE_GRAPH_STREAM_BLOCK_REWRITER_H_
#define GRUVE_GRAPH_STREAM_BLOCK_REWRITER_H_

#include <string>

#include "gruve/graph/stream/block_graph.h"

namespace gruve {

struct BlockRewrite {
  // It is complete only if there is no obstacle, and `factor` is 1.
  BlockGraph block;
  std::string obstacle;
  // The block must be this many times as large, for some node to yield whole frames.
  int64_t factor = 1;
  // The input frames by which the first strided node could run earlier, with a greater phase.
  int64_t spare_frames = 0;
};

// The traces that show, beside the reference trace, what depends on the length.
struct OtherTraces {
  Trace longer;
  int64_t longer_blocks = 0;
  // Of a stream that ends inside a block, if the model takes one.
  std::optional<Trace> partial;
};

// `block` must have its size and its reference trace.
// The result holds only at lengths where its assumptions do, which the caller must check.
BlockRewrite RewriteIntoBlocks(const WholeModel& model, BlockGraph block,
                               const OtherTraces& traces);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_BLOCK_REWRITER_H_
