// What the fuzzers do with an input. Any error status is a fine answer; a finding is a crash, a
// sanitizer's report, or two ways of reading that disagree.

#ifndef GRUVE_TESTS_FUZZ_TARGETS_H_
#define GRUVE_TESTS_FUZZ_TARGETS_H_

#include <string_view>

namespace gruve {

// Makes it a finding if this does not hold.
void Require(bool holds, const char* what);

// Loads a file of this name, and runs a short sequence whole and frame by frame.
void FuzzModelFile(std::string_view name, std::string_view bytes);
// The same for a zipped folder of a model, its model.json and its data file.
void FuzzModelFolder(std::string_view zip);

// Parses pickles, one after another, and looks for a state_dict in each. It needs no file, so it
// runs far more inputs than FuzzModelFile.
void FuzzPickle(std::string_view bytes);

void FuzzNpy(std::string_view bytes);
void FuzzCsv(std::string_view bytes);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_TARGETS_H_
