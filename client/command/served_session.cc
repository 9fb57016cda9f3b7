#include "gruve/client/command/served_session.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "gruve/base/error_reasons.h"
#include "gruve/client/command/terminal.h"
#include "gruve/files/tensor_infos.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

// The user is told about a wait for the store that is longer than this.
constexpr auto kQuietWait = std::chrono::seconds(2);

// Returns `word` for use in a shell command, or a placeholder if it would need quoting.
std::string AsArgument(const std::string& word, const char* placeholder) {
  const bool plain = std::ranges::all_of(
      word, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; });
  return plain ? word : placeholder;
}

}  // namespace

ServedSession::ServedSession(const Client& client, const Arguments& arguments, std::string id)
    : client_(client),
      model_(arguments.model),
      id_(std::move(id)),
      wanted_position_(arguments.position),
      note_(arguments.server, model_, id_) {}

ServedSession::~ServedSession() {
  // Disconnecting would close it too, but perhaps only after the next command starts.
  if (session_ && id_.empty() && !in_doubt_) session_->Close().IgnoreError();
}

absl::StatusOr<v1::ModelInfo> ServedSession::Find() {
  if (id_.empty()) return DescribeServed(client_, model_);
  absl::StatusOr<Session> existing = client_.AttachSession(model_, id_);
  if (existing.ok()) {
    GRUVE_ASSIGN_OR_RETURN(found_, client_.DescribeSession(model_, id_));
    // Steps will use the position from AttachSession, so check that one.
    found_->set_position(existing->position());
    GRUVE_RETURN_IF_ERROR(CheckPosition(&*found_));
    session_ = *std::move(existing);
    delivered_ = session_->position();
    return session_->DescribeModel();
  }
  if (absl::IsFailedPrecondition(existing.status())) {
    const std::string name = AsArgument(model_, "MODEL") + " " + AsArgument(id_, "ID");
    // A session with an unusable record is still open, so it must be closed first.
    const bool is_open = ReasonOf(existing.status()) == kReasonRecordUnusable;
    return absl::FailedPreconditionError(absl::StrCat(
        existing.status().message(), "; to start it afresh, run: ",
        is_open ? "gruve sessions close " + name + " && " : "", "gruve sessions open ", name));
  }
  if (!absl::IsNotFound(existing.status())) return existing.status();
  GRUVE_RETURN_IF_ERROR(CheckPosition(nullptr));
  return DescribeServed(client_, model_);
}

absl::Status ServedSession::CheckPosition(const v1::SessionInfo* found) const {
  const uint64_t position = found != nullptr ? found->position() : 0;
  const std::optional<uint64_t> expected =
      wanted_position_
          ? wanted_position_
          : note_.Find(found != nullptr ? std::optional(found->generation()) : std::nullopt);
  if (expected.value_or(position) == position) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("session ", Quoted(id_),
                   found != nullptr ? absl::StrCat(" stands at position ", position)
                                    : " is unknown to the server",
                   wanted_position_ ? ", but --position is "
                                    : ", but the outputs of its last stream end at position ",
                   *expected, "; to go on, send the input that follows its first ", position,
                   " frames, with --position ", position));
}

void ServedSession::BeginNote(const v1::SessionInfo& info) {
  if (note_.Begin(info.generation(), delivered_) || wanted_position_) return;
  AddNotice(
      "cannot write under $XDG_STATE_HOME or ~/.local/state; if this stream fails, give the next "
      "one --position");
}

void ServedSession::MarkDelivered() {
  if (id_.empty()) return;
  delivered_ = session_->position();
  note_.Update(delivered_);
}

absl::Status ServedSession::Start(const NamedTensors& state) {
  // After Ctrl-C, a named session's steps must still become durable, and their outputs be written.
  if (!id_.empty()) CatchInterrupts();
  if (found_) {
    BeginNote(*found_);
    for (const NamedTensor& piece : state) {
      AddNotice(absl::StrCat("state input ", Quoted(piece.name), " is ignored: session ",
                             Quoted(id_), " continues from its own state"));
    }
  } else if (id_.empty()) {
    GRUVE_ASSIGN_OR_RETURN(
        session_, client_.OpenSession(model_, "", {.state = state, .close_with_connection = true}));
  } else {
    first_state_ = state;
  }
  return absl::OkStatus();
}

