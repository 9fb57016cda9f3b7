// What every store must do.

#include <optional>

#include "gmock/gmock.h"
#include "gruve/store/open_store.h"
#include "gruve/store/sqlite_store.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_cluster.h"

namespace gruve {
namespace {

using ::testing::ElementsAre;
using Kind = StoreOperation::Kind;
using Outcome = StoreOperation::Outcome;

class Stores : public ::testing::TestWithParam<std::string> {
 protected:
  static constexpr std::chrono::hours kLifetime{1};

  Stores() {
    if (GetParam() == "redis") redis_.emplace();
    if (GetParam() == "cluster") cluster_.emplace(/*has_replicas=*/false);
    Open();
  }

  void Open() {
    store_ = Must(redis_     ? OpenStore({redis_->url()})
                  : cluster_ ? OpenStore({cluster_->url()})
                             : OpenSqliteStore(folder_.path(), [this] { return now_; }));
  }

  StoreOperation Apply(StoreOperation operation) {
    EXPECT_OK(store_->Apply({&operation, 1}));
    return operation;
  }
  Outcome Write(Kind kind, const std::string& key, uint64_t epoch, const std::string& record = "") {
    return Apply({kind, key, epoch, 0, ++serial_, kLifetime, record}).outcome;
  }
  StoreOperation Take(const std::string& key, uint64_t epoch, uint64_t held_epoch = 0) {
    return Apply({Kind::kTakeOver, key, epoch, held_epoch});
  }

  std::vector<std::string> Keys(const std::string& prefix, int page_size = 2) {
    std::vector<std::string> keys;
    StateStore::Page page;
    do {
      page = Must(store_->List(prefix, page.last_key, page_size));
      for (const StateStore::Listed& listed : page.records) keys.push_back(listed.key);
    } while (!page.last_key.empty());
    return keys;
  }

  void OutliveAll() {
    now_ += kLifetime;
    for (const RedisProcess* server : RedisServers()) {
      server->Command({"EVAL",
                       "for _, key in ipairs(redis.call('KEYS', '*')) do "
                       "if redis.call('TTL', key) > 0 then redis.call('DEL', key) end end",
                       "0"});
    }
  }

  std::vector<RedisProcess*> RedisServers() {
    std::vector<RedisProcess*> servers;
    if (redis_) servers.push_back(&*redis_);
    if (!cluster_) return servers;
    for (RedisProcess& node : cluster_->nodes()) servers.push_back(&node);
    return servers;
  }

