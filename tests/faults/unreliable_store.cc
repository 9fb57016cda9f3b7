#include "unreliable_store.h"

#include "gruve/store/sqlite_store.h"
#include "gruve/testing/checks.h"

namespace gruve {

class UnreliableStore::Link final : public StateStore {
 public:
  Link(UnreliableStore& shared, const std::atomic<bool>& is_cut)
      : shared_(shared), is_cut_(is_cut) {}

  bool is_shared() const override { return true; }
  absl::Status Apply(std::span<StoreOperation> operations) override {
    return is_cut_ ? absl::UnavailableError("the link is cut") : shared_.Apply(operations);
  }
  absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                            int count) override {
    return Call(&StateStore::List, prefix, after, count);
  }
  absl::StatusOr<int64_t> RemoveExpired() override { return Call(&StateStore::RemoveExpired); }
  absl::StatusOr<int64_t> CountRecords(const std::string& prefix) override {
    return Call(&StateStore::CountRecords, prefix);
  }
  absl::StatusOr<Space> MeasureSpace() override { return Call(&StateStore::MeasureSpace); }
  absl::StatusOr<bool> RenewArchive(const std::string& key,
                                    std::chrono::milliseconds lifetime) override {
    return Call(&StateStore::RenewArchive, key, lifetime);
  }
  absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                  std::chrono::milliseconds lifetime) override {
    return Call(&StateStore::PutArchive, key, bytes, lifetime);
  }
  absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) override {
    return Call(&StateStore::ReadArchive, key);
  }

 private:
  template <typename Method, typename... Arguments>
  std::invoke_result_t<Method, StateStore&, Arguments...> Call(Method method,
                                                               const Arguments&... arguments) {
    const std::lock_guard lock(shared_.mutex_);
    return std::invoke(method, *shared_.store_, arguments...);
  }

  UnreliableStore& shared_;
  const std::atomic<bool>& is_cut_;
};

UnreliableStore::UnreliableStore(uint32_t seed)
    : store_(Must(OpenSqliteStore(folder_.path()))), random_(seed) {}

std::unique_ptr<StateStore> UnreliableStore::Connect(const std::atomic<bool>& is_cut) {
  return std::make_unique<Link>(*this, is_cut);
}

std::map<std::string, int> UnreliableStore::faults() {
  const std::lock_guard lock(mutex_);
  return faults_;
}

void UnreliableStore::Delay(std::span<const StoreOperation> operations) {
  // Some calls must arrive after their sessions have moved to another replica, and been saved
  // there.
  const unsigned most_calls = random_() % 2 == 0 ? 20 : 400;
  delayed_.emplace(calls_ + 1 + static_cast<int64_t>(random_() % most_calls),
                   std::vector(operations.begin(), operations.end()));
}

absl::Status UnreliableStore::Apply(std::span<StoreOperation> operations) {
  const std::lock_guard lock(mutex_);
  for (++calls_; delayed_.contains(calls_); delayed_.erase(delayed_.begin())) {
    EXPECT_OK(store_->Apply(delayed_.begin()->second));
  }
  const auto fail = [this](const char* fault) {
    ++faults_[fault];
    return absl::UnavailableError(fault);
  };
  switch (is_reliable_ ? 99 : random_() % 14) {
    case 0:
      return fail("lost call");
    case 1:
      EXPECT_OK(store_->Apply(operations));
      return fail("lost reply");
    case 2:
      EXPECT_OK(store_->Apply(operations.first(random_() % operations.size())));
      return fail("half-applied call");
    case 3:
      Delay(operations);
      return fail("delayed call");
    case 4:
      ++faults_["call repeated later"];
      Delay(operations);
      break;
    case 5: {
      ++faults_["reply to a repeated call"];
      std::vector first(operations.begin(), operations.end());
      EXPECT_OK(store_->Apply(first));
      break;
    }
    default:
      break;
  }
  return store_->Apply(operations);
}

}  // namespace gruve
