#include "gruve/record/record.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kRecordMagic = "GRVS";
constexpr uint32_t kRecordVersion = 1;

// What a record keeps of the last step.
enum class Kept : uint8_t {
  kNothing = 0,
  kOutputs = 1,
  kPreviousState = 2,
  // A GRU's output for one frame is its state, and need not be stored twice.
  kOutputsEndAPiece = 3,
};

template <typename Number>
void PutNumber(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void PutBytes(std::string& bytes, std::string_view text) {
  PutNumber<uint32_t>(bytes, text.size());
  bytes.append(text);
}

std::string_view BytesOfPiece(const StateFormat::Piece& piece, const std::byte* state) {
  return {reinterpret_cast<const char*>(state + piece.offset), static_cast<size_t>(piece.bytes)};
}

void PutLastStep(std::string& bytes, const RecordSource& session) {
  const LastStep& last = session.last_step;
  if (last.frames == 0) return PutNumber(bytes, Kept::kNothing);
  const auto begin = [&](Kept kept) {
    PutNumber(bytes, kept);
    PutNumber<uint32_t>(bytes, last.frames);
    PutNumber(bytes, last.input_hash);
  };
  const auto& pieces = session.format.pieces();
  if (!last.kept_outputs) {
    begin(Kept::kPreviousState);
    for (const auto& piece : pieces) PutBytes(bytes, BytesOfPiece(piece, last.kept.get()));
    return;
  }
  const std::string_view outputs(reinterpret_cast<const char*>(last.kept.get()), last.kept_bytes);
  for (size_t index = 0; index < pieces.size(); ++index) {
    if (!BytesOfPiece(pieces[index], session.state).ends_with(outputs)) continue;
    begin(Kept::kOutputsEndAPiece);
    PutNumber<uint32_t>(bytes, index);
    return PutNumber<uint32_t>(bytes, outputs.size());
  }
  begin(Kept::kOutputs);
  PutBytes(bytes, outputs);
}

// Reads the fields of a record. A read past the end returns zero and sets `failed()`.
class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}

  bool failed() const { return failed_; }
  bool is_at_end() const { return rest_.empty() && !failed_; }

  std::string_view Next(size_t count) {
    failed_ = failed_ || count > rest_.size();
    if (failed_) return {};
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  template <typename Type>
  Type Number() {
    Type number{};
    const std::string_view bytes = Next(sizeof(Type));
    if (!bytes.empty()) std::memcpy(&number, bytes.data(), sizeof(Type));
    return number;
  }
  std::string_view Bytes() { return Next(Number<uint32_t>()); }

 private:
  std::string_view rest_;
  bool failed_ = false;
};

absl::Status DamagedRecordError(absl::string_view how) {
  return absl::DataLossError(absl::StrCat("its record is damaged: ", how));
}

absl::StatusOr<Record> ReadStart(RecordReader& reader) {
  if (reader.Next(kRecordMagic.size()) != kRecordMagic) {
    return DamagedRecordError("it does not start as a record does");
  }
  const auto version = reader.Number<uint32_t>();
  if (version != kRecordVersion && !reader.failed()) {
    return Unsupported("its record has format version ", version, ", expected ", kRecordVersion);
  }
  const RecordHead head = {reader.Number<uint64_t>(), reader.Number<uint64_t>(),
                           std::chrono::nanoseconds(reader.Number<int64_t>()),
                           reader.Number<int64_t>(), reader.Number<int64_t>()};
  if (reader.failed() || head.generation == 0 || head.position > uint64_t{1} << 62 ||
      head.idle_timeout.count() <= 0 || head.idle_timeout > kMaxIdleTimeout) {
    return DamagedRecordError("its generation, position or time-out is impossible");
  }
  return Record{
      .head = head, .model = reader.Bytes(), .id = reader.Bytes(), .fingerprint = reader.Bytes()};
}

absl::Status ReadPieces(RecordReader& reader, Record& record) {
  constexpr uint32_t kMaxPieces = 1 << 20;
  constexpr int kMaxAxes = 8;
  record.has_state = reader.Number<uint8_t>() != 0;
  const uint32_t count = record.has_state ? reader.Number<uint32_t>() : 0;
  if (count > kMaxPieces) return DamagedRecordError("its state has too many pieces");
  while (record.pieces.size() < count && !reader.failed()) {
    Record::Piece& piece = record.pieces.emplace_back();
    piece.name = reader.Bytes();
    piece.type = reader.Bytes();
    const int rank = reader.Number<uint8_t>();
    if (rank > kMaxAxes) return DamagedRecordError("its state has too many axes");
    for (int axis = 0; axis < rank; ++axis) piece.shape.push_back(reader.Number<int64_t>());
    piece.data = reader.Bytes();
  }
  return absl::OkStatus();
}

