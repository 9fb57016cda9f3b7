// Valid requests, which are what mutation starts from.

#ifndef GRUVE_TESTS_FUZZ_SERVICE_EXAMPLES_H_
#define GRUVE_TESTS_FUZZ_SERVICE_EXAMPLES_H_

#include <string>

#include "../mutate.h"
#include "script.h"

namespace gruve {

// Each starts with a request that opens sessions and one that steps them, and goes on at random.
Script NativeExample(const std::string& model, FuzzRandom& random);
Script OpenInferenceExample(const std::string& model, FuzzRandom& random);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_SERVICE_EXAMPLES_H_
