// Mutations that know a format, so that most inputs get past its checksums, lengths and syntax.
// Each falls back on MutateBytes if the input is not of its format.

#ifndef GRUVE_TESTS_FUZZ_MUTATE_H_
#define GRUVE_TESTS_FUZZ_MUTATE_H_

#include <cstdint>
#include <iterator>
#include <random>
#include <string>

namespace gruve {

using FuzzRandom = std::mt19937;

// One of `items`, which must not be empty.
template <typename Items>
auto& AnyOf(Items& items, FuzzRandom& random) {
  return *std::next(std::begin(items), random() % std::size(items));
}

// Near `number`, small, or at the edge of an integer type.
int64_t MutateNumber(int64_t number, FuzzRandom& random);

void MutateBytes(std::string& bytes, FuzzRandom& random);
void MutateOnnx(std::string& bytes, FuzzRandom& random);
void MutateSafetensors(std::string& bytes, FuzzRandom& random);
void MutateHdf5(std::string& bytes, FuzzRandom& random);
void MutatePickle(std::string& bytes, FuzzRandom& random);
// Takes both formats of torch.save.
void MutateTorchFile(std::string& bytes, FuzzRandom& random);
// Mutates one entry, by the format that its name implies.
void MutateZip(std::string& bytes, FuzzRandom& random);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_MUTATE_H_
