#include "gruve/client_testing/small_gru.h"

#include "gruve/gru/engine.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

// In the order of Gate.
constexpr char kGateLetters[] = "zrn";

std::string WeightName(const char* prefix, int gate) {
  return std::string(prefix) + kGateLetters[gate] + "_l0";
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace

SmallGru::SmallGru(uint64_t seed) {
  const std::pair<const char*, Shape> kinds[] = {{"W_i", {kInput, kHidden}},
                                                 {"W_h", {kHidden, kHidden}},
                                                 {"b_i", {kHidden}},
                                                 {"b_h", {kHidden}}};
  for (const auto& [prefix, sizes] : kinds) {
    for (int gate = 0; gate < kGateCount; ++gate) {
      weights_.push_back(
          {WeightName(prefix, gate), Must(Random(sizes, seed * 100 + weights_.size(), -1, 1))});
    }
  }
}

SmallGru::Outputs SmallGru::Expect(const Tensor& x, const Tensor& h0) const {
  GruWeights weights;
  for (int gate = 0; gate < kGateCount; ++gate) {
    weights.input[gate] = Named(weights_, WeightName("W_i", gate));
    weights.hidden[gate] = Named(weights_, WeightName("W_h", gate));
    weights.input_bias[gate] = Named(weights_, WeightName("b_i", gate));
    weights.hidden_bias[gate] = Named(weights_, WeightName("b_h", gate));
  }
  const auto layer = Must(PackGruLayer({.input_size = kInput, .hidden_size = kHidden}, weights,
                                       {.engine = Engine::kReference}));
  const Tensor input = Must(CopyOf(x, DataType::kFloat32));
  const GruPass pass = {.input = input.View(input.dims().By(1)),
                        .initial_state = h0,
                        .output = Must(Zeros({1, x.size(0), x.size(1), kHidden})),
                        .final_state = Must(Zeros({1, x.size(1), kHidden}))};
  Scratch scratch;
  Require(layer->Run(pass, scratch));
  return {pass.output.At(0), pass.final_state};
}

std::filesystem::path SmallGru::SaveIn(const TempDir& folder) const {
  std::filesystem::path path = folder.path() / "gru.npz";
  Require(ToFile(path, weights_));
  return path;
}

Tensor SmallGru::Sequence(int64_t frames, uint64_t seed, int64_t batch) {
  return Must(Random({frames, batch, kInput}, seed, -1, 1));
}

SmallGruServer::SmallGruServer(const std::vector<std::string>& flags)
    : server(model.SaveIn(folder), flags) {}

Tensor Named(const NamedTensors& tensors, const std::string& name) {
  const Tensor* tensor = FindTensor(tensors, name);
  if (tensor == nullptr) throw std::runtime_error("there is no tensor " + name);
  return *tensor;
}

}  // namespace gruve
