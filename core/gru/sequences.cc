#include "gruve/gru/sequences.h"

#include <array>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

[[gnu::cold]] absl::Status PassMismatch(const char* name, const Tensor& tensor, DataType type,
                                        std::span<const int64_t> sizes) {
  return Invalid("a GRU's ", name, " is ", TypeName(tensor.type()), " ", tensor.dims().ToString(),
                 ", expected ", TypeName(type), " ", ShapeToString(sizes),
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

absl::Status CheckPass(const GruCell& cell, const GruPass& pass) {
  using enum DataType;
  if (pass.input.rank() != 4) {
    return Invalid("a GRU's input is ", pass.input.Describe(),
                   ", expected float32 [rows,time,batch,", cell.input_size, "]");
  }
  const int64_t rows = pass.input.size(0);
  const int64_t frames = pass.input.size(1);
  const int64_t batch = pass.input.size(2);
  const std::array input = {rows, frames, batch, cell.input_size};
  const std::array output = {rows, frames, batch, cell.hidden_size};
  const std::array state = {rows, batch, cell.hidden_size};
  const std::array mask = {rows, frames, batch};
  const std::array lengths = {rows, batch};
  if (!FitsPass(pass.input, kFloat32, input)) {
    return PassMismatch("input", pass.input, kFloat32, input);
  }
  if (pass.initial_state.IsDefined() && !FitsPass(pass.initial_state, kFloat32, state)) {
    return PassMismatch("initial state", pass.initial_state, kFloat32, state);
  }
  if (pass.output.IsDefined() && !FitsPass(pass.output, kFloat32, output)) {
    return PassMismatch("output", pass.output, kFloat32, output);
  }
  if (!FitsPass(pass.final_state, kFloat32, state)) {
    return PassMismatch("final state", pass.final_state, kFloat32, state);
  }
  if (pass.mask.IsDefined() && !FitsPass(pass.mask, kBool, mask)) {
    return PassMismatch("mask", pass.mask, kBool, mask);
  }
  if (!pass.lengths.IsDefined()) return absl::OkStatus();
  if (!FitsPass(pass.lengths, kInt32, lengths)) {
    return PassMismatch("list of lengths", pass.lengths, kInt32, lengths);
  }
  return CheckLengths(pass.lengths, frames);
}

}  // namespace gruve
