#include "gruve/client/internal/outbox.h"

#include <utility>

#include "gruve/proto/convert.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

// A parcel takes no more rows once its inputs are this large.
constexpr size_t kFullBytes = 1 << 20;
// Nor once it is this old, since its rows share one deadline.
constexpr auto kFillTime = std::chrono::milliseconds(100);

absl::StatusOr<NamedTensors> CopyRow(const NamedTensors& outputs, int64_t row) {
  NamedTensors copies;
  for (const auto& [name, tensor] : outputs) {
    GRUVE_ASSIGN_OR_RETURN(Tensor copy, CopyOf(tensor.At(row)));
    copies.push_back({name, std::move(copy)});
  }
  return copies;
}

absl::StatusOr<NamedTensors> BorrowOutputs(const v1::StepResponse& step, int rows) {
  GRUVE_ASSIGN_OR_RETURN(NamedTensors outputs, BorrowTensors(step.outputs()));
  bool fits = step.positions_size() == rows;
  for (const auto& [name, tensor] : outputs) {
    fits = fits && tensor.rank() > 0 && tensor.size(0) == rows;
  }
  if (!fits) return absl::DataLossError("the server's answer does not have a row for each step");
  return outputs;
}

}  // namespace

void Parcel::Deliver(const v1::StreamResponse& response) {
  if (response.has_error()) {
    return Fail(StatusFromProto(response.error().code(), response.error().message()));
  }
  if (opened) return opened(response.open());

  const v1::StepResponse& step = response.step();
  const absl::StatusOr<NamedTensors> outputs = BorrowOutputs(step, static_cast<int>(rows.size()));
  if (!outputs.ok()) return Fail(outputs.status());
  auto error = step.errors().begin();
  for (int i = 0; i < step.positions_size(); ++i) {
    RowAnswer answer = {.position = step.positions(i)};
    if (i < step.durable_positions_size()) answer.durable = step.durable_positions(i);
    if (error != step.errors().end() && std::cmp_equal(error->row(), i)) {
      answer.status = StatusFromProto(error->code(), error->message());
      answer.generation = error->generation();
      answer.position = error->position();
      ++error;
    } else if (absl::StatusOr<NamedTensors> copies = CopyRow(*outputs, i); copies.ok()) {
      answer.outputs = *std::move(copies);
    } else {
      answer.status = copies.status();
    }
    rows[i].done(rows[i].cursor, std::move(answer));
  }
}

void Parcel::Fail(const absl::Status& status, bool lost) {
  if (opened) opened(status);
  for (Row& row : rows) row.done(row.cursor, {.status = status, .lost = lost});
}

Parcel& Outbox::AddParcel(const std::string& kind, Clock::time_point now) {
  Parcel& parcel = parcels_[++last_tag_];
  parcel.request.set_tag(last_tag_);
  parcel.kind = kind;
  parcel.deadline = now + kFillTime + timeout_;
  unsent_.push_back(&parcel);
  ++kinds_[kind].parcels;
  return parcel;
}

void Outbox::AddStep(const PackedStep& step, Parcel::Row row, Clock::time_point now) {
  Parcel*& filling = kinds_[step.form->kind].filling;
  if (filling == nullptr || filling->deadline < now + timeout_) {
    filling = &AddParcel(step.form->kind, now);
    filling->request.mutable_step()->set_model(row.cursor->model);
    for (const StepForm::Input& form : step.form->inputs) {
      v1::Tensor& input = *filling->request.mutable_step()->add_inputs();
      input.set_name(form.name);
      input.set_type(TypeToProto(form.type));
      input.add_dims(0);
      input.mutable_dims()->Add(form.sizes.begin(), form.sizes.end());
    }
  }

  v1::StepRequest& request = *filling->request.mutable_step();
  request.add_ids(row.cursor->id);
  request.add_generations(row.cursor->generation);
  request.add_positions(step.start);
  size_t bytes = 0;
  size_t offset = 0;
  for (int i = 0; i < request.inputs_size(); ++i) {
    v1::Tensor& input = *request.mutable_inputs(i);
    input.set_dims(0, request.ids_size());
    const size_t size = step.form->inputs[i].bytes;
    bytes += input.mutable_data()->append(step.bytes, offset, size).size();
    offset += size;
  }
  filling->rows.push_back(std::move(row));
  if (request.ids_size() == kMaxRows || bytes >= kFullBytes) filling = nullptr;
}

void Outbox::AddOpen(const v1::OpenSessionsRequest& request, OpenCallback opened,
                     Clock::time_point now) {
  Parcel& parcel = AddParcel("", now);
  *parcel.request.mutable_open() = request;
  parcel.opened = std::move(opened);
}

void Outbox::AddHalves(Parcel parcel, Clock::time_point now) {
  const v1::StepRequest& whole = parcel.request.step();
  const int count = whole.ids_size();
  for (const auto& [first, last] : {std::pair(0, count / 2), std::pair(count / 2, count)}) {
    Parcel& half = AddParcel(parcel.kind, now);
    v1::StepRequest& request = *half.request.mutable_step();
    request.set_model(whole.model());
    for (int row = first; row < last; ++row) {
      request.add_ids(whole.ids(row));
      request.add_generations(whole.generations(row));
      request.add_positions(whole.positions(row));
      half.rows.push_back(std::move(parcel.rows[row]));
    }
    *request.mutable_inputs() = whole.inputs();
    for (v1::Tensor& input : *request.mutable_inputs()) {
      const size_t row_bytes = input.data().size() / count;
      input.set_dims(0, last - first);
      input.set_data(input.data().substr(first * row_bytes, (last - first) * row_bytes));
    }
  }
}

void Outbox::Flush(StepStream& stream) {
  for (Parcel* parcel : unsent_) {
    Kind& kind = kinds_[parcel->kind];
    if (kind.filling == parcel) {
      if (kind.sent >= kUnansweredBeforeHolding) continue;
      kind.filling = nullptr;
    }
    ++kind.sent;
    parcel->sent = true;
    stream.Send(parcel->request);
  }
  std::erase_if(unsent_, [](const Parcel* parcel) { return parcel->sent; });
}

std::optional<Parcel> Outbox::Take(uint64_t tag) {
  auto node = parcels_.extract(tag);
  if (node.empty()) return std::nullopt;
  Parcel& parcel = node.mapped();
  Kind& kind = kinds_[parcel.kind];
  if (parcel.sent) {
    --kind.sent;
  } else {
    std::erase(unsent_, &parcel);
  }
  if (kind.filling == &parcel) kind.filling = nullptr;
  if (--kind.parcels == 0) kinds_.erase(parcel.kind);
  return std::move(parcel);
}

std::vector<Parcel> Outbox::TakeIf(const std::function<bool(const Parcel&)>& wanted) {
  std::vector<Parcel> taken;
  for (auto next = parcels_.begin(); next != parcels_.end();) {
    const auto& [tag, parcel] = *next++;
    if (!wanted(parcel)) continue;
    if (std::optional<Parcel> found = Take(tag)) taken.push_back(*std::move(found));
  }
  return taken;
}

}  // namespace gruve::internal
