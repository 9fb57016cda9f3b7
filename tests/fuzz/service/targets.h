// Fuzz targets for the server, without sockets. Each mutator makes its own valid inputs to start
// from, so none needs seeds.

#ifndef GRUVE_TESTS_FUZZ_SERVICE_TARGETS_H_
#define GRUVE_TESTS_FUZZ_SERVICE_TARGETS_H_

#include <string>
#include <string_view>

#include "../mutate.h"

namespace gruve {

// Plays a script to a server without sessions. The protocols share sessions, so a script may mix
// them, and the two mutators differ only in which they favour.
void FuzzRequests(std::string_view script);
void MutateNativeRequests(std::string& script, FuzzRandom& random);
void MutateOpenInferenceRequests(std::string& script, FuzzRandom& random);

// Sends one HTTP request, or the messages of one WebSocket, to the routes of the web port.
void FuzzWebRequest(std::string_view request);
void MutateWebRequest(std::string& request, FuzzRandom& random);

// Takes a session's record without its checksum, and decodes it both so and sealed. A session that
// it opens is then stepped, and must export a record that opens again.
void FuzzRecord(std::string_view unsealed);
void MutateRecord(std::string& unsealed, FuzzRandom& random);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_SERVICE_TARGETS_H_
