// Seeded cells, weights and passes, for the tests of the engines.

#ifndef GRUVE_TESTS_RECURRENT_RANDOM_GRU_H_
#define GRUVE_TESTS_RECURRENT_RANDOM_GRU_H_

#include "gruve/gru/definition.h"
#include "gruve/gru/engine.h"
#include "gruve/recurrent/engines.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/random_views.h"

namespace gruve {

// Returns a pass over an input of this shape, with every frame present, forward, from a random
// state.
GruPass DenseRandomPass(RandomViews& random, const Shape& input, int64_t state_size);
// Changes each option of such a pass at random.
void ChoosePassOptions(RandomViews& random, GruPass& pass);
// Nothing may depend on what scratch held, so the tests fill it with NaN.
Scratch ScratchOfNans(ThreadTeam* team);

// Draws from `random`, which must outlive it. Every tensor has a random layout.
class RandomGru {
 public:
  // Weights at the scale that PyTorch starts from, and now and then a bias left out.
  RandomGru(RandomViews& random, const GruCell& cell);

  const GruWeights& weights() const { return weights_; }

  // Every frame present, forward, from a random state.
  GruPass DensePass(int64_t rows, int64_t frames, int64_t batch) const;
  // With each of the pass's options chosen at random.
  GruPass AnyPass(int64_t rows, int64_t frames, int64_t batch) const;

  std::unique_ptr<const GruLayer> Pack(const EngineOptions& options) const {
    return Must(PackGruLayer(cell_, weights_, options));
  }
  std::unique_ptr<const GruLayer> PackMatmuls(int64_t min_rows, OneDnnMatmul::Operands operands,
                                              Precision precision = Precision::kBFloat16) const {
    return AsGruLayer(Must(
        PackMatmulLayer(DefineGru(cell_, ToGateWeights(weights_)), precision, min_rows, operands)));
  }
  // `pass`, after a run into results of its own.
  GruPass Run(const GruLayer& layer, GruPass pass, ThreadTeam* team = nullptr) const;
  GruPass Run(const EngineOptions& options, const GruPass& pass) const {
    return Run(*Pack(options), pass);
  }

 private:
  RandomViews& random_;
  GruCell cell_;
  GruWeights weights_;
};

// Compares the outputs and the final states.
::testing::AssertionResult HaveCloseResults(const GruPass& got, const GruPass& expected,
                                            double atol = 1e-5, double rtol = 0);

}  // namespace gruve

#endif  // GRUVE_TESTS_RECURRENT_RANDOM_GRU_H_
