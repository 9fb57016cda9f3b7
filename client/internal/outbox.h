#ifndef GRUVE_CLIENT_INTERNAL_OUTBOX_H_
#define GRUVE_CLIENT_INTERNAL_OUTBOX_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/internal/cursor.h"
#include "gruve/client/step_stream.h"

namespace gruve::internal {

using OpenCallback = std::function<void(absl::StatusOr<v1::OpenSessionsResponse>)>;

// What came of sending one session's step.
struct RowAnswer {
  absl::Status status;
  // It is not the server's answer: the stream broke first, and another may fare better.
  bool lost = false;
  NamedTensors outputs;
  // Where the server has the session. The generation is told only with an error.
  uint64_t generation = 0;
  uint64_t position = 0;
  std::optional<uint64_t> durable;
};

// One message of the stream, and those who wait for its answer.
struct Parcel {
  struct Row {
    std::shared_ptr<Cursor> cursor;
    std::function<void(const std::shared_ptr<Cursor>&, RowAnswer)> done;
  };

  // Each calls every callback.
  void Deliver(const v1::StreamResponse& response);
  void Fail(const absl::Status& status, bool lost = false);

  v1::StreamRequest request;
  // A step has the first two, and an open the third.
  std::string kind;
  std::vector<Row> rows;
  OpenCallback opened;

  Clock::time_point deadline;
  bool sent = false;
};

// Packs steps into parcels, and keeps each until it is answered. Not thread-safe.
//
// A parcel that has room is held back only while others of its kind are unanswered. A lone step
// therefore leaves at once, and parcels grow with load, without a timer.
class Outbox {
 public:
  static constexpr int kMaxRows = 256;
  static constexpr int kUnansweredBeforeHolding = 2;

  explicit Outbox(Clock::duration timeout) : timeout_(timeout) {}

  void AddStep(const PackedStep& step, Parcel::Row row, Clock::time_point now);
  void AddOpen(const v1::OpenSessionsRequest& request, OpenCallback opened, Clock::time_point now);

  // Takes back a parcel of steps as two, each with half of its rows.
  void AddHalves(Parcel parcel, Clock::time_point now);

  // Sends what is not held back.
  void Flush(StepStream& stream);

  std::optional<Parcel> Take(uint64_t tag);
  std::vector<Parcel> TakeIf(const std::function<bool(const Parcel&)>& wanted);

  bool empty() const { return parcels_.empty(); }
  // The earliest. There must be a parcel.
  Clock::time_point deadline() const { return parcels_.begin()->second.deadline; }

 private:
  struct Kind {
    // The parcel that takes more rows, if there is one.
    Parcel* filling = nullptr;
    int parcels = 0;
    int sent = 0;
  };

  Parcel& AddParcel(const std::string& kind, Clock::time_point now);

  const Clock::duration timeout_;
  uint64_t last_tag_ = 0;
  // By tag, which is also the order of their deadlines.
  std::map<uint64_t, Parcel> parcels_;
  std::vector<Parcel*> unsent_;
  std::unordered_map<std::string, Kind> kinds_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_OUTBOX_H_
