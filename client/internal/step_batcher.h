// Packs the steps of many sessions into the messages of one stream, and unpacks their answers.

#ifndef GRUVE_CLIENT_INTERNAL_STEP_BATCHER_H_
#define GRUVE_CLIENT_INTERNAL_STEP_BATCHER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "gruve/client/internal/client_session.h"
#include "gruve/client/step_stream.h"

namespace gruve::internal {

using OpenCallback = std::function<void(Attempt, const v1::OpenSessionsResponse&)>;

// The result of one attempt at one session's step or checkpoint.
struct RowAnswer : Attempt {
  NamedTensors outputs;
  // These are the server's values. A step sets `generation` only on an error.
  uint64_t generation = 0;
  uint64_t position = 0;
  // The position in the state store, or 0 if there is no store.
  uint64_t durable = 0;
};

// One request of the stream, and the callbacks that wait for its response.
struct PendingMessage {
  struct Row {
    SessionPtr session;
    std::function<void(const SessionPtr&, RowAnswer)> done;
  };

  // Both run all of the message's callbacks.
  void Deliver(const v1::StreamResponse& response);
  void Fail(const Attempt& failure);

  v1::StreamRequest request;
  // A message of steps has `batch_key` and `rows`. One that opens sessions has `opened`.
  std::string batch_key;
  std::vector<Row> rows;
  OpenCallback opened;

  Clock::time_point deadline;
  bool sent = false;
};

// Owns each message until it is answered. Not thread-safe.
//
// A message with room for more rows is held back only while kMaxInFlight others with its batch key
// are unanswered. So a lone step leaves at once, and messages grow with load, without a timer.
class StepBatcher {
 public:
  static constexpr int kMaxRows = 256;
  static constexpr int kMaxInFlight = 2;

  explicit StepBatcher(Clock::duration timeout) : timeout_(timeout) {}

  void AddStep(const PackedStep& step, PendingMessage::Row row, Clock::time_point now);
  void AddOpen(const v1::OpenSessionsRequest& request, OpenCallback opened, Clock::time_point now);
  // Splits a message of steps in two, and queues both halves.
  void AddHalves(PendingMessage message, Clock::time_point now);

  // Sends the messages that are not held back.
  void Flush(StepStream& stream);

  // These remove messages, and pass them to the caller to deliver or fail.
  std::optional<PendingMessage> Take(uint64_t tag);
  std::vector<PendingMessage> TakeExpired(Clock::time_point now);

  bool empty() const { return messages_.empty(); }
  // Returns the earliest deadline. The batcher must not be empty.
  Clock::time_point deadline() const { return messages_.begin()->second.deadline; }

 private:
  // The messages that have one batch key.
  struct Group {
    // The message that new rows join, if there is one.
    PendingMessage* filling = nullptr;
    int messages = 0;
    int in_flight = 0;
  };

  PendingMessage& AddMessage(const std::string& batch_key, Clock::time_point now);

  const Clock::duration timeout_;
  uint64_t last_tag_ = 0;
  // The key is the message's tag. The order of tags is also the order of deadlines.
  std::map<uint64_t, PendingMessage> messages_;
  std::vector<PendingMessage*> unsent_;
  std::unordered_map<std::string, Group> groups_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_STEP_BATCHER_H_