absl::Status ReadLastStep(RecordReader& reader, Record& record) {
  const auto kept = reader.Number<Kept>();
  if (kept == Kept::kNothing) return absl::OkStatus();
  record.last_frames = reader.Number<int32_t>();
  record.last_input_hash = reader.Number<uint64_t>();
  record.kept_outputs = kept != Kept::kPreviousState;
  bool is_valid = record.has_state && record.last_frames > 0 &&
                  static_cast<uint64_t>(record.last_frames) <= record.head.position;
  if (kept == Kept::kOutputs) {
    record.last_outputs = reader.Bytes();
  } else if (kept == Kept::kPreviousState) {
    for (Record::Piece& piece : record.pieces) {
      piece.previous = reader.Bytes();
      is_valid = is_valid && piece.previous.size() == piece.data.size();
    }
  } else {
    const auto index = reader.Number<uint32_t>();
    const auto count = reader.Number<uint32_t>();
    is_valid = is_valid && kept == Kept::kOutputsEndAPiece && index < record.pieces.size() &&
               count <= record.pieces[index].data.size();
    if (is_valid) {
      const std::string_view data = record.pieces[index].data;
      record.last_outputs = data.substr(data.size() - count);
    }
  }
  return is_valid ? absl::OkStatus() : DamagedRecordError("its last step is impossible");
}

using RecordPieces = std::vector<const Record::Piece*>;

absl::Status StateMismatchError(const StateFormat& format) {
  return absl::FailedPreconditionError("its record does not fit the model's state, which is " +
                                       format.Describe());
}

// Returns the record's pieces in the order in which `format` has them.
absl::StatusOr<RecordPieces> MatchPieces(const Record& record, const StateFormat& format) {
  if (record.pieces.size() != format.pieces().size()) return StateMismatchError(format);
  RecordPieces matched;
  for (const StateFormat::Piece& wanted : format.pieces()) {
    const Record::Piece* piece = &record.pieces[matched.size()];
    if (piece->name != wanted.name) {
      const auto found = std::ranges::find(record.pieces, wanted.name, &Record::Piece::name);
      if (found == record.pieces.end()) return StateMismatchError(format);
      piece = &*found;
    }
    if (piece->type != TypeName(wanted.type) || std::ssize(piece->shape) != wanted.dims.rank() ||
        !DimsOfBytes(wanted.type, piece->shape, piece->data.size()).ok()) {
      return StateMismatchError(format);
    }
    matched.push_back(piece);
  }
  return matched;
}

absl::StatusOr<std::shared_ptr<const StateFormat>> FormatOfPieces(const RecordPieces& pieces,
                                                                  const Streamer& streamer) {
  const StateFormat& usual = *streamer.default_format();
  const auto has_shape = [](const Record::Piece* piece, const StateFormat::Piece& wanted) {
    return piece->shape == wanted.dims.Sizes();
  };
  const bool records_frames =
      std::ranges::count(usual.pieces(), kFrameShapesPiece, &StateFormat::Piece::name) > 0;
  if (!records_frames && std::ranges::equal(pieces, usual.pieces(), has_shape))
    return streamer.default_format();
  NamedTensors tensors;
  for (const Record::Piece* piece : pieces) {
    const StateFormat::Piece& wanted = usual.pieces()[tensors.size()];
    GRUVE_ASSIGN_OR_RETURN(Tensor tensor,
                           Tensor::FromBytes(wanted.type, piece->shape, piece->data));
    tensors.push_back({wanted.name, std::move(tensor)});
  }
  if (const auto built = streamer.BuildState(tensors); built.ok()) return built->format;
  // The pieces differ in the sizes of their free axes. Each step checks its inputs against them.
  GRUVE_ASSIGN_OR_RETURN(StateFormat own, StateFormat::Of(tensors));
  return std::make_shared<const StateFormat>(std::move(own));
}

std::unique_ptr<std::byte[]> BlockOfPieces(const RecordPieces& pieces,
                                           std::string_view Record::Piece::*part,
                                           const StateFormat& format) {
  auto block = std::make_unique<std::byte[]>(format.bytes());
  for (size_t index = 0; index < pieces.size(); ++index) {
    std::ranges::copy(pieces[index]->*part,
                      reinterpret_cast<char*>(block.get() + format.pieces()[index].offset));
  }
  return block;
}

}  // namespace

uint64_t StableHash(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void SealRecord(std::string& bytes) { PutNumber(bytes, StableHash(bytes)); }

std::unique_ptr<std::byte[]> CopyOfBytes(const std::byte* from, int64_t bytes) {
  auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes);
  std::copy_n(from, bytes, copy.get());
  return copy;
}

