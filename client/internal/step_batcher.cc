#include "gruve/client/internal/step_batcher.h"

#include <algorithm>
#include <utility>

#include "gruve/proto/convert.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

// A message takes no more rows once its inputs are this large.
constexpr size_t kFullBytes = 1 << 20;
// A message also takes no more rows once it is this old, since its rows share one deadline.
constexpr auto kFillTime = std::chrono::milliseconds(100);

// Returns the real frames of one row. An output without a time axis is left out until it has one.
absl::StatusOr<NamedTensors> CopyRow(const v1::StepResponse& step, const NamedTensors& outputs,
                                     int row) {
  NamedTensors copies;
  for (int index = 0; index < std::ssize(outputs); ++index) {
    Tensor real = outputs[index].tensor.At(row);
    if (!step.frame_counts().empty()) {
      const v1::FrameCounts& frames = step.frame_counts(index);
      if (!frames.has_axis() && frames.counts(row) == 0) continue;
      if (frames.has_axis()) real = real.Slice(frames.axis(), 0, frames.counts(row));
    }
    GRUVE_ASSIGN_OR_RETURN(Tensor copy, CopyOf(real));
    copies.push_back({outputs[index].name, std::move(copy)});
  }
  return copies;
}

bool CountsFit(const v1::FrameCounts& frames, const Tensor& output) {
  if (frames.axis() < 0 || (frames.has_axis() && frames.axis() >= output.rank() - 1)) return false;
  const int64_t room = frames.has_axis() ? output.size(frames.axis() + 1) : 1;
  return frames.counts_size() == output.size(0) &&
         std::ranges::all_of(frames.counts(),
                             [&](int64_t count) { return count >= 0 && count <= room; });
}

absl::StatusOr<NamedTensors> BorrowOutputs(const v1::StepResponse& step, int rows) {
  GRUVE_ASSIGN_OR_RETURN(NamedTensors outputs, BorrowTensors(step.outputs()));
  bool fits = step.positions_size() == rows;
  for (const auto& [name, tensor] : outputs) {
    fits = fits && tensor.rank() > 0 && tensor.size(0) == rows;
  }
  fits = fits &&
         (step.frame_counts().empty() ||
          std::ranges::equal(step.frame_counts(), outputs, CountsFit, {}, &NamedTensor::tensor));
  if (!fits) return absl::DataLossError("the server's answer does not have a row for each step");
  return outputs;
}

}  // namespace

void PendingMessage::Deliver(const v1::StreamResponse& response) {
  if (response.has_error()) return Fail({StatusFromProto(response.error())});
  if (opened) return opened({}, response.open());

  const v1::StepResponse& step = response.step();
  const absl::StatusOr<NamedTensors> outputs = BorrowOutputs(step, static_cast<int>(rows.size()));
  if (!outputs.ok()) return Fail({outputs.status()});
  auto error = step.errors().begin();
  for (int i = 0; i < step.positions_size(); ++i) {
    RowAnswer answer;
    answer.position = step.positions(i);
    if (i < step.durable_positions_size()) answer.durable = step.durable_positions(i);
    if (error != step.errors().end() && std::cmp_equal(error->row(), i)) {
      answer.status = StatusFromProto(*error);
      answer.generation = error->generation();
      answer.position = error->position();
      ++error;
    } else if (absl::StatusOr<NamedTensors> copies = CopyRow(step, *outputs, i); copies.ok()) {
      answer.outputs = *std::move(copies);
    } else {
      answer.status = copies.status();
    }
    rows[i].done(rows[i].session, std::move(answer));
  }
}

void PendingMessage::Fail(const Attempt& failure) {
  if (opened) opened(failure, {});
  for (Row& row : rows) row.done(row.session, {failure});
}

PendingMessage& StepBatcher::AddMessage(const std::string& batch_key, Clock::time_point now) {
  PendingMessage& message = messages_[++last_tag_];
  message.request.set_tag(last_tag_);
  message.batch_key = batch_key;
  message.deadline = now + kFillTime + timeout_;
  unsent_.push_back(&message);
  ++groups_[batch_key].messages;
  return message;
}

