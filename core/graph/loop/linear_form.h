// Finds the linear parts of a recurrent cell in the body of a loop.

#ifndef GRUVE_GRAPH_LOOP_LINEAR_FORM_H_
#define GRUVE_GRAPH_LOOP_LINEAR_FORM_H_

#include <map>
#include <vector>

#include "gruve/graph/loop/pattern_matcher.h"

namespace gruve {

// A [batch,width] value written as a sum of terms. Its tensors are views of the graph's constants.
struct LinearForm {
  struct Product {
    ValueId operand;
    Tensor matrix;  // [K,width]
  };

  int64_t width = 0;
  std::vector<Product> products;
  std::vector<Tensor> biases;  // [width]
  // The outputs of Mul nodes that have a linear operand.
  std::vector<ValueId> scaled;
};

// Returns the values that are short sums of products with constant matrices, however they are
// sliced or split. It assumes that the products' operands have two axes.
std::map<ValueId, LinearForm> FindLinearForms(const PatternMatcher& pattern);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_LINEAR_FORM_H_
