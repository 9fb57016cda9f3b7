#ifndef GRUVE_CLIENT_TESTING_SMALL_GRU_H_
#define GRUVE_CLIENT_TESTING_SMALL_GRU_H_

#include <cstdint>
#include <string>
#include <vector>

#include "gruve/tensor/tensor.h"
#include "gruve/testing/paths.h"
#include "gruve/testing/server_process.h"

namespace gruve {

// One GRU layer with random weights, and what the reference engine computes with them.
class SmallGru {
 public:
  static constexpr int64_t kInput = 3;
  static constexpr int64_t kHidden = 5;

  struct Outputs {
    Tensor y;   // [time,batch,hidden]
    Tensor hn;  // [1,batch,hidden]
  };

  explicit SmallGru(uint64_t seed = 1);

  // Six matrices and their biases.
  const NamedTensors& weights() const { return weights_; }

  // `x` is [time,batch,input]. `h0` is [1,batch,hidden], or undefined for zeros.
  Outputs Expect(const Tensor& x, const Tensor& h0 = {}) const;

  // Writes it as the model "gru", and returns the file.
  std::filesystem::path SaveIn(const TempDir& folder) const;

  // Random, [frames,batch,input].
  static Tensor Sequence(int64_t frames, uint64_t seed, int64_t batch = 1);

 private:
  NamedTensors weights_;
};

// A real server whose one model, "gru", is `model`.
struct SmallGruServer {
  explicit SmallGruServer(const std::vector<std::string>& flags = {});

  const SmallGru model;
  const TempDir folder;
  ServerProcess server;
};

// The tensor called `name`. Its absence ends the test.
Tensor Named(const NamedTensors& tensors, const std::string& name);

}  // namespace gruve

#endif  // GRUVE_CLIENT_TESTING_SMALL_GRU_H_
