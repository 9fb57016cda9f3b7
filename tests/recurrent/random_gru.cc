#include "random_gru.h"

#include <cmath>

#include "gruve/tensor/make.h"

namespace gruve {

GruPass DenseRandomPass(RandomViews& random, const Shape& input, int64_t state_size) {
  const Shape state = {input[0], input[2], state_size};
  return {.input = random.Rows(input, 2),
          .initial_state = random.Rows(state),
          .output = random.Rows({input[0], input[1], input[2], state_size}),
          .final_state = random.Rows(state)};
}

void ChoosePassOptions(RandomViews& random, GruPass& pass) {
  const int64_t rows = pass.input.size(0);
  const int64_t frames = pass.input.size(1);
  const int64_t batch = pass.input.size(2);
  pass.reverse = random.OneIn(2);
  if (random.OneIn(4)) {
    pass.initial_state = {};
  } else if (random.OneIn(4)) {
    pass.initial_state = pass.initial_state.View(pass.initial_state.dims().With(0, rows, 0));
  }
  if (random.OneIn(5)) pass.output = {};
  if (random.OneIn(3)) {
    const Tensor lengths = Must(Zeros({batch, rows}, DataType::kInt32));
    for (int32_t& length : lengths.values<int32_t>()) length = random.Int(0, frames);
    pass.lengths = lengths.Transposed({1, 0});
  }
  if (random.OneIn(4)) {
    const Tensor mask = Must(Zeros({batch, rows, frames}, DataType::kBool));
    for (uint8_t& present : mask.values<uint8_t>()) present = !random.OneIn(4);
    pass.mask = mask.Transposed({1, 2, 0});
  }
}

Scratch ScratchOfNans(ThreadTeam* team) {
  Scratch scratch;
  scratch.set_team(team);
  std::ranges::fill(Must(scratch.Reserve(1 << 18)), std::byte{0xff});
  return scratch;
}

RandomGru::RandomGru(RandomViews& random, const GruCell& cell) : random_(random), cell_(cell) {
  const int64_t units = cell.hidden_size;
  for (int gate = 0; gate < kGateCount; ++gate) {
    weights_.input[gate] = random.Any({cell.input_size, units}, 1 / std::sqrt(cell.input_size));
    weights_.hidden[gate] = random.Any({units, units}, 1 / std::sqrt(units));
    if (!random.OneIn(5)) weights_.input_bias[gate] = random.Any({units}, 0.5F);
    if (!random.OneIn(5)) weights_.hidden_bias[gate] = random.Any({units}, 0.5F);
  }
}

GruPass RandomGru::DensePass(int64_t rows, int64_t frames, int64_t batch) const {
  return DenseRandomPass(random_, {rows, frames, batch, cell_.input_size}, cell_.hidden_size);
}

GruPass RandomGru::AnyPass(int64_t rows, int64_t frames, int64_t batch) const {
  GruPass pass = DensePass(rows, frames, batch);
  ChoosePassOptions(random_, pass);
  return pass;
}

GruPass RandomGru::Run(const GruLayer& layer, GruPass pass, ThreadTeam* team) const {
  if (pass.output.IsDefined()) pass.output = random_.Rows(pass.output.shape());
  pass.final_state = random_.Rows(pass.final_state.shape());
  Scratch scratch = ScratchOfNans(team);
  EXPECT_OK(layer.Run(pass, scratch));
  return pass;
}

::testing::AssertionResult HaveCloseResults(const GruPass& got, const GruPass& expected,
                                            double atol, double rtol) {
  if (expected.output.IsDefined()) {
    if (auto close = IsClose(got.output, expected.output, atol, rtol); !close) {
      return close << " in the output";
    }
  }
  return IsClose(got.final_state, expected.final_state, atol, rtol) << " in the final state";
}

}  // namespace gruve
