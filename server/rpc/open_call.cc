#include "grpc/grpc_security_constants.h"
#include "grpcpp/security/auth_context.h"
#include "gruve/base/error_reasons.h"
#include "gruve/rpc/call_creation.h"
#include "gruve/rpc/grpc_calls.h"
#include "gruve/session/scheduler.h"
#include "gruve/tensor/status.h"

namespace gruve {

void OpenCall::Listen(const Endpoint& endpoint) {
  OpenCall& call = *(endpoint.method->handle ? NewUnaryCall : NewStreamCall)(endpoint);
  call.context_.AsyncNotifyWhenDone(call.done_.tag());
  endpoint.service->RequestAsyncBidiStreaming(endpoint.index, &call.context_, &call.stream_,
                                              endpoint.queue, endpoint.queue, call.started_.tag());
}

OpenCall::OpenCall(const Endpoint& endpoint)
    : endpoint_(endpoint),
      registry_(*endpoint.registry),
      place_(endpoint.calls->insert(endpoint.calls->end(), this)) {}

OpenCall::~OpenCall() {
  endpoint_.calls->erase(place_);
  if (counted_in_ != nullptr) --*counted_in_;
}

void OpenCall::OnStarted(bool ok, Worker& worker) {
  if (!ok) {
    delete this;
    return;
  }
  Listen(endpoint_);
  deadline_ = context_.deadline();
  has_begun_ = true;
  const absl::Status admitted = Admit();
  ticket_ = TakeTicketOf(context_.c_call());
  if (ticket_ && (!endpoint_.method->refuse_in_order || absl::IsUnauthenticated(admitted))) {
    std::exchange(ticket_, std::nullopt)->Withdraw();
  }
  Begin(admitted, worker);
}

void OpenCall::OnDone(bool /*ok*/, Worker& worker) {
  is_done_ = true;
  if (has_begun_) NoteDone(worker);
}

absl::StatusOr<Identity> OpenCall::Identify() {
  token_edition_ = registry_.guard.edition();
  // TLS lets a peer in without a certificate, but not with one that it cannot verify.
  std::string_view certificate;
  const auto peer = registry_.guard.needs_certificate() ? context_.auth_context() : nullptr;
  if (peer != nullptr) {
    const auto found = peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    if (!found.empty()) certificate = {found[0].data(), found[0].size()};
  }
  return registry_.guard.Identify(FindHeader("authorization"), certificate);
}

absl::Status OpenCall::Admit() {
  // Each can make gRPC hold one window of bytes that nobody reads.
  constexpr int kMaxAnonymousStreams = 32;
  const Method& method = *endpoint_.method;
  const bool is_probe = method.audience == Audience::kAnyone;
  const absl::StatusOr<Identity> caller = Identify();
  if (!caller.ok() && !is_probe) return caller.status();
  is_anonymous_ = !caller.ok();
  if (caller.ok()) owner_ = caller->owner;
  if (method.audience == Audience::kAdmin)
    GRUVE_RETURN_IF_ERROR(registry_.guard.CheckAdmin(*caller));

  // A full server still answers probes.
  if (is_probe && method.handle) return absl::OkStatus();
  if (registry_.doorway.has_surplus() && registry_.doorway.IsSurplus(context_.peer())) {
    return WithReason(kReasonOverloaded,
                      TooLarge("the server is at its limit of ",
                               registry_.doorway.max_connections(), " connections; try again"));
  }
  const int limit = is_anonymous_ ? kMaxAnonymousStreams : registry_.max_streams;
  if (CountIn(is_anonymous_ ? registry_.anonymous_streams : registry_.streams, limit)) {
    return absl::OkStatus();
  }
  return WithReason(kReasonOverloaded,
                    TooLarge("the server is at its limit of ", limit, " open streams and calls",
                             is_anonymous_ ? " without credentials" : "", "; try again"));
}

bool OpenCall::CountIn(std::atomic<int>& count, int limit) {
  if (++count > limit) {
    --count;
    return false;
  }
  counted_in_ = &count;
  return true;
}

absl::Status OpenCall::CheckCallerAgain() {
  if (is_anonymous_ || token_edition_ == registry_.guard.edition()) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const Identity caller, Identify());
  if (caller.owner == owner_) return absl::OkStatus();
  return absl::UnauthenticatedError("the token has been given another name; open a new stream");
}

absl::Status OpenCall::AdmitRequest(int64_t bytes, Reservation& reservation, Worker& worker) {
  // The scheduler would refuse it too, but only after it has been parsed and prepared. A small one
  // costs little, and may need no place in the queue.
  constexpr int64_t kCostlyBytes = 16 << 10;
  if (bytes >= kCostlyBytes) GRUVE_RETURN_IF_ERROR(worker.CheckRoom());
  return reservation.Admit(bytes);
}

absl::Status OpenCall::CheckCallWanted() const {
  using SystemClock = std::chrono::system_clock;
  if (deadline_ != SystemClock::time_point::max() && SystemClock::now() >= deadline_) {
    return absl::DeadlineExceededError("the call's deadline has passed");
  }
  return is_done_ ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

std::string_view OpenCall::FindHeader(std::string_view name) const {
  const auto& headers = context_.client_metadata();
  const auto found = headers.find({name.data(), name.size()});
  if (found == headers.end()) return {};
  return {found->second.data(), found->second.size()};
}

void OpenCall::CountAnswer(absl::StatusCode code) const {
  const auto index = static_cast<size_t>(code);
  (*endpoint_.answers)[index < kStatusCodeCount ? index : size_t{grpc::UNKNOWN}].Add();
}

void OpenCall::NoteWriteStarted(int64_t bytes) {
  constexpr std::chrono::seconds kPatience{2};
  // A link of a megabyte a second is not taken for a client that has stopped.
  stalled_at_ = Clock::now() + kPatience + std::chrono::microseconds(bytes);
}

void OpenCall::CancelIfStalled(Clock::time_point now) {
  if (now > stalled_at_.load()) context_.TryCancel();
}

}  // namespace gruve
