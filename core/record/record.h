// A record is a session serialised to bytes, for the store and for export. docs/reliability.md
// describes the format.

#ifndef GRUVE_RECORD_RECORD_H_
#define GRUVE_RECORD_RECORD_H_

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gruve/graph/model.h"

namespace gruve {

inline constexpr std::chrono::seconds kMaxIdleTimeout{1'000'000'000};

// What a session keeps so that it can answer its last step again, if the client repeats it.
struct LastStep {
  uint64_t input_hash = 0;
  // The step's outputs or, if they are over twice the size of the state, the state before it.
  std::unique_ptr<std::byte[]> kept;
  // Its frames, with 1 more for a finish. It is 0 if there is no step to repeat.
  int32_t frames = 0;
  int32_t kept_bytes : 31 = 0;
  bool kept_outputs : 1 = false;
};

// The start of a record, which is all that a listing needs.
struct RecordHead {
  uint64_t generation = 0;
  uint64_t position = 0;
  std::chrono::nanoseconds idle_timeout{};
  int64_t model_version = 0;
  int64_t state_bytes = 0;
};

// A decoded record. Its views point into the bytes that it was read from.
struct Record {
  struct Piece {
    std::string_view name;
    std::string_view type;
    Shape shape;
    std::string_view data;
    // The data before the last step, if the record keeps that and not the step's outputs.
    std::string_view previous;
  };

  RecordHead head;
  std::string_view model;
  std::string_view id;
  std::string_view fingerprint;
  bool has_state = false;
  std::vector<Piece> pieces;
  int32_t last_frames = 0;
  uint64_t last_input_hash = 0;
  bool kept_outputs = false;
  std::string_view last_outputs;
};

// A session that is to be encoded. It owns nothing.
struct RecordSource {
  RecordHead head;
  std::string_view model;
  std::string_view id;
  std::string_view fingerprint;
  const StateFormat& format;
  // Null if the session still has the initial state.
  const std::byte* state;
  const LastStep& last_step;
};

std::string EncodeRecord(const RecordSource& session);
// Appends the checksum, with which a record ends.
void SealRecord(std::string& bytes);

// The two decoders are safe on untrusted input. An error is DATA_LOSS, or UNIMPLEMENTED for a newer
// format.
absl::StatusOr<Record> DecodeRecord(std::string_view bytes);
// Decodes only the head, the names and the fingerprint, and does not verify the checksum.
absl::StatusOr<Record> DecodeRecordStart(std::string_view start);

// The parts of a session that a record's state gives.
struct RestoredState {
  std::shared_ptr<const StateFormat> format;
  // Null if the session still has the initial state.
  std::unique_ptr<std::byte[]> state;
  LastStep last_step;
};

// Returns FAILED_PRECONDITION unless the record was made with the weights of this fingerprint.
absl::Status CheckFingerprint(const Record& record, std::string_view fingerprint);
// Returns whether the record has a state, with the pieces that sessions of `model` have.
bool HasStateOf(const Record& record, const Model& model);
absl::StatusOr<RestoredState> RestoreState(const Record& record, const Model& model);

// Returns a copy of `bytes` bytes, aligned as a state must be.
std::unique_ptr<std::byte[]> CopyOfBytes(const std::byte* from, int64_t bytes);

// Returns a hash that is the same in every process and release, so records can hold it.
uint64_t StableHash(std::string_view bytes);

}  // namespace gruve

#endif  // GRUVE_RECORD_RECORD_H_