  const TempDir folder_;
  std::optional<RedisProcess> redis_;
  std::optional<RedisCluster> cluster_;
  std::chrono::system_clock::time_point now_ = std::chrono::system_clock::now();
  std::unique_ptr<StateStore> store_;
  uint64_t serial_ = 0;
};

TEST_P(Stores, TakingARecordShutsOutItsOldOwner) {
  EXPECT_EQ(Take("0:m:a", 1).outcome, Outcome::kMissing);
  ASSERT_EQ(Write(Kind::kCreate, "0:m:a", 1, "first"), Outcome::kDone);
  EXPECT_EQ(Write(Kind::kCreate, "0:m:a", 2, "second"), Outcome::kRefused);
  EXPECT_EQ(Write(Kind::kCheckAbsent, "0:m:a", 0), Outcome::kRefused);
  EXPECT_EQ(Take("0:m:a", 3, /*held_epoch=*/1).outcome, Outcome::kHeld);

  const StoreOperation taken = Take("0:m:a", 4);
  EXPECT_EQ(taken.record, "first");
  EXPECT_GT(taken.lifetime, kLifetime / 2);
  for (const Kind kind : {Kind::kPut, Kind::kClose, Kind::kExpire, Kind::kErase}) {
    EXPECT_EQ(Write(kind, "0:m:a", 1, "stale"), Outcome::kRefused);
  }
  const StoreOperation taken_back = Take("0:m:a", 5, /*held_epoch=*/1);
  EXPECT_EQ(taken_back.record, "first");
  EXPECT_EQ(Write(Kind::kErase, "0:m:a", taken_back.epoch), Outcome::kDone);
  EXPECT_EQ(Take("0:m:a", 6).outcome, Outcome::kMissing);
}

TEST_P(Stores, ALateRepeatOfATakeoverGivesTheRecordToNobody) {
  Write(Kind::kCreate, "0:m:a", 1, "first");
  const uint64_t former = Take("0:m:a", 20).epoch;
  const uint64_t latest = Take("0:m:a", 300).epoch;
  ASSERT_EQ(Write(Kind::kPut, "0:m:a", latest, "latest"), Outcome::kDone);
  Take("0:m:a", 20);
  EXPECT_EQ(Write(Kind::kPut, "0:m:a", former, "stale"), Outcome::kRefused);
  EXPECT_EQ(Take("0:m:a", 4000, /*held_epoch=*/former).record, "latest");
}

TEST_P(Stores, TheEpochOfATakeoverCarriesAndWrapsAround) {
  Write(Kind::kCreate, "0:m:a", 0xf0'0000'0fff'ffff, "first");
  const uint64_t epoch = Take("0:m:a", 0x20'0000'0000'0002).epoch;
  EXPECT_EQ(epoch, 0x10'0000'1000'0001);
  EXPECT_EQ(Take("0:m:a", 3, /*held_epoch=*/epoch).outcome, Outcome::kHeld);
}

TEST_P(Stores, ReadingARecordLeavesItWithItsOwner) {
  Write(Kind::kCreate, "0:m:a", 1, "first");
  EXPECT_EQ(Apply({Kind::kRead, "0:m:a", 2}).record, "first");
  EXPECT_EQ(Write(Kind::kPut, "0:m:a", 1, "second"), Outcome::kDone);
}

TEST_P(Stores, KeepsAnArchiveUntilItsLifetimeIsOver) {
  const std::string bytes("a\0b", 3);
  EXPECT_FALSE(Must(store_->RenewArchive("k", kLifetime)));
  EXPECT_TRUE(Must(store_->PutArchive("k", "other", kLifetime)));
  EXPECT_TRUE(Must(store_->PutArchive("k", bytes, std::chrono::milliseconds(1))));
  EXPECT_TRUE(Must(store_->RenewArchive("k", {})));
  now_ += kLifetime / 2;
  ASSERT_OK(store_->RemoveExpired());
  EXPECT_EQ(Must(store_->ReadArchive("k")), bytes);
  OutliveAll();
  ASSERT_OK(store_->RemoveExpired());
  EXPECT_EQ(Must(store_->ReadArchive("k")), std::nullopt);
}

TEST_P(Stores, DropsAWriteThatWasOvertaken) {
  Apply({Kind::kPut, "0:m:a", 1, 0, /*serial=*/10, kLifetime, "later"});
  Apply({Kind::kPut, "0:m:a", 1, 0, /*serial=*/9, kLifetime, "earlier"});
  const StoreOperation taken = Take("0:m:a", 2);
  EXPECT_EQ(taken.record, "later");
  Apply({Kind::kPut, "0:m:a", taken.epoch, 0, /*serial=*/1, kLifetime, "the new owner's"});
  EXPECT_EQ(Take("0:m:a", 3).record, "the new owner's");
}

TEST_P(Stores, ATombstoneStopsAllButANewSession) {
  Write(Kind::kCreate, "0:m:a", 1, "first");
  Write(Kind::kClose, "0:m:a", 1);
  Write(Kind::kExpire, "0:m:b", 1);
  EXPECT_EQ(Must(store_->RemoveExpired()), 0);
  EXPECT_EQ(Take("0:m:a", 2).outcome, Outcome::kClosed);
  EXPECT_EQ(Take("0:m:b", 2).outcome, Outcome::kExpired);
  EXPECT_EQ(Write(Kind::kPut, "0:m:a", 1, "revived"), Outcome::kRefused);
  EXPECT_EQ(Write(Kind::kCheckAbsent, "0:m:a", 0), Outcome::kDone);
  EXPECT_EQ(Write(Kind::kCreate, "0:m:a", 30, "second"), Outcome::kDone);
  EXPECT_EQ(Take("0:m:a", 4).record, "second");
  EXPECT_EQ(Must(store_->RemoveExpired()), 1);
}

TEST_P(Stores, ListsTheRecordsUnderAPrefixWhateverTheirBytes) {
  const std::string odd("0:m:*\r\n\0\xff %s", 12);
  for (const char* key : {"0:m:b", "0:m:a", "0:m:gone", "0:m2:a", "1:m:a"}) {
    Write(Kind::kCreate, key, 1, std::string(1000, 'r'));
  }
  Write(Kind::kCreate, odd, 0xabc, odd);
  Write(Kind::kClose, "0:m:gone", 1);
  EXPECT_THAT(Keys("0:m:"), ElementsAre(odd, "0:m:a", "0:m:b"));
  EXPECT_EQ(Keys("0:").size(), 4);
  EXPECT_EQ(Must(store_->CountRecords("0:")), 4);
  const StateStore::Page page = Must(store_->List("0:m:", "", 2));
  EXPECT_EQ(page.records[0].epoch, 0xabc);
  EXPECT_EQ(page.records[0].head, odd);
  EXPECT_EQ(page.records[1].head, std::string(StateStore::kHeadBytes, 'r'));
}

TEST_P(Stores, ClearsAwayWhatNoServerCaresFor) {
  std::vector<StoreOperation> many;
  many.reserve(5000);
  while (many.size() < 5000) {
    many.push_back({Kind::kCreate, absl::StrCat("0:m:", many.size()), 1, 0, 1, kLifetime, "r"});
  }
  ASSERT_OK(store_->Apply(many));
  Write(Kind::kClose, "0:m:closed", 1);
  EXPECT_EQ(Must(store_->RemoveExpired()), 5000);
  std::vector<std::string> keys(many.size());
  std::ranges::transform(many, keys.begin(), &StoreOperation::key);
  std::ranges::sort(keys);
  EXPECT_EQ(Keys("0:m:", 700), keys);
  const StateStore::Space space = Must(store_->MeasureSpace());
  EXPECT_GT(space.used, 5000 * 20);
  EXPECT_GT(space.free, space.used);
  OutliveAll();
  EXPECT_TRUE(Must(store_->List("0:", "", 100)).records.empty());
  EXPECT_EQ(Take("0:m:closed", 2).outcome, Outcome::kMissing);
  ASSERT_OK(store_->RemoveExpired());
  EXPECT_EQ(Must(store_->RemoveExpired()), 0);
  EXPECT_TRUE(!redis_ || redis_->Command({"KEYS", "*"}) == "gruve:era");
}

TEST_P(Stores, KeepsRecordsThroughARestart) {
  Write(Kind::kCreate, "0:m:a", 1, "kept");
  for (RedisProcess* server : RedisServers()) server->Start();
  if (!redis_) {
    store_.reset();
    Open();
  }
  EXPECT_EQ(Take("0:m:a", 2).record, "kept");
}

INSTANTIATE_TEST_SUITE_P(Each, Stores, ::testing::Values("sqlite", "redis", "cluster"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace gruve