std::string EncodeRecord(const RecordSource& session) {
  const StateFormat& format = session.format;
  std::string bytes;
  bytes.reserve(160 + session.model.size() + session.id.size() + 80 * format.pieces().size() +
                (session.state != nullptr ? format.bytes() + session.last_step.kept_bytes : 0));
  bytes.append(kRecordMagic);
  PutNumber(bytes, kRecordVersion);
  PutNumber(bytes, session.head.generation);
  PutNumber(bytes, session.head.position);
  PutNumber<int64_t>(bytes, session.head.idle_timeout.count());
  PutNumber(bytes, session.head.model_version);
  PutNumber(bytes, session.head.state_bytes);
  PutBytes(bytes, session.model);
  PutBytes(bytes, session.id);
  PutBytes(bytes, session.fingerprint);
  PutNumber<uint8_t>(bytes, session.state != nullptr);
  if (session.state != nullptr) {
    PutNumber<uint32_t>(bytes, format.pieces().size());
    for (const StateFormat::Piece& piece : format.pieces()) {
      PutBytes(bytes, piece.name);
      PutBytes(bytes, TypeName(piece.type));
      PutNumber<uint8_t>(bytes, piece.dims.rank());
      for (int axis = 0; axis < piece.dims.rank(); ++axis) {
        PutNumber<int64_t>(bytes, piece.dims.size(axis));
      }
      PutBytes(bytes, BytesOfPiece(piece, session.state));
    }
  }
  PutLastStep(bytes, session);
  SealRecord(bytes);
  return bytes;
}

absl::StatusOr<Record> DecodeRecordStart(std::string_view start) {
  RecordReader reader(start);
  return ReadStart(reader);
}

absl::StatusOr<Record> DecodeRecord(std::string_view bytes) {
  if (bytes.size() < sizeof(uint64_t)) return DamagedRecordError("it is cut short");
  const std::string_view body = bytes.substr(0, bytes.size() - sizeof(uint64_t));
  if (RecordReader(bytes.substr(body.size())).Number<uint64_t>() != StableHash(body)) {
    return DamagedRecordError("its checksum is wrong");
  }
  RecordReader reader(body);
  GRUVE_ASSIGN_OR_RETURN(Record record, ReadStart(reader));
  GRUVE_RETURN_IF_ERROR(ReadPieces(reader, record));
  GRUVE_RETURN_IF_ERROR(ReadLastStep(reader, record));
  if (!reader.is_at_end()) return DamagedRecordError("its parts do not add up to its length");
  if (record.id.empty()) return DamagedRecordError("it has no id");
  return record;
}

absl::Status CheckFingerprint(const Record& record, std::string_view fingerprint) {
  if (record.fingerprint == fingerprint) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("its record is of other weights: it has fingerprint ",
                   Quoted(record.fingerprint), ", expected ", Quoted(fingerprint)));
}

bool HasStateOf(const Record& record, const Model& model) {
  return record.has_state && model.streamer() != nullptr &&
         MatchPieces(record, *model.streamer()->default_format()).ok();
}

absl::StatusOr<RestoredState> RestoreState(const Record& record, const Model& model) {
  const Streamer* streamer = model.streamer();
  if (streamer == nullptr) return absl::FailedPreconditionError("the model does not stream");
  RestoredState contents = {streamer->default_format()};
  if (!record.has_state) return contents;
  GRUVE_ASSIGN_OR_RETURN(const RecordPieces pieces, MatchPieces(record, *contents.format));
  GRUVE_ASSIGN_OR_RETURN(contents.format, FormatOfPieces(pieces, *streamer));
  const StateFormat& format = *contents.format;
  contents.state = BlockOfPieces(pieces, &Record::Piece::data, format);
  if (record.last_frames == 0) return contents;

  // The limit on memory assumes that kept outputs are at most twice the size of the state.
  if (std::ssize(record.last_outputs) > 2 * format.bytes()) return StateMismatchError(format);
  LastStep& last = contents.last_step;
  last.input_hash = record.last_input_hash;
  last.frames = record.last_frames;
  last.kept_outputs = record.kept_outputs;
  last.kept_bytes = record.kept_outputs ? std::ssize(record.last_outputs) : format.bytes();
  last.kept = record.kept_outputs
                  ? CopyOfBytes(reinterpret_cast<const std::byte*>(record.last_outputs.data()),
                                last.kept_bytes)
                  : BlockOfPieces(pieces, &Record::Piece::previous, format);
  return contents;
}

}  // namespace gruve
