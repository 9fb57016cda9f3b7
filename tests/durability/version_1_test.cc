// Files that were written once, in the first formats, and that every release must open.
//
// version_1/ has a GRU of two layers, and a stream of it with outputs from NumPy in float64. Two
// sessions have taken its first ten frames: "outputs" ended with a step of one frame, and "state"
// took all ten at once, so their records keep the last step in different ways. archive.zip is
// that model as a store keeps it.

#include "absl/strings/escaping.h"
#include "calls.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/persistence/session_record.h"
#include "gruve/store/open_store.h"
#include "gruve/tensor/file.h"
#include "gruve/testing/redis_process.h"

namespace gruve {
namespace {

std::filesystem::path Version1(const std::string& name) {
  return SourceDir() / "tests" / "durability" / "version_1" / name;
}

void ExpectSessionsGoOn(const ServerProcess& server) {
  const NamedTensors arrays = Must(FromFile(Version1("stream.npz")));
  for (const auto& [id, last_frames] : {std::pair{"outputs", 1}, {"state", 10}}) {
    RawStream stream = {id, Named(arrays, "x"), Named(arrays, "y")};
    stream.generation = Must(stream.Get(server)).generation();
    EXPECT_TRUE(stream.Continues(server, 10 - last_frames, last_frames));
    EXPECT_TRUE(stream.Continues(server, 10, 10));
  }
}

TEST(Version1, RecordsImport) {
  const ServerProcess server(Version1("gru.npz"));
  ASSERT_OK(RowStatus(Import(server, {Must(ReadFile(Version1("outputs.record"))),
                                      Must(ReadFile(Version1("state.record")))})));
  ExpectSessionsGoOn(server);
}

TEST(Version1, ARecordWhoseIdIsNotTextIsRefused) {
  std::string record = Must(ReadFile(Version1("outputs.record")));
  record[record.find("outputs")] = '\x80';
  record.resize(record.size() - sizeof(uint64_t));
  SealRecord(record);
  EXPECT_ERROR(RowStatus(Import(ServerProcess(Version1("gru.npz")), {record})), kDataLoss, "UTF-8");
}

TEST(Version1, AStateFolderOpens) {
  const TempDir state;
  state.Write("sessions.db", Must(ReadFile(Version1("sessions.db"))));
  ExpectSessionsGoOn(ServerProcess(Version1("gru.npz"), {"--state", state.path()}));
}

TEST(Version1, AnArchiveStandsInForTheModel) {
  const TempDir state;
  state.Write("sessions.db", Must(ReadFile(Version1("sessions.db"))));
  const std::string record = Must(ReadFile(Version1("state.record")));
  const std::string key = std::string(Must(DecodeRecord(record)).fingerprint) + ":gru";
  ASSERT_OK(Must(OpenStore({state.path()}))
                ->PutArchive(key, Must(ReadFile(Version1("archive.zip"))), std::chrono::hours(1)));
  const TempDir no_models;
  ExpectSessionsGoOn(ServerProcess(no_models.path(), {"--state", state.path()}));
}

TEST(Version1, RedisEntriesOpen) {
  const RedisProcess redis;
  // The bytes travel in hexadecimal, since an argument of a program cannot hold a zero.
  constexpr char kSetEntry[] =
      "local record = ARGV[1]:gsub('..', function(hex) return string.char(tonumber(hex, 16)) end) "
      "redis.call('SET', KEYS[1], 'R000123456789abcd0000000000000007' .. record, 'EX', 3600) "
      "return redis.call('ZADD', 'gruve:sessions', 0, KEYS[1])";
  for (const std::string id : {"outputs", "state"}) {
    const std::string record = absl::BytesToHexString(Must(ReadFile(Version1(id + ".record"))));
    ASSERT_EQ(redis.Command({"EVAL", kSetEntry, "1", "gruve:session:0:gru:" + id, record}), "1");
  }
  ExpectSessionsGoOn(ServerProcess(Version1("gru.npz"), {"--state", redis.url()}));
}

}  // namespace
}  // namespace gruve
