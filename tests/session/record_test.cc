#include "gruve/persistence/session_record.h"

#include "harness.h"

namespace gruve {
namespace {

class Records : public ::testing::Test {
 protected:
  // Two GRUs in a row, so that the state has two pieces.
  static std::shared_ptr<const ServedModel> MakeStack() {
    GraphBuilder builder;
    const ValueId lower = builder.Gru(builder.Input("x", {-1, -1, 4}), 4, 3).y;
    builder.Output("y", builder.Gru(lower, 3, 5).y);
    return std::make_shared<const ServedModel>(ServedModel{"stack", builder.Compile(), 3, "f"});
  }

  Records() {
    contents_.generation = 9;
    contents_.position = 20;
    contents_.idle_timeout = std::chrono::minutes(1);
    bytes_ = EncodeRecord("a", contents_);
  }

  absl::StatusOr<SessionContents> Open(std::string_view bytes) const {
    std::string id;
    return OpenRecord(
        bytes, [this](const std::string&, int64_t, const std::string&) { return served_; }, id);
  }
  static std::string Resealed(std::string bytes) {
    bytes.resize(bytes.size() - sizeof(uint64_t));
    SealRecord(bytes);
    return bytes;
  }

  const std::shared_ptr<const ServedModel> served_ = MakeStack();
  const NamedTensors state_ = {{"gru_0", Must(Random({1, 2, 3}, 1))},
                               {"gru_1", Must(Random({1, 2, 5}, 2))}};
  SessionContents contents_ = Must(StartingContents(served_, state_));
  std::string bytes_;
};

TEST_F(Records, OpenWhateverOrderTheStateWasKeptIn) {
  contents_.format = std::make_shared<const StateFormat>(
      Must(StateFormat::Of(NamedTensors{state_[1], state_[0]})));
  contents_.state = CopyOfBytes(contents_.format->initial(), contents_.format->bytes());
  const SessionContents opened = Must(Open(EncodeRecord("a", contents_)));
  const NamedTensors views = opened.format->Views(opened.state.get());
  for (const int piece : {0, 1}) EXPECT_TRUE(IsClose(views[piece].tensor, state_[piece].tensor, 0));
  EXPECT_EQ(EncodeRecord("a", opened), bytes_);
}

TEST_F(Records, AreRefusedIfAnyByteIsChangedOrMissing) {
  for (size_t index = 0; index < bytes_.size(); ++index) {
    std::string changed = bytes_;
    changed[index] ^= 0x10;
    EXPECT_ERROR(Open(changed), kDataLoss, "checksum");
    EXPECT_ERROR(Open(bytes_.substr(0, index)), kDataLoss, "damaged");
  }
}

TEST_F(Records, AreRefusedIfTheirPartsDisagreeThoughTheChecksumIsRight) {
  for (size_t size = sizeof(uint64_t); size < bytes_.size(); ++size) {
    EXPECT_ERROR(Open(Resealed(bytes_.substr(0, size))), kDataLoss, "damaged");
  }
  const auto with = [&](size_t index, char byte) {
    std::string changed = bytes_;
    changed[index] = byte;
    return Open(Resealed(changed));
  };
  EXPECT_ERROR(with(4, 2), kUnimplemented, "format version 2, expected 1");
  EXPECT_ERROR(with(8, 0), kDataLoss, "generation");
  EXPECT_ERROR(with(bytes_.find("gru_1"), 'x'), kFailedPrecondition, "does not fit");
  const size_t first_size = bytes_.find("float32") + 8;
  EXPECT_ERROR(with(first_size, 2), kFailedPrecondition, "does not fit");
}

}  // namespace
}  // namespace gruve
