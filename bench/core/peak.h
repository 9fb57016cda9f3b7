// Measures a core's peak rate of multiply-adds, against which the kernels are compared.

#ifndef GRUVE_BENCH_CORE_PEAK_H_
#define GRUVE_BENCH_CORE_PEAK_H_

namespace gruve {

// Runs some microseconds of independent multiply-adds in registers, on the instruction set that the
// kernels use. Returns how many floating-point operations that was.
double RunPeakLoop();

const char* InstructionSetName();

}  // namespace gruve

#endif  // GRUVE_BENCH_CORE_PEAK_H_
