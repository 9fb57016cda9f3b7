// Proves that a Loop node steps through the frames of one sequence.

#ifndef GRUVE_GRAPH_LOOP_LOOP_BODY_H_
#define GRUVE_GRAPH_LOOP_LOOP_BODY_H_

#include <optional>

#include "gruve/graph/loop/pattern_matcher.h"

namespace gruve {

// The body of a Loop node, seen from the graph around it. It borrows its constructor's arguments.
class LoopBody {
 public:
  // Returns a copy of the body in which loop-invariant constants are substituted and folded, or
  // nothing if the node is malformed.
  static std::optional<Graph> Specialize(const Graph& graph, const Node& loop);

  LoopBody(const PatternMatcher& outside, const Node& loop, const Graph& specialized);

  const PatternMatcher& pattern() const { return inside_; }
  // Returns how many values pass from one iteration to the next.
  int carried_count() const { return carried_; }
  ValueId Carried(int index) const { return inside_.graph().inputs[2 + index].value; }
  // Returns the value that an iteration computes for an output of the node.
  ValueId Result(int output) const {
    return inside_.Source(inside_.graph().outputs[1 + output].value);
  }

  // Returns the outer value x for which `frame` is x[i] in iteration i, or kNoValue.
  ValueId IndexedBy(ValueId frame) const;

  struct Sequence {
    ValueId value;
    // It is set if the file fixes the number of iterations. Otherwise there is one for each frame.
    std::optional<int64_t> frames;
  };
  // Works like IndexedBy, and also proves the loop's trip count.
  std::optional<Sequence> SequenceOf(ValueId frame) const;

 private:
  // A number of iterations: either an outer value and one of its axes, or kNoValue and a constant.
  using Length = std::pair<ValueId, int64_t>;

  ValueId OuterValue(ValueId value) const;
  bool IsIterationNumber(ValueId value) const;
  Length AxisLength(ValueId outer, int64_t axis) const;
  std::optional<Length> LengthOf(ValueId outer) const;
  std::optional<Length> LimitOf(ValueId value) const;
  bool HoldsAtStart(ValueId condition, const Length& length, int depth) const;
  bool ContinuesFor(ValueId condition, const Length& length, int depth, bool& stops) const;
  bool RunsFor(const Length& length) const;
  std::optional<Length> FirstLimit() const;

  const PatternMatcher& outside_;
  const Node& loop_;
  const PatternMatcher inside_;
  const int carried_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_LOOP_BODY_H_