void StepBatcher::AddStep(const PackedStep& step, PendingMessage::Row row, Clock::time_point now) {
  PendingMessage*& filling = groups_[step.signature->batch_key].filling;
  if (filling == nullptr || filling->deadline < now + timeout_) {
    filling = &AddMessage(step.signature->batch_key, now);
    filling->request.mutable_step()->set_model(row.session->model);
    filling->request.mutable_step()->set_finish(step.signature->finishes);
    filling->request.mutable_step()->set_accepts_frame_counts(true);
    for (const StepSignature::Input& declared : step.signature->inputs) {
      v1::Tensor& input = *filling->request.mutable_step()->add_inputs();
      input.set_name(declared.name);
      input.set_type(TypeToProto(declared.type));
      input.add_dims(0);
      input.mutable_dims()->Add(declared.sizes.begin(), declared.sizes.end());
    }
  }

  v1::StepRequest& request = *filling->request.mutable_step();
  request.add_ids(row.session->id);
  request.add_generations(row.session->generation);
  request.add_positions(step.start);
  size_t bytes = 0;
  size_t offset = 0;
  for (int i = 0; i < request.inputs_size(); ++i) {
    v1::Tensor& input = *request.mutable_inputs(i);
    input.set_dims(0, request.ids_size());
    const size_t size = step.signature->inputs[i].bytes;
    bytes += input.mutable_data()->append(step.bytes, offset, size).size();
    offset += size;
  }
  filling->rows.push_back(std::move(row));
  if (request.ids_size() == kMaxRows || bytes >= kFullBytes) filling = nullptr;
}

void StepBatcher::AddOpen(const v1::OpenSessionsRequest& request, OpenCallback opened,
                          Clock::time_point now) {
  PendingMessage& message = AddMessage("", now);
  *message.request.mutable_open() = request;
  message.opened = std::move(opened);
}

void StepBatcher::AddHalves(PendingMessage message, Clock::time_point now) {
  const v1::StepRequest& whole = message.request.step();
  const int count = whole.ids_size();
  for (const auto& [first, last] : {std::pair(0, count / 2), std::pair(count / 2, count)}) {
    PendingMessage& half = AddMessage(message.batch_key, now);
    v1::StepRequest& request = *half.request.mutable_step();
    request.set_model(whole.model());
    request.set_finish(whole.finish());
    request.set_accepts_frame_counts(true);
    for (int row = first; row < last; ++row) {
      request.add_ids(whole.ids(row));
      request.add_generations(whole.generations(row));
      request.add_positions(whole.positions(row));
      half.rows.push_back(std::move(message.rows[row]));
    }
    *request.mutable_inputs() = whole.inputs();
    for (v1::Tensor& input : *request.mutable_inputs()) {
      const size_t row_bytes = input.data().size() / count;
      input.set_dims(0, last - first);
      input.set_data(input.data().substr(first * row_bytes, (last - first) * row_bytes));
    }
  }
}

void StepBatcher::Flush(StepStream& stream) {
  for (PendingMessage* message : unsent_) {
    Group& group = groups_[message->batch_key];
    if (group.filling == message) {
      if (group.in_flight >= kMaxInFlight) continue;
      group.filling = nullptr;
    }
    ++group.in_flight;
    message->sent = true;
    stream.Send(message->request);
  }
  std::erase_if(unsent_, [](const PendingMessage* message) { return message->sent; });
}

std::optional<PendingMessage> StepBatcher::Take(uint64_t tag) {
  auto node = messages_.extract(tag);
  if (node.empty()) return std::nullopt;
  PendingMessage& message = node.mapped();
  Group& group = groups_[message.batch_key];
  if (message.sent) {
    --group.in_flight;
  } else {
    std::erase(unsent_, &message);
  }
  if (group.filling == &message) group.filling = nullptr;
  if (--group.messages == 0) groups_.erase(message.batch_key);
  return std::move(message);
}

std::vector<PendingMessage> StepBatcher::TakeExpired(Clock::time_point now) {
  std::vector<PendingMessage> expired;
  while (!empty() && deadline() <= now) expired.push_back(*Take(messages_.begin()->first));
  return expired;
}

}  // namespace gruve::internal
