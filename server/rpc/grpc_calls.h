// The gRPC side of calls. Only this folder includes it.

#ifndef GRUVE_RPC_GRPC_CALLS_H_
#define GRUVE_RPC_GRPC_CALLS_H_

#include <array>
#include <atomic>
#include <chrono>
#include <list>
#include <set>
#include <string>

#include "grpcpp/completion_queue.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/byte_buffer.h"
#include "gruve/access/guard.h"
#include "gruve/rpc/byte_budget.h"
#include "gruve/rpc/call.h"
#include "gruve/rpc/call_order.h"
#include "gruve/rpc/counts.h"
#include "gruve/rpc/doorway.h"
#include "gruve/session/counters.h"

namespace gruve {

// What a completion queue hands back.
class Completion {
 public:
  virtual void Complete(bool ok, Worker& worker) = 0;

 protected:
  ~Completion() = default;
};

// A completion that calls a member function.
template <typename Object>
class MemberCompletion final : public Completion {
 public:
  MemberCompletion(Object* object, void (Object::*handle)(bool, Worker&))
      : object_(object), handle_(handle) {}
  Completion* tag() { return this; }
  void Complete(bool ok, Worker& worker) override { (object_->*handle_)(ok, worker); }

 private:
  Object* const object_;
  void (Object::*const handle_)(bool, Worker&);
};

// The methods of one protobuf service, taking and giving bytes, as generated code registers them.
// Bytes let a large message be parsed away from the worker.
class RawService final : public grpc::Service {
 public:
  // Returns the index by which to request it.
  int Add(const Method& method);

  using grpc::Service::RequestAsyncBidiStreaming;

 private:
  // gRPC keeps pointers into these.
  std::set<std::string> paths_;
};

// What the calls of one server share. Thread-safe.
struct CallRegistry {
  const Guard& guard;
  Doorway& doorway;
  ByteBudget& budget;
  const int max_streams;

  // Those of users, and those of others.
  std::atomic<int> streams = 0;
  std::atomic<int> anonymous_streams = 0;
  // Calls past a limit, whose requests are read only so that they can be refused in order.
  std::atomic<int> refused_streams = 0;
  std::atomic<bool> ready = true;
  std::atomic<bool> stopping = false;
};

class OpenCall;
using AnswerCounters = std::array<Counter, kStatusCodeCount>;

// One method on one completion queue.
struct Endpoint {
  const Method* method;
  RawService* service;
  int index;
  AnswerCounters* answers;
  CallRegistry* registry;
  grpc::ServerCompletionQueue* queue;
  // All of that queue's, including those that listen. Only its thread uses them.
  std::list<OpenCall*>* calls;
};

// What unary calls and streams have in common: who calls, and whether that is allowed. It owns
// itself, from listening until gRPC has nothing of it under way, when its queue's thread deletes
// it.
class OpenCall {
 public:
  using Clock = std::chrono::steady_clock;

  // Waits for one call, and then for the next, until the server shuts down.
  static void Listen(const Endpoint& endpoint);
  virtual ~OpenCall();

  // These are for the queue's thread.

  // The registry's `ready` or `stopping` has changed.
  virtual void NoteDrain() {}
  // Cancels it if its client has long been leaving a reply unread.
  void CancelIfStalled(Clock::time_point now);
  // Ends it if its request has long been arriving while steps wait behind it.
  virtual void EndIfUploadStalled(Clock::time_point /*now*/) {}

 protected:
  explicit OpenCall(const Endpoint& endpoint);

  // The call has come. Unless `admitted` is OK, it must end with that.
  virtual void Begin(const absl::Status& admitted, Worker& worker) = 0;
  // It has been finished or cancelled, and `is_done()`.
  virtual void NoteDone(Worker& worker) = 0;

  // Counts it in `count` until it is destroyed, or returns false if that would pass `limit`.
  bool CountIn(std::atomic<int>& count, int limit);
  // An error if the caller's token has been taken away since the call began.
  absl::Status CheckCallerAgain();
  // Whether a request of that size may be handled, given the load.
  static absl::Status AdmitRequest(int64_t bytes, Reservation& reservation, Worker& worker);

  // These are safe from any thread.
  bool is_done() const { return is_done_; }
  absl::Status CheckCallWanted() const;
  std::string_view FindHeader(std::string_view name) const;
  void CountAnswer(absl::StatusCode code) const;
  void NoteWriteStarted(int64_t bytes);
  void NoteWriteEnded() { stalled_at_ = Clock::time_point::max(); }

  const Endpoint endpoint_;
  CallRegistry& registry_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  // These two are constant from Begin on. A caller who is no user is never read from.
  uint64_t owner_ = 0;
  bool is_anonymous_ = false;
  // Only a user's call of a method that keeps order has one, until it takes or gives up its turn.
  std::optional<CallTicket> ticket_;

 private:
  void OnStarted(bool ok, Worker& worker);
  void OnDone(bool ok, Worker& worker);
  absl::StatusOr<Identity> Identify();
  absl::Status Admit();

  MemberCompletion<OpenCall> started_{this, &OpenCall::OnStarted};
  MemberCompletion<OpenCall> done_{this, &OpenCall::OnDone};
  const std::list<OpenCall*>::iterator place_;
  std::atomic<int>* counted_in_ = nullptr;
  uint64_t token_edition_ = 0;
  bool has_begun_ = false;
  std::chrono::system_clock::time_point deadline_;
  std::atomic<bool> is_done_ = false;
  std::atomic<Clock::time_point> stalled_at_ = Clock::time_point::max();
};

OpenCall* NewUnaryCall(const Endpoint& endpoint);
OpenCall* NewStreamCall(const Endpoint& endpoint);

// Runs `task` on the thread of `queue`, which must not have shut down yet. Thread-safe.
void RunOnQueueAfter(grpc::CompletionQueue& queue, std::chrono::nanoseconds delay,
                     std::function<void()> task);

// No bytes at all are an empty message.
absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message);
// Makes a refused request cheap to parse, by leaving out its tensors.
void DropLongFieldsOf(grpc::ByteBuffer& bytes);
absl::Status SerializeMessage(const google::protobuf::Message& message, grpc::ByteBuffer& bytes);
// Returns the status with which to finish a call, and adds its reason to the trailers.
grpc::Status ToGrpcStatus(const absl::Status& status, grpc::ServerContext& context);

}  // namespace gruve

#endif  // GRUVE_RPC_GRPC_CALLS_H_
