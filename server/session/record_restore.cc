// From a record's named tensors to the block of bytes that this release's model keeps its state in.

#include <algorithm>

#include "gruve/session/record.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using RecordPieces = std::vector<const Record::Piece*>;

absl::Status UnfitRecord(const StateFormat& format) {
  return absl::FailedPreconditionError("its record does not fit the model's state, which is " +
                                       format.Describe());
}

// In the order of the format.
absl::StatusOr<RecordPieces> MatchPieces(const Record& record, const StateFormat& format) {
  if (record.pieces.size() != format.pieces().size()) return UnfitRecord(format);
  RecordPieces matched;
  for (const StateFormat::Piece& wanted : format.pieces()) {
    const Record::Piece* piece = &record.pieces[matched.size()];
    if (piece->name != wanted.name) {
      const auto found = std::ranges::find(record.pieces, wanted.name, &Record::Piece::name);
      if (found == record.pieces.end()) return UnfitRecord(format);
      piece = &*found;
    }
    if (piece->type != TypeName(wanted.type) || std::ssize(piece->shape) != wanted.dims.rank() ||
        !DimsOfBytes(wanted.type, piece->shape, piece->data.size()).ok()) {
      return UnfitRecord(format);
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
  if (std::ranges::equal(pieces, usual.pieces(), has_shape)) return streamer.default_format();
  NamedTensors tensors;
  for (const Record::Piece* piece : pieces) {
    const StateFormat::Piece& wanted = usual.pieces()[tensors.size()];
    GRUVE_ASSIGN_OR_RETURN(Tensor tensor,
                           Tensor::FromBytes(wanted.type, piece->shape, piece->data));
    tensors.push_back({wanted.name, std::move(tensor)});
  }
  if (const auto built = streamer.BuildState(tensors); built.ok()) return built->format;
  // Its free axes differ in size. Each step checks that its inputs need these shapes.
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

absl::StatusOr<SessionContents> RestoreRecord(const Record& record,
                                              std::shared_ptr<const ServedModel> served) {
  if (served->fingerprint != record.fingerprint) {
    return absl::FailedPreconditionError(
        absl::StrCat("its record is of other weights: it has fingerprint ",
                     Quoted(record.fingerprint), ", expected ", Quoted(served->fingerprint)));
  }
  const Streamer* streamer = served->model->streamer();
  if (streamer == nullptr) return absl::FailedPreconditionError("the model does not stream");
  SessionContents contents = {.format = streamer->default_format(),
                              .served = std::move(served),
                              .idle_timeout = record.head.idle_timeout,
                              .generation = record.head.generation,
                              .position = record.head.position};
  if (!record.has_state) return contents;
  GRUVE_ASSIGN_OR_RETURN(const RecordPieces pieces, MatchPieces(record, *contents.format));
  GRUVE_ASSIGN_OR_RETURN(contents.format, FormatOfPieces(pieces, *streamer));
  const StateFormat& format = *contents.format;
  contents.state = BlockOfPieces(pieces, &Record::Piece::data, format);
  if (record.last_frames == 0) return contents;

  // The limit on state counts on this.
  if (std::ssize(record.last_outputs) > 2 * format.bytes()) return UnfitRecord(format);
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

absl::StatusOr<SessionContents> RestoreRecord(const Record& record, const ModelFinder& find_model) {
  auto served = find_model(std::string(record.model), record.head.model_version,
                           std::string(record.fingerprint));
  if (served.ok()) return RestoreRecord(record, *std::move(served));
  if (absl::IsUnavailable(served.status())) return served.status();
  return absl::FailedPreconditionError(
      absl::StrCat("its record is of other weights, with fingerprint ", Quoted(record.fingerprint),
                   ": ", served.status().message()));
}

absl::StatusOr<SessionContents> OpenRecord(std::string_view bytes, const ModelFinder& find_model,
                                           std::string& id) {
  GRUVE_ASSIGN_OR_RETURN(const Record record, DecodeRecord(bytes));
  id = record.id;
  absl::StatusOr<SessionContents> contents = RestoreRecord(record, find_model);
  if (!contents.ok()) return Within(DescribeSession({0, record.model, id}), contents.status());
  return contents;
}

}  // namespace gruve
