// The queue of a WebSocket's input.

#ifndef GRUVE_API_WEB_BACKLOG_H_
#define GRUVE_API_WEB_BACKLOG_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>

namespace gruve::web {

// The messages that have arrived, and have not been answered.
class Backlog {
 public:
  struct Message {
    std::string bytes;
    bool is_binary;
  };

  bool empty() const { return messages_.empty(); }
  int64_t bytes() const { return bytes_ + kBytesPerMessage * std::ssize(messages_); }
  // It is over two minutes of audio at 16 kHz.
  bool is_full() const { return bytes() >= 4 << 20; }
  bool front_is_binary() const { return messages_.front().is_binary; }
  // Returns whether later audio may still join the first message.
  bool front_may_grow() const { return messages_.size() == 1 && !is_full(); }
  std::string_view front() const {
    return std::string_view(messages_.front().bytes).substr(taken_);
  }

  void Add(std::string_view bytes, bool is_binary, bool joins_audio) {
    bytes_ += std::ssize(bytes);
    if (joins_audio && is_binary && !empty() && messages_.back().is_binary) {
      messages_.back().bytes += bytes;
    } else {
      messages_.push_back({std::string(bytes), is_binary});
    }
  }

  // Removes bytes from the first message, and that message if it has no more.
  void Drop(size_t count) {
    bytes_ -= static_cast<int64_t>(count);
    taken_ += count;
    if (front().empty()) {
      messages_.pop_front();
      taken_ = 0;
    } else if (taken_ > front().size()) {
      messages_.front().bytes.erase(0, std::exchange(taken_, 0));
    }
  }

 private:
  static constexpr int64_t kBytesPerMessage = 64;

  std::deque<Message> messages_;
  size_t taken_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace gruve::web

#endif  // GRUVE_API_WEB_BACKLOG_H_
