#include <algorithm>

#include "examples.h"
#include "mutate_message.h"
#include "player.h"
#include "targets.h"

namespace gruve {
namespace {

void MutateRequest(ScriptedRequest& request, FuzzRandom& random) {
  const auto message = NewMessage(FuzzedService::Get().MethodOf(request).descriptor->input_type());
  if (random() % 16 == 0 || !message->ParseFromString(request.message)) {
    return MutateBytes(request.message, random);
  }
  for (auto count = 1 + random() % 3; count > 0; --count) MutateMessage(*message, random);
  request.message = message->SerializeAsString();
}

void MutateScript(std::string& bytes, bool favours_native, FuzzRandom& random) {
  Script script = ReadScript(bytes);
  const auto anywhere = [&] { return script.begin() + random() % (script.size() + 1); };
  const auto choice = script.empty() ? 0 : random() % 16;
  if (choice <= 1) {
    const bool native = favours_native != (random() % 8 == 0);
    const char* model = random() % 6 == 0 ? FuzzedService::kWholeModel
                                          : AnyOf(FuzzedService::kStreamingModels, random);
    const Script example = (native ? NativeExample : OpenInferenceExample)(model, random);
    if (choice == 0) script.clear();
    script.insert(anywhere(), example.begin(), example.end());
  } else if (choice == 2) {
    script.erase(script.begin() + random() % script.size());
  } else if (choice == 3) {
    const ScriptedRequest copy = AnyOf(script, random);
    script.insert(anywhere(), copy);
  } else if (choice == 4) {
    for (ScriptedRequest& request : script) request.flags |= ScriptedRequest::kOverlaps;
  } else if (choice <= 6) {
    AnyOf(script, random).flags ^= 1 << random() % 8;
  } else {
    MutateRequest(AnyOf(script, random), random);
  }
  bytes = WriteScript(script);
}

}  // namespace

void FuzzRequests(std::string_view script) {
  Player player;
  for (ScriptedRequest& request : ReadScript(script)) player.Play(std::move(request));
}

void MutateNativeRequests(std::string& script, FuzzRandom& random) {
  MutateScript(script, /*favours_native=*/true, random);
}

void MutateOpenInferenceRequests(std::string& script, FuzzRandom& random) {
  MutateScript(script, /*favours_native=*/false, random);
}

}  // namespace gruve
