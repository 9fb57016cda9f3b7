// Writes the outputs of an audio model that have an entry for each block as CSV.

#ifndef GRUVE_SOUND_BLOCK_TABLE_H_
#define GRUVE_SOUND_BLOCK_TABLE_H_

#include <span>
#include <string>
#include <vector>

#include "gruve/tensor/tensor.h"

namespace gruve {

// A row has the time in seconds at which its block starts, and then each channel's entries.
class BlockTable {
 public:
  struct Output {
    std::string name;
    double hop_seconds = 0;
  };

  // Fails unless the outputs have the same hop. There must be at least one.
  static absl::StatusOr<BlockTable> Make(std::vector<Output> outputs);

  void set_next_row(int64_t row) { next_row_ = row; }

  // Takes the outputs of a step of each channel, and returns the rows that are now complete.
  absl::StatusOr<std::string> Add(std::span<const NamedTensors> channels);

 private:
  std::vector<Output> outputs_;
  int64_t next_row_ = 0;
  // For each channel and output, the cells of the entries that wait for a slower output.
  std::vector<std::vector<std::string>> waiting_;
};

}  // namespace gruve

#endif  // GRUVE_SOUND_BLOCK_TABLE_H_
