#include "live_sessions.h"

#include <algorithm>
#include <chrono>

#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

Tensor FramesOf(const std::vector<float>& values, int64_t width) {
  return Must(Create({std::ssize(values) / width, 1, width}, values));
}

}  // namespace

Tensor LiveSessions::History::Inputs() const { return FramesOf(x, SmallGru::kInput); }
Tensor LiveSessions::History::Outputs() const { return FramesOf(y, SmallGru::kHidden); }

LiveSessions::LiveSessions(const Client& client, const Options& options)
    : options_(options),
      sessions_(Must(client.OpenSessions("gru", std::vector<std::string>(options.sessions)))) {
  std::mt19937 seeds(options.seed);
  for (int i = 0; i < options.sessions; ++i)
    histories_.push_back({.random = std::minstd_rand(seeds())});
  clock_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!stopping_ || unanswered_ > 0) {
      lock.unlock();
      Tick();
      std::this_thread::sleep_for(options_.tick);
      lock.lock();
      ++ticks_;
      ticked_.notify_all();
    }
  });
}

void LiveSessions::AwaitEverySession() {
  std::unique_lock lock(mutex_);
  std::vector<int64_t> begun;
  begun.reserve(histories_.size());
  for (const History& history : histories_) begun.push_back(history.steps);
  ticked_.wait(lock, [&] {
    return !status_.ok() ||
           std::ranges::equal(histories_, begun, [](const History& history, int64_t steps) {
             return history.is_lost || history.answers > steps;
           });
  });
}

void LiveSessions::AwaitTicks(int ticks) {
  std::unique_lock lock(mutex_);
  const int64_t until = ticks_ + ticks;
  ticked_.wait(lock, [&] { return ticks_ >= until; });
}

void LiveSessions::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  if (clock_.joinable()) clock_.join();
}

absl::Status LiveSessions::status() {
  const std::lock_guard lock(mutex_);
  return status_;
}

int64_t LiveSessions::ExpectOutputsOf(const SmallGru& model, const Client& undisturbed) const {
  int64_t frames = 0;
  for (size_t i = 0; i < sessions_.size() && !testing::Test::HasFailure(); ++i) {
    const History& history = histories_[i];
    const Tensor x = history.Inputs();
    const Tensor y = history.Outputs();
    EXPECT_EQ(history.answers, history.steps);
    EXPECT_EQ(sessions_[i].position(), x.size(0));
    EXPECT_TRUE(IsClose(y, model.Expect(x).y));
    const NamedTensors calm = Must(Must(undisturbed.OpenSession("gru")).Step({{"x", x}}));
    EXPECT_TRUE(y.bytes() == Named(calm, "y").bytes()) << "session " << i << " has other bits";
    frames += x.size(0);
  }
  return frames;
}

int NumberFrom(const char* variable, int usual) {
  const char* text = std::getenv(variable);
  return text == nullptr ? usual : std::stoi(text);
}

void LiveSessions::Tick() {
  for (size_t index = 0; index < sessions_.size(); ++index) {
    std::vector<float> frames;
    {
      const std::lock_guard lock(mutex_);
      History& history = histories_[index];
      if (stopping_ || !status_.ok() || history.is_lost || history.answers < history.steps)
        continue;
      frames.resize((1 + history.random() % 3) * SmallGru::kInput);
      for (float& value : frames)
        value = std::uniform_real_distribution<float>(-1, 1)(history.random);
      history.x.insert(history.x.end(), frames.begin(), frames.end());
      ++history.steps;
      ++unanswered_;
    }
    const absl::Status refused =
        sessions_[index].StepAsync({{"x", FramesOf(frames, SmallGru::kInput)}},
                                   [this, index](const auto& outputs) { Record(index, outputs); });
    if (!refused.ok()) Record(index, refused);
  }
}

void LiveSessions::Record(size_t index, const absl::StatusOr<NamedTensors>& outputs) {
  const std::lock_guard lock(mutex_);
  History& history = histories_[index];
  ++history.answers;
  --unanswered_;
  if (options_.tolerates_loss && absl::IsDataLoss(outputs.status())) {
    history.is_lost = true;
    history.x.resize(history.y.size() / SmallGru::kHidden * SmallGru::kInput);
    return;
  }
  status_.Update(outputs.status());
  if (!outputs.ok()) return;
  const std::span<float> y = Named(*outputs, "y").values<float>();
  history.y.insert(history.y.end(), y.begin(), y.end());
}

}  // namespace gruve
