#ifndef GRUVE_TESTS_FUZZ_SERVICE_MUTATE_MESSAGE_H_
#define GRUVE_TESTS_FUZZ_SERVICE_MUTATE_MESSAGE_H_

#include "../mutate.h"
#include "google/protobuf/message.h"

namespace gruve {

// Sets, adds, clears or changes one field, at any depth.
void MutateMessage(google::protobuf::Message& message, FuzzRandom& random);

}  // namespace gruve

#endif  // GRUVE_TESTS_FUZZ_SERVICE_MUTATE_MESSAGE_H_
