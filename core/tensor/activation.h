// Activation functions, which map one float to another.

#ifndef GRUVE_TENSOR_ACTIVATION_H_
#define GRUVE_TENSOR_ACTIVATION_H_

#include <cstdint>
#include <span>

namespace gruve {

// Names an activation function and its parameters, as ONNX defines them.
struct Activation {
  enum class Kind : uint8_t {
    kIdentity,
    kSigmoid,
    kTanh,
    kRelu,
    kLeakyRelu,        // x < 0 ? alpha * x : x
    kThresholdedRelu,  // x > alpha ? x : 0
    kHardSigmoid,      // clamp(alpha * x + beta, 0, 1)
    kAffine,           // alpha * x + beta
    kScaledTanh,       // alpha * tanh(beta * x)
    kElu,              // x < 0 ? alpha * (exp(x) - 1) : x
    kSoftsign,
    kSoftplus,
    kExp,
    kLog,
    kSqrt,
    kAbs,
    kErf,
    kGelu,
    kGeluTanh,
  };

  Kind kind = Kind::kIdentity;
  float alpha = 0;
  float beta = 0;

  friend bool operator==(const Activation&, const Activation&) = default;
};

// Applies `activation` to each value. The spans have the same size, and are either identical or do
// not overlap. NaN gives NaN. A result does not depend on its position in the span.
void Activate(const Activation& activation, std::span<const float> in, std::span<float> out);

// Computes the same function from its definition, in float64. This is slow. The tests and the
// reference engine use it as the standard for Activate.
double ActivateExactly(const Activation& activation, double x);

}  // namespace gruve

#endif  // GRUVE_TENSOR_ACTIVATION_H_
