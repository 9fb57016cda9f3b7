// Proves that a Loop or a Scan node steps through the frames of one sequence.

#ifndef GRUVE_GRAPH_LOOP_LOOP_BODY_H_
#define GRUVE_GRAPH_LOOP_LOOP_BODY_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "gruve/graph/loop/pattern_matcher.h"

namespace gruve {

// The body of a loop, seen from the graph around it. It holds a simplified copy of the body, in
// which loop-invariant constants are folded, and nodes that change no element are Identity nodes.
class LoopBody {
 public:
  // Returns null if the node is malformed. The arguments must outlive the result.
  static std::unique_ptr<const LoopBody> Make(const PatternMatcher& outside, const Node& loop);

  LoopBody(const LoopBody&) = delete;
  LoopBody& operator=(const LoopBody&) = delete;

  const PatternMatcher& outside() const { return outside_; }
  const Node& node() const { return loop_; }
  const PatternMatcher& pattern() const { return inside_; }
  // Returns how many values pass from one iteration to the next.
  int carried_count() const { return ports_.carried; }
  ValueId Carried(int index) const { return body_.inputs[ports_.first_carried + index].value; }
  // Returns the outer value that a carried one starts as.
  ValueId Initial(int index) const { return loop_.inputs[ports_.first_carried + index]; }
  // Returns the value that an iteration computes for an output of the node.
  ValueId Result(int output) const {
    return inside_.Source(body_.outputs[ports_.first_result + output].value);
  }

  // How the iterations run through a sequence of three axes. Only a Scan sets these.
  struct Order {
    bool batch_major = false;
    bool reverse = false;

    friend bool operator==(const Order&, const Order&) = default;
  };
  struct Sequence {
    ValueId value = kNoValue;
    Order order;
    // It is set if the file fixes the number of iterations. Otherwise there is one for each frame.
    std::optional<int64_t> frames;
  };
  // Returns the outer sequence that `frame` is a frame of, the next one in each iteration.
  std::optional<Sequence> IndexedBy(ValueId frame) const;
  // Works like IndexedBy, and also proves the loop's trip count.
  std::optional<Sequence> SequenceOf(ValueId frame) const;
  // Requires an output of the node that stacks a value of each iteration, and has `rank` axes.
  std::optional<Order> OrderOfOutput(int output, int rank) const;

  // The shape of an outer value or, if that is kNoValue, a fixed one.
  struct Broadcast {
    ValueId outer = kNoValue;
    Shape shape;

    friend bool operator==(const Broadcast&, const Broadcast&) = default;
  };
  // A product with ones changes no element, but may broadcast its operand. For each such product
  // that was removed, returns the operand (a frame or a carried value) and the shape of the ones.
  // Ones that were proved to have the operand's shape are not listed.
  const std::vector<std::pair<ValueId, Broadcast>>& broadcasts() const { return broadcasts_; }

 private:
  // The inputs of the node and of its body line up. After any count and condition come the carried
  // values, a Scan's sequences, and what the body captures.
  struct Ports {
    int first_carried = 0;
    int carried = 0;
    int scanned = 0;
    // The output of the body that belongs to the first output of the node.
    int first_result = 0;
  };
  // A number of iterations: either an outer value and one of its axes, or kNoValue and a constant.
  using Length = std::pair<ValueId, int64_t>;

  static std::optional<Ports> ReadPorts(const Node& loop, const Graph& body);
  static bool IsInvariant(const PatternMatcher& body, const Ports& ports, int input);

  LoopBody(const PatternMatcher& outside, const Node& loop, const Ports& ports, Graph body);

  bool is_scan() const { return ports_.scanned > 0; }
  int InputIndex(ValueId value) const;
  ValueId OuterValue(ValueId value) const;
  std::optional<Order> ScanOrder(const char* axes, const char* directions, int index, int count,
                                 int rank) const;

  void ReplaceIfIdentity(Node& node);
  bool TryDropNeutralOperand(ValueId operand, ValueId neutral, double number);
  bool IsShapedLikeFrameOf(ValueId outer, const Sequence& sequence) const;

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
  const Ports ports_;
  Graph body_;
  const PatternMatcher inside_;
  std::vector<std::pair<ValueId, Broadcast>> broadcasts_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_LOOP_BODY_H_
