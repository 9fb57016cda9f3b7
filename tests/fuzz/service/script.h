// The input of the request fuzzers: several requests to one server.

#ifndef GRUVE_TESTS_FUZZ_SERVICE_SCRIPT_H_
#define GRUVE_TESTS_FUZZ_SERVICE_SCRIPT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gruve {

struct ScriptedRequest {
  enum Flag : uint8_t {
    // Otherwise the earlier requests are answered first.
    kOverlaps = 1,
    kEndsItsStream = 2,
    kOtherOwner = 4,
    kCancelled = 8,
    // Otherwise a step's generations and positions count from its sessions' own, and an empty
    // record stands for the last that was exported.
    kVerbatim = 16,
    kWithHeaders = 32,
    kServerIsBusy = 64,
    kAfterAPause = 128,
  };

  // Modulo the number of methods.
  uint8_t method = 0;
  uint8_t flags = 0;
  std::string message;

  bool Has(Flag flag) const { return (flags & flag) != 0; }
};

using Script = std::vector<ScriptedRequest>;

// Each request is its method, its flags, a length of two bytes, and the serialised message. Any
// bytes are a script.
Script ReadScript(std::string_view bytes);
std::string WriteScript(const Script& script);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_SERVICE_SCRIPT_H_