// Tries the inputs on a temporary session, because opening a named one cannot be undone. Left open,
// it would ignore the next command's initial state. Closed, it would make that command fail.
absl::Status ServedSession::TryFirstStep(const NamedTensors& inputs) const {
  GRUVE_ASSIGN_OR_RETURN(
      Session trial,
      client_.OpenSession(model_, "", {.state = first_state_, .close_with_connection = true}));
  absl::Status status = trial.Step(inputs).status();
  if (absl::IsDeadlineExceeded(status)) return status;
  trial.Close().IgnoreError();
  // Report only errors about the inputs. Others may affect just the temporary session, which does
  // not survive a broken connection.
  if (!absl::IsInvalidArgument(status) && !absl::IsResourceExhausted(status) &&
      !absl::IsUnimplemented(status)) {
    return absl::OkStatus();
  }
  return {status.code(),
          absl::StrReplaceAll(status.message(), {{Quoted(trial.id()), Quoted(id_)}})};
}

absl::Status ServedSession::OpenNamed() {
  GRUVE_ASSIGN_OR_RETURN(session_, client_.OpenSession(model_, id_, {.state = first_state_}));
  AddNotice(absl::StrCat("opened a new session ", Quoted(id_)));
  GRUVE_ASSIGN_OR_RETURN(const v1::SessionInfo info, client_.DescribeSession(model_, id_));
  BeginNote(info);
  return absl::OkStatus();
}

absl::Status ServedSession::OpenFor(const NamedTensors& inputs) {
  if (session_) return absl::OkStatus();
  GRUVE_RETURN_IF_ERROR(TryFirstStep(inputs));
  return OpenNamed();
}

absl::StatusOr<NamedTensors> ServedSession::NoteDoubt(absl::StatusOr<NamedTensors> outputs) {
  in_doubt_ = absl::IsUnavailable(outputs.status()) || absl::IsDeadlineExceeded(outputs.status());
  return outputs;
}

absl::StatusOr<NamedTensors> ServedSession::Step(const NamedTensors& inputs) {
  GRUVE_RETURN_IF_ERROR(OpenFor(inputs));
  return NoteDoubt(session_->Step(inputs));
}

absl::StatusOr<NamedTensors> ServedSession::Finish() {
  if (!session_) GRUVE_RETURN_IF_ERROR(OpenNamed());
  return NoteDoubt(session_->Finish());
}

absl::StatusOr<NamedTensors> ServedSession::Forecast(const NamedTensors& next, int64_t frames,
                                                     const std::string& output) {
  GRUVE_RETURN_IF_ERROR(OpenFor(next));
  return session_->Forecast(next, frames, {.output = output});
}

absl::Status ServedSession::End() { return session_ ? AwaitDurable() : OpenNamed(); }

absl::Status ServedSession::AwaitDurable() {
  if (!session_->durable_position()) return absl::OkStatus();
  std::future<absl::Status> checkpoint =
      std::async(std::launch::async, [this] { return session_->Checkpoint(); });
  if (checkpoint.wait_for(kQuietWait) != std::future_status::ready) {
    PrintToStderr(
        absl::StrCat("waiting until session ", Quoted(id_), " is in the server's state store"));
  }
  absl::Status status = checkpoint.get();
  in_doubt_ = absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
  return status;
}

absl::Status ServedSession::Conclude(const absl::Status& outcome) {
  if (outcome.ok()) note_.Remove();
  if (outcome.ok() || !session_) return outcome;
  const uint64_t confirmed = session_->position();
  std::string where;
  if (id_.empty()) {
    if (confirmed == 0) return outcome;
    where = absl::StrCat("the stream stopped at position ", confirmed);
  } else if (!in_doubt_ && session_->Sync().ok() && AwaitDurable().ok()) {
    where = absl::StrCat("session ", Quoted(id_), " stands at position ", session_->position());
    if (session_->position() == delivered_) {
      note_.Remove();
    } else {
      absl::StrAppend(&where, ", but its outputs end at position ", delivered_);
    }
  } else {
    where = absl::StrCat("session ", Quoted(id_), " was last confirmed at position ", confirmed);
    if (const uint64_t durable = session_->durable_position().value_or(confirmed);
        durable < confirmed) {
      absl::StrAppend(&where, ", and is durable up to ", durable);
    }
    absl::StrAppend(&where,
                    "; it may come back at another position, so send the rest with --position ",
                    delivered_);
  }
  return {outcome.code(), absl::StrCat(outcome.message(), "; ", where)};
}

}  // namespace gruve::command
