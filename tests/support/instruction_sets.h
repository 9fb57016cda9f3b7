// Runs a test on each SIMD instruction set.

#ifndef GRUVE_TESTING_INSTRUCTION_SETS_H_
#define GRUVE_TESTING_INSTRUCTION_SETS_H_

#include <functional>

namespace gruve {

// Runs `test` once for each instruction set that is built and that this CPU has, with the kernels
// restricted to it. Weights that `test` packs keep that set. No other thread may be computing.
void OnEachInstructionSet(const std::function<void()>& test);

}  // namespace gruve

#endif  // GRUVE_TESTING_INSTRUCTION_SETS_H_
