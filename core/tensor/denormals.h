// Control of the CPU's flush-to-zero mode.

#ifndef GRUVE_TENSOR_DENORMALS_H_
#define GRUVE_TENSOR_DENORMALS_H_

#include <cstdint>

namespace gruve {

// Makes the current thread treat floats below 2^-126 as zero, until this is destroyed. A state that
// decays during silence reaches that range, where many CPUs are far slower. A nested guard only
// reads a register.
class FlushDenormals {
 public:
  // Changes nothing if `wanted` is false.
  explicit FlushDenormals(bool wanted = true)
      : saved_(Read()), changes_(wanted && !Flushes(saved_)) {
    if (changes_) Write(saved_ | kFlush);
  }
  ~FlushDenormals() {
    if (changes_) Write(saved_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

  static bool IsOn() { return Flushes(Read()); }

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kFlush = 0x8040;  // MXCSR: flush to zero, and denormals are zero.
  static Mode Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode kFlush = Mode{1} << 24;  // FPCR.FZ
  static Mode Read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = uint32_t;
  static constexpr Mode kFlush = 0;
  static Mode Read() { return 0; }
  static void Write(Mode /*mode*/) {}
#endif

  static bool Flushes(Mode mode) { return (mode & kFlush) == kFlush; }

  Mode saved_;
  bool changes_;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_DENORMALS_H_
