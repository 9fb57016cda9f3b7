// The layout of a session's state in memory.

#ifndef GRUVE_GRAPH_STREAM_STATE_FORMAT_H_
#define GRUVE_GRAPH_STREAM_STATE_FORMAT_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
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
  static absl::StatusOr<StateFormat> Of(std::span<const NamedTensor> initial);

  const std::vector<Piece>& pieces() const { return pieces_; }
  int64_t bytes() const { return initial_.byte_count(); }
  // The state of a new stream.
  const std::byte* initial() const { return initial_.data(); }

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
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STATE_FORMAT_H_
