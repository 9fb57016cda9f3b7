#include "gruve/api/open_inference/refusals.h"

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace gruve::open_inference {
namespace {

using Recovery = Refusal::Recovery;

SequenceKey KeyOfSequence(int id) { return {0, "gru", absl::StrCat(id)}; }

TEST(Refusals, StopsEverySequenceEvenPastItsLimitOnMemory) {
  Refusals refusals(/*max_bytes=*/1000);
  for (int id = 0; id < 100; ++id) refusals.Put(KeyOfSequence(id), {Recovery::kSameStep});
  for (int id = 0; id < 100; ++id) {
    EXPECT_NE(refusals.Find(KeyOfSequence(id)).value_or(Refusal()).recovery, Recovery::kAnyStep);
  }
  EXPECT_EQ(refusals.Find(KeyOfSequence(0)).value_or(Refusal()).recovery, Recovery::kSameStep);
  EXPECT_EQ(refusals.Find(KeyOfSequence(99)).value_or(Refusal()).recovery, Recovery::kOnlyStart);
}

TEST(Refusals, LetsASequencePastTheLimitStartAgainOnceThereIsRoom) {
  Refusals refusals(/*max_bytes=*/1000);
  for (int id = 0; id < 100; ++id) refusals.Put(KeyOfSequence(id), {Recovery::kSameStep});
  refusals.Forget(KeyOfSequence(0));
  refusals.Clear(KeyOfSequence(99));
  EXPECT_EQ(refusals.Find(KeyOfSequence(99)).value_or(Refusal()).recovery, Recovery::kAnyStep);
}

}  // namespace
}  // namespace gruve::open_inference
