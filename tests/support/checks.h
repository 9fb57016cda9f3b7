// Assertions on statuses and tensors.

#ifndef GRUVE_TESTING_CHECKS_H_
#define GRUVE_TESTING_CHECKS_H_

#include <stdexcept>
#include <string_view>
#include <utility>

#include "gruve/tensor/status.h"
#include "gruve/tensor/tensor.h"
#include "gtest/gtest.h"

namespace gruve {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Returns the value of `result`. An error ends the test, and is shown.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

::testing::AssertionResult IsOk(const absl::Status& status);

// Holds if `status` has `code` and its message contains `part`.
::testing::AssertionResult IsError(const absl::Status& status, absl::StatusCode code,
                                   std::string_view part);

// Holds if types and sizes are equal and |got - expected| <= atol + rtol * |expected| everywhere.
// NaN matches only NaN.
::testing::AssertionResult IsClose(const Tensor& got, const Tensor& expected, double atol = 1e-5,
                                   double rtol = 0);

}  // namespace gruve

#define EXPECT_OK(result) EXPECT_TRUE(::gruve::IsOk(::gruve::StatusOf(result)))
#define ASSERT_OK(result) ASSERT_TRUE(::gruve::IsOk(::gruve::StatusOf(result)))
#define EXPECT_ERROR(result, code, part) \
  EXPECT_TRUE(::gruve::IsError(::gruve::StatusOf(result), absl::StatusCode::code, part))

#endif  // GRUVE_TESTING_CHECKS_H_
