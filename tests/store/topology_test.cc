// The store on a cluster, behind sentinels, and with a slow name server.

#include <atomic>
#include <future>
#include <thread>

#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "gruve/store/name_lookup.h"
#include "gruve/store/open_store.h"
#include "gruve/store/redis_layout.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_cluster.h"

namespace gruve {
namespace {

// Writes 300 entries whose records are their serial number.
absl::Status WriteAll(StateStore& store, uint64_t serial,
                      StoreOperation::History history = StoreOperation::History::kAny,
                      StoreOperation::Outcome expected = StoreOperation::Outcome::kDone) {
  std::vector<StoreOperation> writes(300);
  for (size_t index = 0; index < writes.size(); ++index) {
    writes[index] = {StoreOperation::Kind::kPut, absl::StrCat("0:m:", index), 1,      0, serial,
                     std::chrono::hours(1),      absl::StrCat(serial),        history};
  }
  GRUVE_RETURN_IF_ERROR(store.Apply(writes));
  EXPECT_GT(std::ranges::count(writes, expected, &StoreOperation::outcome), 50);
  return absl::OkStatus();
}

void ExpectAllAt(StateStore& store, uint64_t serial) {
  int count = 0;
  StateStore::Page page;
  do {
    page = Must(store.List("", page.last_key, 100));
    for (const StateStore::Listed& listed : page.records)
      count += listed.head == absl::StrCat(serial);
  } while (!page.last_key.empty());
  EXPECT_EQ(count, 300);
}

bool SoonHolds(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 1200; ++tries) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return false;
}

// Stored entries depend on these, and Redis is the judge of the slots.
TEST(RedisLayout, IsFixed) {
  const RedisProcess redis(
      {"--cluster-enabled", "yes", "--cluster-port", absl::StrCat(FreePort())});
  const std::vector<RedisPartition> partitions = RedisPartitions(/*is_cluster=*/true);
  ASSERT_EQ(partitions.size(), 64);
  for (size_t index = 0; index < partitions.size(); ++index) {
    EXPECT_EQ(partitions[index].slot / 256, index);
    EXPECT_EQ(redis.Command({"CLUSTER", "KEYSLOT", partitions[index].entry_prefix + "0:{m}:a"}),
              absl::StrCat(partitions[index].slot));
  }
  EXPECT_EQ(partitions[13907 / 256].era_key, "gruve:{0}:era");
  // The check value of CRC-16/XMODEM is 0x31c3.
  EXPECT_EQ(RedisPartitionOf("123456789", 64), 0x31c3 % 64);
}

TEST(RedisCluster, KeepsWritingThroughAReshardingAndAFailover) {
  using History = StoreOperation::History;
  RedisCluster cluster(/*has_replicas=*/true);
  const auto store = Must(OpenStore({cluster.url()}));
  uint64_t serial = 1;
  ASSERT_OK(WriteAll(*store, serial, History::kBegins));
  for (RedisProcess& node : cluster.nodes()) {
    EXPECT_TRUE(SoonHolds([&] { return std::stoi(node.Command({"DBSIZE"})) > 50; }));
  }

  const int slot = RedisPartitions(/*is_cluster=*/true)[0].slot;
  const RedisProcess& source = cluster.PrimaryOf(slot);
  std::atomic<bool> has_moved = false;
  std::thread writer([&] {
    for (bool is_last = false; !is_last;) {
      is_last = has_moved;
      EXPECT_OK(WriteAll(*store, ++serial, History::kMustBeWhole));
    }
  });
  cluster.MoveSlot(slot, [] { std::this_thread::sleep_for(std::chrono::milliseconds(100)); });
  has_moved = true;
  writer.join();
  ExpectAllAt(*store, serial);
  for (const char* redirection : {"errorstat_ASK", "errorstat_TRYAGAIN"}) {
    EXPECT_THAT(source.Command({"INFO", "errorstats"}), ::testing::HasSubstr(redirection));
  }

  // The node that the address names is the one that dies.
  cluster.FailOver(RedisPartitions(/*is_cluster=*/true)[1].slot);
  ASSERT_TRUE(SoonHolds([&] { return store->RemoveExpired().ok(); }));
  EXPECT_OK(
      WriteAll(*store, ++serial, History::kMustBeWhole, StoreOperation::Outcome::kWritesMayBeLost));
  ASSERT_OK(WriteAll(*store, ++serial));
  ExpectAllAt(*store, serial);
}

TEST(RedisSentinel, FollowsThePrimary) {
  RedisProcess primary({"--requirepass", "secret", "--repl-diskless-sync-delay", "0"});
  const RedisProcess replica({"--requirepass", "secret", "--masterauth", "secret", "--replicaof",
                              "127.0.0.1", absl::StrCat(primary.port())});
  const auto on_replica = [&](const char* command) {
    return replica.Command({"-a", "secret", "-n", "1", command});
  };
  ASSERT_TRUE(SoonHolds([&] { return absl::StrContains(on_replica("ROLE"), "\nconnected"); }));
  const TempDir folder;
  const int port = FreePort();
  const std::string settings = absl::StrCat(
      "bind 127.0.0.1\nport ", port, "\nsentinel monitor main 127.0.0.1 ", primary.port(),
      " 1\nsentinel auth-pass main secret\nsentinel down-after-milliseconds main 500\n");
  Process sentinel({"/usr/bin/env", "redis-server", folder.Write("conf", settings), "--sentinel"});
  while (!absl::StrContains(sentinel.ReadLine(), "+slave")) {
  }

  const std::string hosts = absl::StrCat("127.0.0.1:", FreePort(), ",127.0.0.1:", port);
  EXPECT_ERROR(OpenStore({absl::StrCat("redis://127.0.0.1:", port)}), kInvalidArgument,
               "redis+sentinel://");
  EXPECT_ERROR(OpenStore({absl::StrCat("redis+sentinel://127.0.0.1:", port, "/other")}),
               kFailedPrecondition, "no master called \"other\"");
  EXPECT_ERROR(
      OpenStore({absl::StrCat("redis+sentinel://:secret@127.0.0.1:", primary.port(), "/main")}),
      kInvalidArgument, "is not a sentinel");
  const auto store = Must(OpenStore({"redis+sentinel://:secret@" + hosts + "/main/1"}));
  ASSERT_OK(WriteAll(*store, 1));
  ASSERT_TRUE(SoonHolds([&] { return on_replica("DBSIZE") == "302"; }));
  primary.Kill();
  ASSERT_TRUE(SoonHolds([&] { return store->RemoveExpired().ok(); }));
  ExpectAllAt(*store, 1);
  EXPECT_OK(WriteAll(*store, 2));
}

TEST(NameLookup, KeepsTheLastAddressesWhileALookupHangsOrFails) {
  std::array<std::promise<HostAddresses>, 3> answers;
  const auto futures = std::make_shared<std::vector<std::future<HostAddresses>>>();
  for (auto& answer : answers) futures->push_back(answer.get_future());
  const auto calls = std::make_shared<std::atomic<size_t>>();
  NameLookup lookup("store", [futures, calls](const std::string& /*host*/) -> HostAddresses {
    const size_t call = (*calls)++;
    return call < futures->size() ? (*futures)[call].get() : absl::UnavailableError("no answer");
  });
  const auto gives = [&lookup](const char* address) {
    return lookup.Addresses().value_or(std::vector<std::string>(1))[0] == address;
  };

  EXPECT_ERROR(lookup.Addresses(), kUnavailable, "still being looked up");
  answers[0].set_value(std::vector<std::string>{"192.0.2.1"});
  EXPECT_TRUE(SoonHolds([&] { return gives("192.0.2.1"); }));
  EXPECT_TRUE(gives("192.0.2.1"));
  answers[1].set_value(absl::UnavailableError("no answer"));
  EXPECT_TRUE(SoonHolds([&] { return gives("192.0.2.1") && *calls == 3; }));
  answers[2].set_value(std::vector<std::string>{"192.0.2.2"});
  EXPECT_TRUE(SoonHolds([&] { return gives("192.0.2.2"); }));
}

}  // namespace
}  // namespace gruve
