#include "gruve/client/internal/replay_buffer.h"

#include <algorithm>
#include <utility>

#include "gruve/proto/convert.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

// Leave room in the message for a mebibyte of other steps, and for their ids and names.
constexpr int64_t kMaxStepBytes = kMaxMessageBytes - (2 << 20);
constexpr int64_t kOverheadPerStep = 64;

bool MatchesInput(const NamedTensor& given, const StepSignature::Input& input) {
  const Tensor& tensor = given.tensor;
  return given.name == input.name && tensor.IsDefined() && tensor.type() == input.type &&
         tensor.shape() == input.sizes;
}

absl::StatusOr<std::shared_ptr<const StepSignature>> SignatureOf(const std::string& model,
                                                                 const NamedTensors& inputs) {
  StepSignature signature = {.batch_key = absl::StrCat(model.size(), ":", model)};
  int64_t bytes = 0;
  for (const auto& [name, tensor] : inputs) {
    if (!tensor.IsDefined()) return Invalid("input ", Quoted(name), " is undefined");
    if (TypeToProto(tensor.type()) == v1::DATA_TYPE_UNSPECIFIED) {
      return Invalid("input ", Quoted(name), " has type ", TypeName(tensor.type()),
                     ", which cannot be sent");
    }
    bytes += tensor.byte_count();
    if (bytes > kMaxStepBytes) {
      return TooLarge("the inputs take more than the limit of ", kMaxStepBytes,
                      " bytes for a step");
    }
    signature.inputs.push_back({name, tensor.type(), tensor.shape(), tensor.byte_count()});
    absl::StrAppend(&signature.batch_key, " ", name.size(), ":", name, TypeName(tensor.type()));
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      absl::StrAppend(&signature.batch_key, ",", tensor.size(axis));
    }
  }
  return std::make_shared<const StepSignature>(std::move(signature));
}

}  // namespace

absl::Status PackedStep::Assign(const std::string& model, const NamedTensors& inputs) {
  if (!signature || signature->finishes ||
      !std::ranges::equal(inputs, signature->inputs, MatchesInput)) {
    GRUVE_ASSIGN_OR_RETURN(signature, SignatureOf(model, inputs));
  }
  bytes.clear();
  for (const auto& [name, tensor] : inputs) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(tensor, tensor.type()));
    bytes.append(packed.bytes());
  }
  return absl::OkStatus();
}

void PackedStep::AssignFinish(const std::string& model, const std::string& id) {
  // It has no inputs to show that its outputs have the shapes of another session's, so it has a
  // message of its own.
  signature = std::make_shared<const StepSignature>(StepSignature{
      .batch_key = absl::StrCat("finish ", model.size(), ":", model, id), .finishes = true});
  bytes.clear();
}

void ReplayBuffer::Add(PackedStep step) {
  bytes_ += std::ssize(step.bytes) + kOverheadPerStep;
  steps_.push_back(std::move(step));
}

void ReplayBuffer::DropUpTo(uint64_t durable) {
  auto first = steps_.begin();
  for (; first != steps_.end() && first->end <= durable; ++first) {
    bytes_ -= std::ssize(first->bytes) + kOverheadPerStep;
  }
  steps_.erase(steps_.begin(), first);
}

const PackedStep* ReplayBuffer::StartingAt(uint64_t position) const {
  const auto found = std::ranges::lower_bound(steps_, position, {}, &PackedStep::start);
  return found != steps_.end() && found->start == position ? &*found : nullptr;
}

const PackedStep* ReplayBuffer::EndingAt(uint64_t position) const {
  const auto found = std::ranges::lower_bound(steps_, position, {}, &PackedStep::end);
  return found != steps_.end() && found->end == position ? &*found : nullptr;
}

}  // namespace gruve::internal
