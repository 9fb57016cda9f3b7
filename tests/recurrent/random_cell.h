// Seeded LSTMs and simple RNNs, and passes for them. random_gru.h does the same for the GRU,
// through its installed interface.

#ifndef GRUVE_TESTS_RECURRENT_RANDOM_CELL_H_
#define GRUVE_TESTS_RECURRENT_RANDOM_CELL_H_

#include "gruve/lstm/cell.h"
#include "gruve/recurrent/engines.h"
#include "gruve/rnn/cell.h"
#include "random_gru.h"

namespace gruve {

// The tensors of a RecurrentPass. The cell states are undefined for a cell that has none.
struct CellPass : GruPass {
  RecurrentPass View() const;
  // Returns `count` rows of a dense pass, from `first` on.
  CellPass Rows(int64_t first, int64_t count) const;

  Tensor initial_cell;
  Tensor final_cell;
};

// Together these reach every kernel of the two cells.
enum class CellForm : uint8_t {
  kLstm,
  kPeepholeLstm,
  kProjectedLstm,
  kCoupledLstm,
  kLstmWithEveryOption,
  kRnn,
  kReluRnn,
  kClippedRnn,
};
inline constexpr int kCellFormCount = 8;

// Draws from `random`, which must outlive it. Every tensor has a random layout.
class RandomCell {
 public:
  RandomCell(RandomViews& random, CellForm form, int64_t input_size, int64_t units);

  const CellDefinition& definition() const { return cell_; }

  // Every frame present, forward, from random states.
  CellPass DensePass(int64_t rows, int64_t frames, int64_t batch) const;
  // With each of the pass's options chosen at random.
  CellPass AnyPass(int64_t rows, int64_t frames, int64_t batch) const;

  std::unique_ptr<const RecurrentLayer> Pack(const EngineOptions& options) const {
    return Must(PackLayer(cell_, options));
  }
  // `pass`, after a run into results of its own.
  CellPass Run(const RecurrentLayer& layer, CellPass pass, ThreadTeam* team = nullptr) const;
  CellPass Run(const EngineOptions& options, const CellPass& pass) const {
    return Run(*Pack(options), pass);
  }

 private:
  RandomViews& random_;
  CellDefinition cell_;
};

// Compares the outputs and all the final states.
::testing::AssertionResult HaveCloseResults(const CellPass& got, const CellPass& expected,
                                            double atol = 1e-5);

}  // namespace gruve

#endif  // GRUVE_TESTS_RECURRENT_RANDOM_CELL_H_
