// What unary calls and streams have in common on gRPC's side. Only this folder includes it.

#ifndef GRUVE_TRANSPORT_GRPC_GRPC_CALLS_H_
#define GRUVE_TRANSPORT_GRPC_GRPC_CALLS_H_

#include <atomic>
#include <list>
#include <set>
#include <string>

#include "grpcpp/completion_queue.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/byte_buffer.h"
#include "gruve/transport/grpc/call_order.h"
#include "gruve/transport/tcp/connection_acceptor.h"

namespace gruve {

// The tag of an asynchronous operation. Its queue's thread calls Complete when the operation ends.
class Completion {
 public:
  virtual void Complete(bool ok, Worker& worker) = 0;
  // Returns the owner in whose turn the event is handled.
  virtual Owner event_owner() const { return 0; }

 protected:
  ~Completion() = default;
};

// A completion that calls a member function of a GrpcCall.
template <typename Object>
class MemberCompletion final : public Completion {
 public:
  MemberCompletion(Object* object, void (Object::*handle)(bool, Worker&))
      : object_(object), handle_(handle) {}
  Completion* tag() { return this; }
  void Complete(bool ok, Worker& worker) override { (object_->*handle_)(ok, worker); }
  Owner event_owner() const override { return object_->event_owner(); }

 private:
  Object* const object_;
  void (Object::*const handle_)(bool, Worker&);
};

// Registers the methods of one protobuf service, as generated code would, but with raw bytes for
// messages. A large message can then be parsed away from the worker.
class RawService final : public grpc::Service {
 public:
  // Returns the index to pass to RequestAsyncBidiStreaming.
  int Add(const Method& method);

  using grpc::Service::RequestAsyncBidiStreaming;

 private:
  // gRPC keeps pointers into these.
  std::set<std::string> paths_;
};

class GrpcCall;

// One method on one completion queue, with the parts of the server that its calls use.
struct Endpoint {
  const Method* method;
  RawService* service;
  int index;
  AnswerCounters* answers;
  ServingCore* core;
  ConnectionAcceptor* acceptor;
  grpc::ServerCompletionQueue* queue;
  // All the calls of that queue, including those that only listen. Only its thread uses the list.
  std::list<GrpcCall*>* calls;
};

// A unary call or a stream. It owns itself. It is created to listen for a call, and its queue's
// thread deletes it once gRPC has no operation of it under way.
class GrpcCall {
 public:
  // Listens for one call. When that comes, another GrpcCall listens for the next.
  static void Listen(const Endpoint& endpoint);
  virtual ~GrpcCall() { endpoint_.calls->erase(list_entry_); }

  // Only the queue's thread may call these.

  // It is 0 until the call has begun.
  Owner event_owner() const { return admission_.owner(); }
  // Called when the server begins to drain, and again when it stops.
  virtual void NoteDrain() {}
  // Cancels the call if its client has stopped reading replies.
  void CancelIfStalled(TimePoint now);
  // Ends the call if its slow upload has blocked later steps for too long.
  virtual void EndIfUploadStalled(TimePoint /*now*/) {}

 protected:
  explicit GrpcCall(const Endpoint& endpoint);

  // Called when the call has come. Unless `admitted` is OK, the call must end with that error.
  virtual void Begin(const absl::Status& admitted, Worker& worker) = 0;
  // Called when gRPC reports the call as finished or cancelled.
  virtual void NoteDone(Worker& worker) = 0;

  CallerCredentials ReadCredentials() const;

  // These are safe from any thread.
  bool is_done() const { return is_done_; }
  absl::Status CheckCallWanted() const;
  std::string_view FindHeader(std::string_view name) const;
  void NoteWriteStarted(int64_t bytes);
  void NoteWriteEnded() { stalled_at_ = TimePoint::max(); }

  const Endpoint endpoint_;
  ServingCore& core_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  CallAdmission admission_{core_};
  // It is set for an authenticated call of an ordered method, until that takes or gives up its
  // turn.
  std::optional<CallTicket> ticket_;

 private:
  void OnStarted(bool ok, Worker& worker);
  void OnDone(bool ok, Worker& worker);
  absl::Status Admit();

  MemberCompletion<GrpcCall> started_{this, &GrpcCall::OnStarted};
  MemberCompletion<GrpcCall> done_{this, &GrpcCall::OnDone};
  const std::list<GrpcCall*>::iterator list_entry_;
  bool has_begun_ = false;
  std::chrono::system_clock::time_point deadline_;
  std::atomic<bool> is_done_ = false;
  std::atomic<TimePoint> stalled_at_ = TimePoint::max();
};

GrpcCall* NewUnaryCall(const Endpoint& endpoint);
GrpcCall* NewStreamCall(const Endpoint& endpoint);

// Runs `task` on the thread of `queue`, which must not have shut down yet. Thread-safe.
void RunOnQueueAfter(grpc::CompletionQueue& queue, std::chrono::nanoseconds delay,
                     std::function<void()> task);

// Parses `bytes` and clears them. A buffer that was never filled is an empty message.
absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message);
// Makes a refused request cheap to parse, by leaving out its tensors.
void DropLongFieldsOf(grpc::ByteBuffer& bytes);
absl::Status SerializeMessage(const google::protobuf::Message& message, grpc::ByteBuffer& bytes);
// Returns the status with which to finish a call, and adds its reason to the trailers.
grpc::Status ToGrpcStatus(const absl::Status& status, grpc::ServerContext& context);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_GRPC_CALLS_H_
