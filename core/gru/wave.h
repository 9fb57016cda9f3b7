#ifndef GRUVE_GRU_WAVE_H_
#define GRUVE_GRU_WAVE_H_

#include <cstdint>

#include "gruve/gru/cell.h"

namespace gruve {

// One frame of `count` sequences, of which a kernel computes the units [first, end). States are
// padded to `width` units, a whole number of vectors. The padding holds anything, and reaches
// nothing else.
struct Wave {
  const GruCell* cell;
  int64_t width;
  int64_t count;
  int64_t first;
  int64_t end;
  const float* const* inputs;
  // [count,3·width]: x·W_i + b_i, a vector of each Gate in turn.
  const float* from_input;
  const float* const* states;
  float* const* next_states;  // Apart from the states, which other units still need.
  float* const* outputs;      // An entry may be null.
};

}  // namespace gruve

#endif  // GRUVE_GRU_WAVE_H_
