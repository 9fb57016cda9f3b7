#include "gruve/model_testing/rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {

ScrambledInput::ScrambledInput(GraphBuilder& builder, std::string name, const Shape& shape,
                               std::mt19937& random)
    : name_(std::move(name)), stored_(shape.size()), order_(shape.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  if (random() % 4 != 0) std::ranges::shuffle(order_, random);
  const bool margins = random() % 2 == 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    starts_.push_back(margins ? Pick(random, 0, 1) : 0);
    ends_.push_back(starts_.back() + shape[axis]);
    stored_[order_[axis]] = ends_.back() + (margins ? Pick(random, 0, 1) : 0);
  }
  const ValueId turned =
      builder.Op("Transpose", {builder.Input(name_, stored_)}, {{"perm", order_}});
  value_ = builder.Op("Slice", {turned, builder.Ints(starts_), builder.Ints(ends_)});
}

NamedTensor ScrambledInput::Sample(uint64_t seed) const {
  return {name_, Must(Random(stored_, seed, -1, 1))};
}

Tensor ScrambledInput::Seen(const NamedTensor& sample) const {
  Tensor seen = sample.tensor.Transposed(order_);
  for (int axis = 0; axis < seen.rank(); ++axis) {
    seen = seen.Slice(axis, starts_[axis], ends_[axis] - starts_[axis]);
  }
  return Must(CopyOf(seen));
}

std::vector<NamedTensors> RunTogether(const Model& model, const std::vector<NamedTensors>& requests,
                                      Workspace& workspace) {
  std::vector<Inference> inferences;
  std::vector<Inference*> batch;
  std::vector<NamedTensors> answers;
  inferences.reserve(requests.size());
  for (const NamedTensors& request : requests) {
    Inference& inference = inferences.emplace_back(Must(model.Prepare(request)));
    batch.push_back(&inference);
    NamedTensors& outputs = answers.emplace_back();
    for (int index = 0; index < std::ssize(model.outputs()); ++index) {
      outputs.push_back({model.outputs()[index].name,
                         Must(Zeros(inference.OutputShape(index), inference.OutputType(index)))});
      inference.SetDestination(index, outputs.back().tensor);
    }
  }
  Inference::RunAll(batch, workspace);
  for (const Inference& inference : inferences) EXPECT_OK(inference.status);
  return answers;
}

Tensor Tabulate(const Shape& shape, const std::function<double(const Shape&)>& element) {
  Tensor tensor = Must(Zeros(shape));
  Shape index(shape.size());
  for (float& value : tensor.values<float>()) {
    value = static_cast<float>(element(index));
    for (int axis = tensor.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
  return tensor;
}

double ElementAt(const Tensor& tensor, const Shape& index) {
  int64_t offset = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) > 1) offset += index[axis] * tensor.dims().stride(axis);
  }
  return tensor.data<float>()[offset];
}

}  // namespace gruve
