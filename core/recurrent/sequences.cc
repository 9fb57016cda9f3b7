#include "gruve/recurrent/sequences.h"

#include <array>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

[[gnu::cold]] absl::Status PassMismatch(const CellShape& shape, const char* name,
                                        const Tensor& tensor, DataType type,
                                        std::span<const int64_t> sizes) {
  return Invalid(shape.name, "'s ", name, " is ", TypeName(tensor.type()), " ",
                 tensor.dims().ToString(), ", expected ", TypeName(type), " ", ShapeToString(sizes),
                 type == DataType::kFloat32 ? " with an innermost stride of 1" : "");
}

template <size_t kRank>
[[gnu::always_inline]] inline bool FitsPass(const Tensor& tensor, DataType type,
                                            const std::array<int64_t, kRank>& sizes) {
  bool fits = tensor.rank() == kRank && tensor.type() == type;
#pragma GCC unroll 4
  for (size_t axis = 0; axis < kRank; ++axis) fits = fits && tensor.size(axis) == sizes[axis];
  return fits && (type != DataType::kFloat32 || tensor.dims().stride(kRank - 1) == 1 ||
                  sizes.back() == 1 || tensor.element_count() == 0);
}

absl::Status CheckLengths(const Tensor& lengths, int64_t frames) {
  const Dims& dims = lengths.dims();
  for (int64_t row = 0; row < dims.size(0); ++row) {
    for (int64_t member = 0; member < dims.size(1); ++member) {
      const int32_t length =
          lengths.data<int32_t>()[row * dims.stride(0) + member * dims.stride(1)];
      if (length < 0 || length > frames) {
        return Invalid("sequence ", member, " has length ", length, ", expected 0 to ", frames);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPass(const CellShape& shape, const RecurrentPass& pass) {
  using enum DataType;
  if (pass.input.rank() != 4) {
    return Invalid(shape.name, "'s input is ", pass.input.Describe(),
                   ", expected float32 [rows,time,batch,", shape.input_size, "]");
  }
  const int64_t rows = pass.input.size(0);
  const int64_t frames = pass.input.size(1);
  const int64_t batch = pass.input.size(2);
  const std::array input = {rows, frames, batch, shape.input_size};
  const std::array output = {rows, frames, batch, shape.state_size};
  const std::array state = {rows, batch, shape.state_size};
  const std::array mask = {rows, frames, batch};
  const std::array lengths = {rows, batch};
  if (!FitsPass(pass.input, kFloat32, input)) {
    return PassMismatch(shape, "input", pass.input, kFloat32, input);
  }
  if (pass.initial_state.IsDefined() && !FitsPass(pass.initial_state, kFloat32, state)) {
    return PassMismatch(shape, "initial state", pass.initial_state, kFloat32, state);
  }
  if (pass.output.IsDefined() && !FitsPass(pass.output, kFloat32, output)) {
    return PassMismatch(shape, "output", pass.output, kFloat32, output);
  }
  if (!FitsPass(pass.final_state, kFloat32, state)) {
    return PassMismatch(shape, "final state", pass.final_state, kFloat32, state);
  }
  if (shape.has_cell_state) {
    const std::array cell = {rows, batch, shape.units};
    if (pass.initial_cell.IsDefined() && !FitsPass(pass.initial_cell, kFloat32, cell)) {
      return PassMismatch(shape, "initial cell state", pass.initial_cell, kFloat32, cell);
    }
    if (!FitsPass(pass.final_cell, kFloat32, cell)) {
      return PassMismatch(shape, "final cell state", pass.final_cell, kFloat32, cell);
    }
  }
  if (pass.mask.IsDefined() && !FitsPass(pass.mask, kBool, mask)) {
    return PassMismatch(shape, "mask", pass.mask, kBool, mask);
  }
  if (!pass.lengths.IsDefined()) return absl::OkStatus();
  if (!FitsPass(pass.lengths, kInt32, lengths)) {
    return PassMismatch(shape, "list of lengths", pass.lengths, kInt32, lengths);
  }
  return CheckLengths(pass.lengths, frames);
}

}  // namespace gruve
