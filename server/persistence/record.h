// A record is a session serialised to bytes, for the store and for export. docs/reliability.md
// describes the format.

#ifndef GRUVE_PERSISTENCE_RECORD_H_
#define GRUVE_PERSISTENCE_RECORD_H_

#include <string>
#include <string_view>
#include <vector>

#include "gruve/session/session.h"

namespace gruve {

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

std::string EncodeRecord(std::string_view id, const SessionContents& contents);
// Appends the checksum, with which a record ends.
void SealRecord(std::string& bytes);

// The two decoders are safe on untrusted input. An error is DATA_LOSS, or UNIMPLEMENTED for a newer
// format.
absl::StatusOr<Record> DecodeRecord(std::string_view bytes);
// Decodes only the head, the names and the fingerprint, and does not verify the checksum.
absl::StatusOr<Record> DecodeRecordStart(std::string_view start);

// Returns FAILED_PRECONDITION unless the record was made with the weights of `served`.
absl::StatusOr<SessionContents> RestoreRecord(const Record& record,
                                              std::shared_ptr<const ServedModel> served);
// Does the same, with the model that `find_model` returns.
absl::StatusOr<SessionContents> RestoreRecord(const Record& record, const ModelFinder& find_model);
// Decodes and restores a record, and sets `id` to the id of its session.
absl::StatusOr<SessionContents> OpenRecord(std::string_view bytes, const ModelFinder& find_model,
                                           std::string& id);

// Returns a hash that is the same in every process and release, so records can hold it.
uint64_t StableHash(std::string_view bytes);

}  // namespace gruve

#endif  // GRUVE_PERSISTENCE_RECORD_H_
