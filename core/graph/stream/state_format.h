// The layout of a session's state in memory.

#ifndef GRUVE_GRAPH_STREAM_STATE_FORMAT_H_
#define GRUVE_GRAPH_STREAM_STATE_FORMAT_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/trace.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Describes how the state tensors of one stream, its pieces, lie in one block of bytes. A block
// must be aligned to 8 bytes. The format is immutable, and owns no block but the initial one.
class StateFormat {
 public:
  static constexpr int64_t kMaxBytes = 64 << 20;

  struct Piece {
    std::string name;
    DataType type;
    Dims dims;
    int64_t offset;
    int64_t bytes;
  };

  // `initial` gives each piece's name, type, shape and first value.
  static absl::StatusOr<StateFormat> Of(std::span<const NamedTensor> initial,
                                        std::optional<std::vector<PlanInput>> step_inputs = {});

  const std::vector<Piece>& pieces() const { return pieces_; }
  int64_t bytes() const { return initial_.byte_count(); }
  // The state of a new stream.
  const std::byte* initial() const { return initial_.data(); }

  void Reset(std::byte* state) const { std::copy_n(initial(), bytes(), state); }
  // The model's inputs, for one frame, that this format was made for, if those are known.
  const std::optional<std::vector<PlanInput>>& step_inputs() const { return step_inputs_; }

  // Returns each piece as a view that borrows `state`.
  NamedTensors Views(const std::byte* state) const;
  // Returns a new block with the pieces that are given, and the initial values of the others.
  absl::StatusOr<Tensor> Build(std::span<const NamedTensor> given) const;

  bool IsFinite(const std::byte* state) const;
  bool HasShapesOf(const StateFormat& other) const;
  // Returns text such as `"h0" [2,1,32]`.
  std::string Describe() const;

 private:
  std::vector<Piece> pieces_;
  Tensor initial_;
  std::optional<std::vector<PlanInput>> step_inputs_;
};

// A piece that counts the input frames of a sequence, as int64.
inline constexpr char kFramesPiece[] = "frames";
// A piece of an audio session that counts the samples or entries that each output has given.
inline constexpr char kGivenPiece[] = "audio_given";

// A piece that records the shapes of a frame's inputs. With it, a state that is restored or set
// shows which runner it is for, so its stream can finish without another frame.
inline constexpr char kFrameShapesPiece[] = "frame_shapes";
absl::StatusOr<NamedTensor> FrameShapesPiece(const InputShapes& shapes);
absl::StatusOr<InputShapes> ReadFrameShapes(const Tensor& piece, std::span<const Port> inputs);

// Returns a tensor of `fill` to start a piece from. It is a view, so that nothing is allocated
// before the size of the whole state has been checked.
absl::StatusOr<Tensor> Repeated(float fill, DataType type, const Shape& shape);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STATE_FORMAT_H_
