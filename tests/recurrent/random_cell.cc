#include "random_cell.h"

#include <cmath>

namespace gruve {
namespace {

CellDefinition DefineRandomCell(RandomViews& random, CellForm form, int64_t input_size,
                                int64_t units) {
  using enum CellForm;
  using enum Activation::Kind;
  const bool all = form == kLstmWithEveryOption;
  const bool projected = all || form == kProjectedLstm;
  const int64_t state_size = projected ? random.Int(1, units + 20) : units;
  GateWeights weights;
  for (int gate = 0; gate < (form < kRnn ? int{kLstmGateCount} : 1); ++gate) {
    weights.input.push_back(random.Any({input_size, units}, 1 / std::sqrt(input_size)));
    weights.hidden.push_back(random.Any({state_size, units}, 1 / std::sqrt(state_size)));
    weights.input_bias.push_back(random.OneIn(5) ? Tensor() : random.Any({units}, 0.5F));
    weights.hidden_bias.push_back(random.OneIn(5) ? Tensor() : random.Any({units}, 0.5F));
  }
  if (all || form == kPeepholeLstm) weights.peepholes = random.Any({kPeepholeCount, units}, 0.5F);
  if (projected) weights.projection = random.Any({units, state_size}, 1 / std::sqrt(units));
  if (form == kRnn) return DefineRnn({}, weights);
  if (form == kReluRnn) return DefineRnn({{kRelu}}, weights);
  if (form == kClippedRnn) return DefineRnn({{kLeakyRelu, 0.3F}, 0.7F}, weights);
  if (!all) return DefineLstm({.coupled_gates = form == kCoupledLstm}, weights);
  return DefineLstm(
      {{kHardSigmoid, 0.2F, 0.5F}, {kSoftsign}, {kScaledTanh, 0.9F, 0.7F}, 0.8F, random.OneIn(2)},
      weights);
}

}  // namespace

RecurrentPass CellPass::View() const {
  return {input,   initial_state, initial_cell, lengths,   mask,
          reverse, output,        final_state,  final_cell};
}

CellPass CellPass::Rows(int64_t first, int64_t count) const {
  CellPass part = *this;
  for (Tensor* tensor : {&part.input, &part.initial_state, &part.initial_cell, &part.output,
                         &part.final_state, &part.final_cell}) {
    if (tensor->IsDefined()) *tensor = tensor->Slice(0, first, count);
  }
  return part;
}

RandomCell::RandomCell(RandomViews& random, CellForm form, int64_t input_size, int64_t units)
    : random_(random), cell_(DefineRandomCell(random, form, input_size, units)) {}

CellPass RandomCell::DensePass(int64_t rows, int64_t frames, int64_t batch) const {
  const CellShape& shape = cell_.shape;
  CellPass pass = {
      DenseRandomPass(random_, {rows, frames, batch, shape.input_size}, shape.state_size)};
  if (shape.has_cell_state) {
    pass.initial_cell = random_.Rows({rows, batch, shape.units}, 2);
    pass.final_cell = random_.Rows({rows, batch, shape.units});
  }
  return pass;
}

CellPass RandomCell::AnyPass(int64_t rows, int64_t frames, int64_t batch) const {
  CellPass pass = DensePass(rows, frames, batch);
  ChoosePassOptions(random_, pass);
  if (random_.OneIn(4)) pass.initial_cell = {};
  return pass;
}

CellPass RandomCell::Run(const RecurrentLayer& layer, CellPass pass, ThreadTeam* team) const {
  for (Tensor* result : {&pass.output, &pass.final_state, &pass.final_cell}) {
    if (result->IsDefined()) *result = random_.Rows(result->shape());
  }
  Scratch scratch = ScratchOfNans(team);
  EXPECT_OK(layer.Run(pass.View(), scratch));
  return pass;
}

::testing::AssertionResult HaveCloseResults(const CellPass& got, const CellPass& expected,
                                            double atol) {
  if (expected.final_cell.IsDefined()) {
    if (auto close = IsClose(got.final_cell, expected.final_cell, atol); !close) {
      return close << " in the final cell state";
    }
  }
  return HaveCloseResults(static_cast<const GruPass&>(got), expected, atol, 0);
}

}  // namespace gruve
