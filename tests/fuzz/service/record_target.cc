#include <algorithm>

#include "../targets.h"
#include "examples.h"
#include "gruve/persistence/session_record.h"
#include "player.h"
#include "targets.h"

namespace gruve {
namespace {

bool ImportRecord(Player& player, const std::string& record) {
  v1::ImportSessionsRequest request;
  request.add_records(record);
  v1::ImportSessionsResponse response;
  return player.Ask("ImportSessions", request, response) && response.errors().empty();
}

std::string ExportRecord(Player& player, const std::string& model, const std::string& id) {
  v1::ExportSessionsRequest request;
  request.set_model(model);
  request.add_ids(id);
  v1::ExportSessionsResponse response;
  Require(player.Ask("ExportSessions", request, response) && response.errors().empty(),
          "an open session can be exported");
  return response.records(0);
}

// Repeats the session's last step, if that had as many frames, and takes the next.
void StepImported(Player& player, const v1::SessionInfo& session) {
  FuzzRandom random(1);
  ScriptedRequest request = NativeExample(session.model(), random)[1];
  v1::StepRequest step;
  step.ParseFromString(request.message);
  step.set_ids(0, session.id());
  for (int64_t offset = -3; offset <= 0; ++offset) {
    step.set_positions(0, offset);
    request.message = step.SerializeAsString();
    player.Play(request);
  }
}

std::string ExampleRecord(FuzzRandom& random) {
  const std::string model = AnyOf(FuzzedService::kStreamingModels, random);
  // Half are made by the step that StepImported repeats.
  FuzzRandom steps(random() % 2 == 0 ? 1 : random());
  Script script = NativeExample(model, steps);
  script.resize(1 + random() % 2);
  Player player;
  for (const ScriptedRequest& request : script) player.Play(request);
  std::string record = ExportRecord(player, model, "1");
  std::string checksum;
  SealRecord(checksum);
  record.resize(record.size() - checksum.size());
  return record;
}

}  // namespace

void FuzzRecord(std::string_view unsealed) {
  DecodeRecord(unsealed).IgnoreError();
  std::string record(unsealed);
  SealRecord(record);
  if (!DecodeRecord(record).ok()) return;
  {
    Player player;
    if (!ImportRecord(player, record)) return;
    v1::ListSessionsResponse listed;
    Require(player.Ask("ListSessions", v1::ListSessionsRequest(), listed) &&
                listed.sessions_size() == 1,
            "an imported session is listed");
    StepImported(player, listed.sessions(0));
    record = ExportRecord(player, listed.sessions(0).model(), listed.sessions(0).id());
  }
  Player other;
  Require(ImportRecord(other, record), "an exported record can be imported");
}

void MutateRecord(std::string& unsealed, FuzzRandom& random) {
  if (unsealed.size() < 8 || random() % 32 == 0) {
    unsealed = ExampleRecord(random);
    return;
  }
  // In place, since a record's lengths must add up. The head is where they are.
  const size_t range = random() % 2 == 0 ? std::min<size_t>(unsealed.size(), 160) : unsealed.size();
  const size_t at = random() % range;
  if (random() % 4 == 0) return MutateBytes(unsealed, random);
  int64_t number = 0;
  const size_t width = std::min<size_t>(size_t{1} << random() % 4, unsealed.size() - at);
  std::copy_n(&unsealed[at], width, reinterpret_cast<char*>(&number));
  number = MutateNumber(number, random);
  std::copy_n(reinterpret_cast<const char*>(&number), width, &unsealed[at]);
}

}  // namespace gruve
