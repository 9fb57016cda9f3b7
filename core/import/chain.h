// chain.json, which lists audio models that run one after another. docs/audio.md has the format.

#ifndef GRUVE_IMPORT_CHAIN_H_
#define GRUVE_IMPORT_CHAIN_H_

#include <string>
#include <string_view>
#include <vector>

#include "gruve/import/model_config.h"

namespace gruve {

inline constexpr char kChainFileName[] = "chain.json";

struct ChainEntry {
  // The name of a file beside chain.json.
  std::string file;
  // It goes before the names of the model's outputs and state.
  std::string name;
  ModelConfig config;
};

absl::StatusOr<std::vector<ChainEntry>> ParseChain(std::string_view text);

}  // namespace gruve

#endif  // GRUVE_IMPORT_CHAIN_H_
