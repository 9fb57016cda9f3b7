#include "gmock/gmock.h"
#include "gruve/store/open_store.h"
#include "gruve/store/redis_address.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_process.h"

namespace gruve {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

absl::Status PutOne(StateStore& store) {
  StoreOperation put = {.key = "0:m:a", .epoch = 1, .serial = 1, .lifetime = std::chrono::hours(1)};
  const absl::Status status = store.Apply({&put, 1});
  return put.outcome == StoreOperation::Outcome::kFull ? absl::UnavailableError("full") : status;
}

TEST(RedisAddress, ReadsEachPart) {
  const RedisAddress full = Must(ParseRedisAddress("redis://me:p%40ss:/@word@[::1]:7000/3"));
  EXPECT_EQ(
      std::tie(full.user, full.password, full.servers[0].host, full.servers[0].port, full.database),
      std::make_tuple("me", "p@ss:/@word", "::1", 7000, 3));
  EXPECT_EQ(full.Describe(), "Redis at [::1]:7000");
  EXPECT_EQ(Must(ParseRedisAddress("redis://valkey/")).Describe(), "Redis at valkey:6379");
}

TEST(RedisAddress, RefusesWhatIsWrongWithoutRepeatingIt) {
  for (const char* url : {"redis://secret@host:1", "redis://:secret", "redis://:secret@host:0",
                          "redis://host:1/secret", "redis:/:secret@host", "http://:secret@host",
                          "redis://host?password=secret", "redis+sentinel://:secret@host",
                          ":secret@host:6379", ":secret@host:6379/0"}) {
    const absl::Status status = OpenStore({url}).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status) || absl::IsUnimplemented(status)) << url;
    EXPECT_THAT(status.ToString(), Not(HasSubstr("secret")));
  }
}

TEST(RedisStore, LogsInWithAPasswordFromTheAddressOrAFile) {
  const RedisProcess redis({"--requirepass", "secret"});
  const std::string place = absl::StrCat("@127.0.0.1:", redis.port());
  const TempDir folder;
  EXPECT_OK(PutOne(*Must(OpenStore({"redis://:secret" + place + "/2"}))));
  EXPECT_EQ(redis.Command({"-a", "secret", "-n", "2", "EXISTS", "gruve:session:0:m:a"}), "1");
  for (const char* text : {"secret", "secret\n", "\xef\xbb\xbfsecret \r\n\r\n"}) {
    EXPECT_OK(OpenStore({"redis://default:" + place, folder.Write("password", text)}));
  }
  EXPECT_ERROR(OpenStore({redis.url()}), kFailedPrecondition, "NOAUTH");
  EXPECT_ERROR(OpenStore({"redis://:other" + place}), kFailedPrecondition, "WRONGPASS");
  EXPECT_ERROR(OpenStore({redis.url(), folder.Write("two", "a\nb")}), kInvalidArgument, "lines");
  EXPECT_ERROR(OpenStore({redis.url(), folder.Write("none", "\n")}), kInvalidArgument, "empty");
  EXPECT_ERROR(OpenStore({redis.url(), folder.path()}), kInvalidArgument, "cannot read");
}

TEST(RedisStore, WarnsOfSettingsThatLoseSessions) {
  const RedisProcess redis(
      {"--appendonly", "no", "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"});
  ::testing::internal::CaptureStderr();
  EXPECT_OK(OpenStore({redis.url()}));
  const std::string log = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, HasSubstr("no append-only file"));
  EXPECT_THAT(log, HasSubstr("noeviction"));
}

TEST(RedisStore, FailsWhileRedisIsFullHungOrGoneAndThenRecovers) {
  RedisProcess redis;
  const auto store = Must(OpenStore({redis.url()}));
  redis.Command({"CONFIG", "SET", "maxmemory", "1"});
  EXPECT_ERROR(PutOne(*store), kUnavailable, "full");
  redis.Command({"CONFIG", "SET", "maxmemory", "0"});
  redis.Command({"CLIENT", "PAUSE", "600000"});
  EXPECT_ERROR(PutOne(*store), kUnavailable, "did not answer in time");
  redis.Kill();
  EXPECT_ERROR(PutOne(*store), kUnavailable, "refused");
  redis.Start();
  EXPECT_OK(PutOne(*store));
}

TEST(RedisStore, TakesACloseWhileItIsFull) {
  const RedisProcess redis;
  const auto store = Must(OpenStore({redis.url()}));
  ASSERT_OK(PutOne(*store));
  redis.Command({"CONFIG", "SET", "maxmemory", "1"});
  StoreOperation close = {StoreOperation::Kind::kClose, "0:m:a", 1, 0, 2, std::chrono::hours(1)};
  EXPECT_OK(store->Apply({&close, 1}));
  EXPECT_EQ(Must(store->RemoveExpired()), 0);
}

TEST(SqliteStore, RefusesAFolderThatIsInUseOrHoldsSomethingElse) {
  const TempDir folder;
  auto first = Must(OpenStore({folder.path() / "made" / "here"}));
  EXPECT_ERROR(OpenStore({folder.path() / "made" / "here"}), kFailedPrecondition, "another server");
  first.reset();
  EXPECT_OK(OpenStore({folder.path() / "made" / "here"}));
  EXPECT_ERROR(OpenStore({folder.Write("file", "")}), kInvalidArgument, "state folder");
  folder.Write("sessions.db", std::string(4096, 'x'));
  EXPECT_ERROR(OpenStore({folder.path()}), kUnavailable, "not a database");
}

}  // namespace
}  // namespace gruve
