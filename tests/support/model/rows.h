// Inputs in awkward layouts, and batches, for the tests of kernels.

#ifndef GRUVE_MODEL_TESTING_ROWS_H_
#define GRUVE_MODEL_TESTING_ROWS_H_

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "gruve/model_testing/models.h"

namespace gruve {

// An input that operators see through a random transpose and slice.
class ScrambledInput {
 public:
  ScrambledInput(GraphBuilder& builder, std::string name, const Shape& shape, std::mt19937& random);

  // It has `shape`.
  ValueId value() const { return value_; }
  // What to give the model, in [-1,1).
  NamedTensor Sample(uint64_t seed) const;
  // What value() then holds, packed.
  Tensor Seen(const NamedTensor& sample) const;

 private:
  std::string name_;
  Shape stored_;
  Shape order_;
  Shape starts_;
  Shape ends_;
  ValueId value_;
};

// Runs the requests as one batch, and returns the outputs of each.
std::vector<NamedTensors> RunTogether(const Model& model, const std::vector<NamedTensors>& requests,
                                      Workspace& workspace);

// A float32 tensor with element(index) at each index.
Tensor Tabulate(const Shape& shape, const std::function<double(const Shape&)>& element);
// An element of a float32 tensor. Along an axis of size 1, any index will do.
double ElementAt(const Tensor& tensor, const Shape& index);

inline int64_t Pick(std::mt19937& random, int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random() % (most - least + 1));
}

}  // namespace gruve

#endif  // GRUVE_MODEL_TESTING_ROWS_H_
